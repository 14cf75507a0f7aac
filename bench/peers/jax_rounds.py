"""JAX. On a CPU each core has its own device and process, so none waits on another's calls."""

from collections.abc import Callable
from functools import partial

import jax  # type: ignore[import-not-found, unused-ignore]
import jax.numpy as jnp  # type: ignore[import-not-found, unused-ignore]
import numpy as np
from jax import Array, lax  # type: ignore[import-not-found, unused-ignore]

from bench import layers
from bench.peers import jax_model
from bench.peers.job import Indices, Job, Round, Variants
from bench.peers.team import Floats

# A hand-over to another thread only costs time on one core.
jax.config.update("jax_cpu_enable_async_dispatch", False)

# XLA's convolutions are many times slower inside a loop. For a step of more multiplications than
# this, the calls that a scan saves cannot make up for that, and even its trial takes too long.
SMALL_STEP = 2e7
# On a GPU, one client at a time cannot win with more than this many.
SMALL_COHORT = 100
# JAX's default on a GPU is TF32.
MATMUL_PRECISIONS = {"fp32": "highest", "tf32": "tensorfloat32", "bf16": "default"}

Weights = list[Array]
Data = tuple[Array, Array]
# One client's rows, and its dropout seeds by step.
Steps = tuple[Array, Array]
# Takes the data, the global weights, and each client's rows and dropout seeds. Returns the
# sum of the clients' weights, and the losses.
Program = Callable[[Data, Array, Array, Array], tuple[Array, Array]]


def _step(
    job: Job, data: Data, weights: Weights, rows: Array, seed: Array
) -> tuple[Weights, Array]:
    x, y = (array.at[rows].get(mode="promise_in_bounds") for array in data)
    key = jax.random.key(seed, impl="unsafe_rbg")  # The cheapest generator, and enough for dropout.
    loss, gradients = jax.value_and_grad(partial(jax_model.loss, job))(weights, x, y, key)
    return [w - job.workload.lr * g for w, g in zip(weights, gradients, strict=True)], loss


def _flatten(weights: Weights) -> Array:
    return jnp.concatenate([weight.ravel() for weight in weights])


def _add(totals: Weights, weights: Weights) -> Weights:
    return [total + weight for total, weight in zip(totals, weights, strict=True)]


def _client(job: Job, data: Data, initial: Weights, steps: Steps) -> tuple[Weights, Array]:
    rows, seeds = steps
    batch = job.workload.batch
    full, rest = divmod(len(rows), batch)
    batches = (rows[: full * batch].reshape(full, batch), seeds[:full])
    weights, losses = lax.scan(lambda w, step: _step(job, data, w, *step), initial, batches)
    if rest:
        weights, loss = _step(job, data, weights, rows[-rest:], seeds[-1])
        losses = jnp.append(losses, loss)
    return weights, losses


def _scan(job: Job) -> Program:
    def program(data: Data, flat: Array, rows: Array, seeds: Array) -> tuple[Array, Array]:
        initial = jax_model.unflatten(job, flat)

        def add_client(totals: Weights, steps: Steps) -> tuple[Weights, Array]:
            weights, losses = _client(job, data, initial, steps)
            return _add(totals, weights), losses

        totals, losses = lax.scan(add_client, jax.tree.map(jnp.zeros_like, initial), (rows, seeds))
        return _flatten(totals), losses

    compiled: Program = jax.jit(program)
    return compiled


def _scan_under_vmap(job: Job) -> Program:
    def program(data: Data, flat: Array, rows: Array, seeds: Array) -> tuple[Array, Array]:
        client = partial(_client, job, data, jax_model.unflatten(job, flat))
        weights, losses = jax.vmap(client)((rows, seeds))
        return _flatten([weight.sum(0) for weight in weights]), losses

    compiled: Program = jax.jit(program)
    return compiled


