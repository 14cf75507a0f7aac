"""A plain PyTorch loop: each process trains its clients one after another."""

import torch

from bench.peers.job import Indices, Job, Round, Variants
from bench.peers.team import Floats
from bench.peers.torch_model import Model, layout_variants


def _start(job: Job, model: Model) -> Round:
    flat = torch.empty(len(job.weights))
    # `data` shares the memory, so one copy loads a client and one addition sums it.
    values = model.views(flat)
    weights = [value.data.requires_grad_() for value in values]

    def train(global_weights: Floats, rows: Indices, out: Floats) -> float:
        initial, total = torch.from_numpy(global_weights), torch.from_numpy(out).zero_()
        loss_sum = 0.0
        for client_rows in torch.from_numpy(rows):
            flat.copy_(initial)
            for x, y in zip(*model.examples(client_rows), strict=True):
                loss = model.loss(weights, x, y)
                gradients = torch.autograd.grad(loss, weights)
                torch._foreach_add_(values, gradients, alpha=-job.workload.lr)
                loss_sum += loss.item()
            total.add_(flat)
        return loss_sum

    return job.fedavg(train)


def variants(job: Job) -> Variants:
    return layout_variants(job, _start)
