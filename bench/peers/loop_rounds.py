"""A plain PyTorch loop: each process trains its clients one after another."""

import torch
from torch import Tensor

from bench.peers.job import Job, Round, Variants
from bench.peers.torch_fedavg import fedavg
from bench.peers.torch_model import Model, layout_variants


def _start(job: Job, model: Model) -> Round:
    flat = torch.empty(len(job.weights), device=model.device)
    # `data` shares the memory, so one copy loads a client and one addition sums it.
    values = model.views(flat)
    weights = [value.data.requires_grad_() for value in values]

    def train(initial: Tensor, rows: Tensor, total: Tensor) -> Tensor:
        losses = []
        for client_rows in rows:
            flat.copy_(initial)
            batches = (torch.split(t, job.workload.batch) for t in model.examples(client_rows))
            for x, y in zip(*batches, strict=True):
                loss = model.loss(weights, x, y)
                gradients = torch.autograd.grad(loss, weights)
                torch._foreach_add_(values, gradients, alpha=-job.workload.lr)
                losses.append(loss.detach())
            total.add_(flat)
        return torch.stack(losses).sum()

    return fedavg(job, model, train)


def variants(job: Job) -> Variants:
    return layout_variants(job, _start)