def _ring(job: Job) -> Program:
    """Takes each node's weights, and returns for each the sum of its own and its neighbours'."""

    def program(data: Data, flat: Array, rows: Array, seeds: Array) -> tuple[Array, Array]:
        nodes = jax.vmap(partial(jax_model.unflatten, job))(flat)
        weights, losses = jax.vmap(partial(_client, job, data))(nodes, (rows, seeds))
        trained = jax.vmap(_flatten)(weights)
        return trained + jnp.roll(trained, 1, 0) + jnp.roll(trained, -1, 0), losses

    return program


def _call_a_step(job: Job) -> Program:
    # Donated buffers are updated in place.
    step = jax.jit(partial(_step, job), donate_argnums=1)
    add = jax.jit(_add, donate_argnums=0)
    unflatten, flatten = jax.jit(partial(jax_model.unflatten, job)), jax.jit(_flatten)

    def program(data: Data, flat: Array, rows: Array, seeds: Array) -> tuple[Array, Array]:
        totals: Weights = []
        losses = []
        batch = job.workload.batch
        for client_rows, client_seeds in zip(rows, seeds, strict=True):
            weights = unflatten(flat)
            for i, seed in enumerate(client_seeds):
                weights, loss = step(data, weights, client_rows[i * batch : (i + 1) * batch], seed)
                losses.append(loss)
            totals = add(totals, weights) if totals else weights
        return flatten(totals), np.array(losses)

    return program


def _on_device(job: Job, program: Program, data: Data) -> Round:
    """One compiled call a round, which also draws the cohort and averages it."""
    workload = job.workload
    jax.config.update("jax_default_matmul_precision", MATMUL_PRECISIONS[job.precision])

    def whole_round(data: Data, flat: Array, key: Array) -> tuple[Array, Array, Array]:
        key, for_cohort, for_rows, for_seeds = jax.random.split(key, 4)
        cohort = jax.random.permutation(for_cohort, workload.clients)[: workload.cohort]
        cohort = jnp.arange(workload.cohort) if workload.ring else cohort
        rows = cohort[:, None] * workload.examples + jnp.arange(workload.examples)
        rows = jax.random.permutation(for_rows, rows, axis=1, independent=True)
        seeds = jax.random.bits(for_seeds, (workload.cohort, workload.steps))
        total, losses = program(data, flat, rows, seeds)
        return total / (3 if workload.ring else workload.cohort), key, losses.mean()

    compiled = jax.jit(whole_round)
    flat, key = jnp.asarray(job.starting_weights()), jax.random.key(1)
    if workload.ring:
        flat = jnp.tile(flat, (workload.cohort, 1))

    def train_round() -> float:
        nonlocal flat, key
        flat, key, loss = compiled(data, flat, key)
        return float(loss)

    return train_round


def _start(job: Job, build: Callable[[Job], Program]) -> Round:
    program = build(job)
    x = np.moveaxis(job.x, 1, -1).reshape(len(job.x), -1)
    data = jax.device_put((x, job.y.astype(np.int32)))
    if job.device:
        return _on_device(job, program, data)
    random = np.random.default_rng(job.team.rank)

    def train(global_weights: Floats, rows: Indices, out: Floats) -> float:
        seeds = random.integers(2**31, size=(len(rows), job.workload.steps), dtype=np.int32)
        out[:], losses = program(data, global_weights, rows.astype(np.int32), seeds)
        return float(np.asarray(losses).sum())

    return job.fedavg(train)


def variants(job: Job) -> Variants:
    workload = job.workload
    builders = {"one call a step": _call_a_step}
    if workload.ring:  # Only on a device, where one process has every node.
        builders = {"scan under vmap": _ring}
    elif job.device:
        builders = {"scan under vmap": _scan_under_vmap}
        if workload.cohort <= SMALL_COHORT:
            builders["scan"] = _scan
    elif not layers.has_convolutions(workload.layers):
        builders |= {"scan": _scan, "scan under vmap": _scan_under_vmap}
    elif workload.batch * workload.example_multiplications < SMALL_STEP:
        builders["scan"] = _scan
    return {name: partial(_start, job, build) for name, build in builders.items()}
