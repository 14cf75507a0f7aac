"""A workload's model in JAX, with images and kernels channels-last, as XLA prefers."""

import math

import jax  # type: ignore[import-not-found, unused-ignore]
import jax.numpy as jnp  # type: ignore[import-not-found, unused-ignore]
from jax import Array, lax  # type: ignore[import-not-found, unused-ignore]

from bench import layers
from bench.peers.job import Job


def unflatten(job: Job, flat: Array) -> list[Array]:
    weights, start = [], 0
    for shape in job.workload.parameter_shapes:
        end = start + math.prod(shape)
        weights.append(flat[start:end].reshape(shape[::-1]))
        start = end
    return weights


def _max_pool(x: Array, kernel: int) -> Array:
    # A reshape's gradient is much faster than reduce_window's.
    n, height, width, channels = x.shape
    rows, columns = height // kernel, width // kernel
    x = x[:, : rows * kernel, : columns * kernel]
    return x.reshape(n, rows, kernel, columns, kernel, channels).max((2, 4))


def _group_norm(x: Array, groups: int, eps: float) -> Array:
    grouped = x.astype(jnp.float32).reshape(len(x), -1, groups, x.shape[-1] // groups)
    return jax.nn.standardize(grouped, (1, 3), epsilon=eps).reshape(x.shape).astype(x.dtype)


def loss(job: Job, weights: list[Array], x: Array, y: Array, key: Array) -> Array:
    dtype = jnp.bfloat16 if job.precision == "bf16" else jnp.float32
    take = (weight.astype(dtype) for weight in weights).__next__
    x = x.astype(dtype).reshape(len(x), *job.workload.image[::-1])
    for index, layer in enumerate(job.workload.layers):
        match layer:
            case layers.Linear():
                x = x @ take() + take()
            case layers.Relu():
                x = jax.nn.relu(x)
            case layers.Flatten():
                x = x.reshape(len(x), -1)
            case layers.Conv(_, _, stride, padding, bias):
                x = lax.conv_general_dilated(
                    x,
                    take(),
                    (stride, stride),
                    [(padding, padding)] * 2,
                    dimension_numbers=("NHWC", "HWIO", "NHWC"),
                )
                x = x + take() if bias else x
            case layers.MaxPool(kernel):
                x = _max_pool(x, kernel)
            case layers.Dropout(p):
                keep = jax.random.bernoulli(jax.random.fold_in(key, index), 1 - p, x.shape)
                x = jnp.where(keep, x / (1 - p), 0)
            case layers.GroupNorm(groups, eps):
                x = _group_norm(x, groups, eps) * take() + take()
            case layers.GlobalMean():
                x = x.mean((1, 2), keepdims=True)
            case _:
                raise NotImplementedError(layer)
    log_chances = jax.nn.log_softmax(x.astype(jnp.float32))
    return -(log_chances * jax.nn.one_hot(y, x.shape[-1])).sum() / len(y)
