"""torch.func.vmap: each process steps its share of the cohort together."""

from functools import partial

import torch

from bench.layers import GroupNorm
from bench.peers.job import Indices, Job, Round, Variants
from bench.peers.team import Floats
from bench.peers.torch_model import Model, layout_variants

# Fewer clients at a time may stay in the cache.
CHUNKS = (32, 8)


def _start(job: Job, model: Model, chunk: int) -> Round:
    losses = torch.func.vmap(model.loss, randomness="different")

    def train(global_weights: Floats, rows: Indices, out: Floats) -> float:
        initial = torch.from_numpy(global_weights)
        totals = model.views(torch.from_numpy(out).zero_())
        loss_sum = 0.0
        for chunk_rows in torch.from_numpy(rows).tensor_split(-(-len(rows) // chunk)):
            values = model.views(initial, copies=len(chunk_rows))
            weights = [value.data.requires_grad_() for value in values]
            for step_rows in chunk_rows.unbind(1):
                # The clients' weights are separate, so the sum's gradient is each client's own.
                loss = losses(weights, *model.examples(step_rows)).sum()
                gradients = torch.autograd.grad(loss, weights)
                torch._foreach_add_(values, gradients, alpha=-job.workload.lr)
                loss_sum += loss.item()
            torch._foreach_add_(totals, [value.sum(0) for value in values])
        return loss_sum

    return job.fedavg(train)


def variants(job: Job) -> Variants:
    cohort = job.workload.cohort
    chunks = {"all": cohort} | {str(n): n for n in CHUNKS if n * job.team.size < cohort}
    # vmap has no group norm for channels-last images.
    has_norm = any(isinstance(layer, GroupNorm) for layer in job.workload.layers)
    # Under vmap a linear layer's gradient comes transposed, and adding across layouts is slow.
    return {
        f"{layout}, {name} at once": start
        for name, chunk in chunks.items()
        for layout, start in layout_variants(
            job, partial(_start, chunk=chunk), transposed=True
        ).items()
        if layout == "contiguous" or not has_norm
    }
