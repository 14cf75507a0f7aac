"""Measures the machine's fp32 matrix-multiply rate, with a product on every core at once."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.peers.team import Team

SIDE = 1536
REPEATS = 6


def rates(team: Team) -> dict[str, float]:
    import jax  # type: ignore[import-not-found, unused-ignore]
    import torch

    matrix = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32)
    tensor, array = torch.from_numpy(matrix), jax.numpy.asarray(matrix)
    opaque = tensor.to_mkldnn()
    products: dict[str, Callable[[], object]] = {
        "torch": lambda: tensor @ tensor,
        # PyTorch's BLAS leaves the widest vectors unused on some processors; its oneDNN does not.
        "torch oneDNN": lambda: torch.nn.functional.linear(opaque, opaque),
        "jax": lambda: (array @ array).block_until_ready(),
    }
    return {
        name: 2 * SIDE**3 * team.size / min(team.timed(product)[0] for _ in range(REPEATS))
        for name, product in products.items()
    }


def main(answer: str) -> None:
    team = Team()
    team.run(lambda: rates(team), Path(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
