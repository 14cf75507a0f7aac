"""pfl's FederatedAveraging, with tensors preloaded and no evaluation on the clients."""

# mypy: allow-subclassing-any

import sys
from functools import partial
from typing import Any

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNTrainHyperParams
from pfl.internal.ops import pytorch_ops
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel

from bench.peers.job import Job, Round, Variants
from bench.peers.torch_model import Model, layout_variants


class _LoopbackGroup(pytorch_ops.PyTorchDistributedContext):
    """pfl's own rendezvous listens on every interface; this one goes through a file."""

    def __init__(self, job: Job) -> None:
        self._global_rank, self._world_size = job.team.rank, job.team.size
        meeting = job.scratch / f"gloo-{job.team.name}"
        torch.distributed.init_process_group(
            "gloo", meeting.as_uri(), rank=job.team.rank, world_size=job.team.size
        )


class _Module(torch.nn.Module):
    def __init__(self, job: Job, model: Model) -> None:
        super().__init__()
        self._model = model
        tensors = model.views(model.put(job.starting_weights()))
        self._weights = [torch.nn.Parameter(tensor.clone()) for tensor in tensors]
        self.registered = torch.nn.ParameterList(self._weights)
        self.losses: list[torch.Tensor] = []

    def loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        loss = self._model.loss(self._weights, x, y)
        self.losses.append(loss.detach())
        return loss

    def metrics(self, x: torch.Tensor, y: torch.Tensor) -> dict[str, object]:
        raise NotImplementedError("pfl needs this method to exist, but evaluation is off")


class _FedAvg(FederatedAveraging):
    def get_next_central_contexts(self, model: object, iteration: int, *rest: object) -> object:
        # pfl always evaluates in iteration 0.
        return super().get_next_central_contexts(model, iteration + 1, *rest)


class _PauseAfterRound(TrainingProcessCallback):
    def after_central_iteration(self, *_: object, **__: object) -> tuple[bool, Any]:
        return True, Metrics()


def _start(job: Job, model: Model) -> Round:
    workload = job.workload
    shuffles = np.random.default_rng(job.team.rank)

    def client_data(client: int) -> object:
        rows = job.shuffled_rows(np.array([client]), shuffles)[0]
        return Dataset(model.examples(model.put(rows)))

    np.random.seed(0)  # pfl's processes agree on the cohort through this generator.
    sampler = get_user_sampler("minimize_reuse", list(range(workload.clients)))
    module = _Module(job, model)
    run = partial(
        _FedAvg().run,
        NNAlgorithmParams(
            central_num_iterations=sys.maxsize,
            evaluation_frequency=sys.maxsize,
            train_cohort_size=workload.cohort,
            val_cohort_size=None,
        ),
        # Clients are all of one size, so no pass is spent on weighting them.
        SimulatedBackend(FederatedDataset(client_data, sampler), val_data=None),
        PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1)),
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=workload.lr, local_batch_size=workload.batch
        ),
        callbacks=[_PauseAfterRound()],
        send_metrics_to_platform=False,
    )

    def train_round() -> float:
        module.losses.clear()
        run()
        return torch.stack(module.losses).mean().item()

    return train_round


def variants(job: Job) -> Variants:
    if not torch.distributed.is_initialized():
        pytorch_ops.distributed = _LoopbackGroup(job)
    return layout_variants(job, _start)
