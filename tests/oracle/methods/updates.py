"""What happens to an update on its way, and the rules that combine a round's updates."""

import math

import numpy as np
import torch
from oracle.models import split


def uniforms(key, count):
    """A value for each of `count` elements, from the hash that dropout uses."""

    def mix(x, shift, multiplier):
        return (x ^ x >> shift) * multiplier % 2**32

    x = mix((np.arange(count) + key % 2**32) % 2**32, 16, 0x21F0AAAD) ^ key >> 32
    bits = mix(mix(x, 15, 0x735A2D97), 15, 0x21F0AAAD) >> 9
    return torch.from_numpy((bits + 0.5) / 2**23)


def normals(stream, like):
    radius = (-2 * uniforms(stream.bits(), len(like)).log()).sqrt()
    return (radius * (2 * math.pi * uniforms(stream.bits(), len(like))).cos()).to(like.dtype)


def quantize(update, counts, key, bits=8, min_values=1):
    """`counts` are the sizes of its tensors."""
    parts, draws = update.split(counts), uniforms(key, len(update)).to(update.dtype).split(counts)
    rounded = []
    for part, draw in zip(parts, draws, strict=True):
        step = (part.max() - part.min()) / (2**bits - 1)
        exact = len(part) < min_values or step == 0
        rounded.append(
            part if exact else ((part - part.min()) / step + draw).floor() * step + part.min()
        )
    return torch.cat(rounded)


def top_k(update, fraction):
    kept = update.abs().argsort(descending=True, stable=True)[: math.ceil(fraction * len(update))]
    return torch.zeros_like(update).index_copy(0, kept, update[kept])


def update_bytes(compression, counts):
    name, options = split(compression)
    if name == "top_k":
        kept = math.ceil(options["fraction"] * sum(counts))
        return 4 * kept + min(4 * kept, math.ceil(sum(counts) / 8))
    least = options.get("min_values", 1) if name == "quantize" else math.inf
    return sum(
        math.ceil(n * options.get("bits", 8) / 8) + 8 if n >= least else 4 * n for n in counts
    )


def combine(rule, rows, weights, parameters):
    """One row from `rows`, whose first `parameters` columns make the distances."""
    name, options = split(rule)
    n, updates = len(rows), rows[:, :parameters].double()
    if name == "median":
        return rows.quantile(0.5, 0)
    if name == "trimmed_mean":
        trim = math.floor(options["fraction"] * n)
        return rows.sort(0).values[trim : n - trim].mean(0)
    if name in ("krum", "multi_krum"):
        bad = options["attackers"]
        distances = (updates[:, None] - updates).square().sum(2).sort(1).values
        scores = distances[:, 1 : 1 + max(n - bad - 2, 1)].sum(1)
        keep = 1 if name == "krum" else options.get("keep", max(n - bad, 1))
        return rows[scores.argsort(stable=True)[:keep]].mean(0)
    shares = weights
    if name == "geometric_median":
        point = torch.zeros_like(updates[0])
        for _ in range(options.get("iterations", 20)):
            shares = weights / (updates - point).norm(dim=1).clamp_min(1e-6)
            point = shares @ updates / shares.sum()
    return (shares / shares.sum()).to(rows.dtype) @ rows
