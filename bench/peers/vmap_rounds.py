"""torch.func.vmap: each process steps its share of the cohort together."""

from functools import partial

import torch
from torch import Tensor

from bench.layers import GroupNorm
from bench.peers.job import Job, Round, Variants
from bench.peers.torch_fedavg import fedavg
from bench.peers.torch_model import Model, layout_variants

# Fewer clients at a time may stay in the cache.
CHUNKS = (32, 8)


def _start(job: Job, model: Model, chunk: int, graph: bool = False) -> Round:
    losses = torch.func.vmap(model.loss, randomness="different")

    def train(initial: Tensor, rows: Tensor, total: Tensor) -> Tensor:
        totals = model.views(total)
        step_losses = []
        for chunk_rows in rows.tensor_split(-(-len(rows) // chunk)):
            values = model.views(initial, copies=len(chunk_rows))
            weights = [value.data.requires_grad_() for value in values]
            for step_rows in torch.split(chunk_rows, job.workload.batch, 1):
                # The clients' weights are separate, so the sum's gradient is each client's own.
                loss = losses(weights, *model.examples(step_rows)).sum()
                gradients = torch.autograd.grad(loss, weights)
                torch._foreach_add_(values, gradients, alpha=-job.workload.lr)
                step_losses.append(loss.detach())
            torch._foreach_add_(totals, [value.sum(0) for value in values])
        return torch.stack(step_losses).sum()

    return fedavg(job, model, train, graph)


def variants(job: Job) -> Variants:
    cohort = job.workload.cohort
    starts = {"all at once": partial(_start, chunk=cohort)}
    if job.device:
        starts["CUDA graph"] = partial(_start, chunk=cohort, graph=True)
    else:
        chunks = (n for n in CHUNKS if n * job.team.size < cohort)
        starts |= {f"{n} at once": partial(_start, chunk=n) for n in chunks}
    # vmap has no group norm for channels-last images.
    has_norm = any(isinstance(layer, GroupNorm) for layer in job.workload.layers)
    # Under vmap a linear layer's gradient comes transposed, and adding across layouts is slow.
    return {
        f"{layout}, {name}": start
        for name, start_model in starts.items()
        for layout, start in layout_variants(job, start_model, transposed=True).items()
        if layout == "contiguous" or not has_norm
    }
