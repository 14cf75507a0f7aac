"""Rounds of the PyTorch peers that run wholly on one device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bench.peers.job import Job


def _captured(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """`work` as a CUDA graph. It is run first, as capture cannot wait for cuDNN's trials."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    with torch.cuda.graph(graph, stream=stream):  # Waits for the device as it starts.
        result = work()

    # A graph holds addresses only, so the default argument keeps its tensors alive.
    def replay(_: object = work) -> Tensor:
        graph.replay()
        return result

    return replay


def as_graph(work: Callable[[], Tensor], weights: Sequence[Tensor]) -> Callable[[], Tensor]:
    """Captures `work`, and puts back the weights that doing so has trained."""
    if not weights[0].is_cuda:  # A rehearsal on the CPU has nothing to capture with.
        return work
    before = [tensor.clone() for tensor in weights]
    replay = _captured(work)
    torch._foreach_copy_([*weights], before)
    return replay


def shuffled_rows(job: Job, clients: Tensor) -> Tensor:
    """Each client's rows in a new order."""
    examples = job.workload.examples
    order = torch.rand(len(clients), examples, device=clients.device).argsort()
    return clients[:, None] * examples + order
