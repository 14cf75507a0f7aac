"""The server's side of FedAvg for the PyTorch peers: in shared memory, or on one device."""

from collections.abc import Callable

import torch
from torch import Tensor

from bench.peers.job import Indices, Job, Round
from bench.peers.team import Floats
from bench.peers.torch_device import as_graph, shuffled_rows
from bench.peers.torch_model import Model

# Takes the global weights, rows by [client, example], and zeros to which it adds the trained
# clients' weights. Returns the sum of the steps' losses.
TrainClients = Callable[[Tensor, Tensor, Tensor], Tensor]


def _on_device(job: Job, model: Model, train: TrainClients, graph: bool) -> Round:
    """Nothing but the round's loss passes between host and device."""
    workload = job.workload
    weights = model.put(job.starting_weights())

    def whole_round() -> Tensor:
        cohort = torch.rand(workload.clients, device=model.device).argsort()[: workload.cohort]
        total = torch.zeros_like(weights)
        loss = train(weights, shuffled_rows(job, cohort), total)
        torch.div(total, workload.cohort, out=weights)
        return loss

    run = as_graph(whole_round, [weights]) if graph else whole_round
    return lambda: run().item() / (workload.cohort * workload.steps)


def fedavg(job: Job, model: Model, train: TrainClients, graph: bool = False) -> Round:
    if job.device:
        return _on_device(job, model, train, graph)

    def train_shared(weights: Floats, rows: Indices, out: Floats) -> float:
        return train(model.put(weights), model.put(rows), model.put(out).zero_()).item()

    return job.fedavg(train_shared)
