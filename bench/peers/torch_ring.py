"""Decentralised SGD on a ring for the PyTorch peers: in shared memory, or on one device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bench.peers.job import Job, Round
from bench.peers.torch_device import as_graph, shuffled_rows


def dsgd(
    job: Job, nodes: Sequence[Tensor], train: Callable[[Tensor], Tensor], graph: bool = False
) -> Round:
    """`nodes` are the weights, with a row for each node; a member has every `team.size`-th.

    `train` takes their rows by [node, example], trains them in place and sums the steps' losses.
    """
    team, count = job.team, job.workload.cohort
    mine = torch.arange(team.rank, count, team.size, device=nodes[0].device)
    left, right = (mine - 1) % count, (mine + 1) % count

    def mix(weights: Tensor) -> Tensor:
        total = weights.index_select(0, mine)
        for side in (left, right):
            total += weights.index_select(0, side)
        return total.div_(3)

    def whole_round() -> Tensor:
        loss = train(shuffled_rows(job, mine))
        team.wait()
        mixed = [mix(weights) for weights in nodes]
        team.wait()
        for weights, new in zip(nodes, mixed, strict=True):
            weights[team.rank :: team.size] = new
        return loss

    run = as_graph(whole_round, nodes) if graph else whole_round
    return lambda: run().item() / (len(mine) * job.workload.steps)
