"""The server's side of FedAvg for the PyTorch peers: in shared memory, or on one device."""

from collections.abc import Callable

import torch
from torch import Tensor

from bench.peers.job import Indices, Job, Round
from bench.peers.team import Floats
from bench.peers.torch_model import Model

# Takes the global weights, rows by [client, example], and zeros to which it adds the trained
# clients' weights. Returns the sum of the steps' losses.
TrainClients = Callable[[Tensor, Tensor, Tensor], Tensor]


def _captured(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """`work` as a CUDA graph. It is run first, as capture cannot wait for cuDNN's trials."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    with torch.cuda.graph(graph, stream=stream):  # Waits for the device as it starts.
        result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _on_device(job: Job, model: Model, train: TrainClients, graph: bool) -> Round:
    """Nothing but the round's loss passes between host and device."""
    workload = job.workload
    initial = model.put(job.starting_weights())
    weights = initial.clone()

    def shuffled(*shape: int) -> Tensor:
        return torch.rand(shape, device=model.device).argsort()

    def whole_round() -> Tensor:
        cohort = shuffled(workload.clients)[: workload.cohort]
        rows = cohort[:, None] * workload.examples + shuffled(workload.cohort, workload.examples)
        total = torch.zeros_like(weights)
        loss = train(weights, rows, total)
        torch.div(total, workload.cohort, out=weights)
        return loss

    # A rehearsal on the CPU has nothing to capture with.
    run = _captured(whole_round) if graph and model.device == "cuda" else whole_round
    weights.copy_(initial)

    # A graph holds addresses only, so the default argument keeps its tensors alive.
    def train_round(_: object = whole_round) -> float:
        return run().item() / (workload.cohort * workload.steps)

    return train_round


def fedavg(job: Job, model: Model, train: TrainClients, graph: bool = False) -> Round:
    if job.device:
        return _on_device(job, model, train, graph)

    def train_shared(weights: Floats, rows: Indices, out: Floats) -> float:
        return train(model.put(weights), model.put(rows), model.put(out).zero_()).item()

    return job.fedavg(train_shared)
