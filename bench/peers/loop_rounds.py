"""A plain PyTorch loop: each process trains its clients one after another."""

import torch
from torch import Tensor

from bench.peers.job import Job, Round, Variants
from bench.peers.torch_fedavg import fedavg
from bench.peers.torch_model import Model, layout_variants
from bench.peers.torch_ring import dsgd


def _start(job: Job, model: Model) -> Round:
    flat = torch.empty(len(job.weights), device=model.device)
    # `data` shares the memory, so one copy loads a client and one addition sums it.
    values = model.views(flat)
    weights = [value.data.requires_grad_() for value in values]

    def train_flat(rows: Tensor) -> list[Tensor]:
        losses = []
        batches = (torch.split(t, job.workload.batch) for t in model.examples(rows))
        for x, y in zip(*batches, strict=True):
            loss = model.loss(weights, x, y)
            gradients = torch.autograd.grad(loss, weights)
            torch._foreach_add_(values, gradients, alpha=-job.workload.lr)
            losses.append(loss.detach())
        return losses

    def train_clients(initial: Tensor, rows: Tensor, total: Tensor) -> Tensor:
        losses = []
        for client_rows in rows:
            flat.copy_(initial)
            losses += train_flat(client_rows)
            total.add_(flat)
        return torch.stack(losses).sum()

    if not job.workload.ring:
        return fedavg(job, model, train_clients)

    nodes = model.put(job.nodes[: job.workload.cohort])
    mine = nodes[job.team.rank :: job.team.size].copy_(model.put(job.starting_weights()))

    def train_nodes(rows: Tensor) -> Tensor:
        losses = []
        for node, node_rows in zip(mine, rows, strict=True):
            flat.copy_(node)
            losses += train_flat(node_rows)
            node.copy_(flat)
        return torch.stack(losses).sum()

    return dsgd(job, [nodes], train_nodes)


def variants(job: Job) -> Variants:
    return layout_variants(job, _start)
