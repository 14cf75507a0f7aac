"""What the GPU table asks of a peer's processes. Every member of the team runs each task."""

import gc
import importlib
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.peers.job import Job, Variants
from bench.peers.measure import time_variant
from bench.peers.team import Team
from bench.timing import Timing
from bench.workloads import Workload


@dataclass(frozen=True)
class Case:
    module: str
    workload: Workload
    train: Path
    precision: str
    device: str

    def load(self, team: Team) -> tuple[Job, Variants]:
        job = Job.load(self.workload, self.train, self.precision, self.device, team)
        return job, importlib.import_module(self.module).variants(job)


def free_memory() -> None:
    """An idle peer leaves the GPU's memory to the others."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def prepare(team: Team, module: str, device: str) -> None:
    """Loads the libraries and opens the device, so that neither disturbs a timing."""
    importlib.import_module(module)
    if torch := sys.modules.get("torch"):
        torch.ones(2, 2, device=device).matrix_power(2).sum().item()
    else:
        sys.modules["jax"].devices()
    gc.freeze()  # Later collections skip the libraries' objects.


def variant_names(team: Team, case: Case) -> list[str]:
    return [*case.load(team)[1]]


def time_rounds(team: Team, case: Case, variant: str, seconds: float) -> Timing:
    job, variants = case.load(team)
    return time_variant(job, variant, variants[variant], seconds)


def time_one_round(team: Team, case: Case, variant: str) -> float:
    """For a variant that a trial has warmed up, and whose round takes seconds."""
    return team.timed(case.load(team)[1][variant]())[0]


def gpu_name(team: Team) -> str:
    import torch

    return torch.cuda.get_device_name()


def matmul_rate(team: Team, device: str, precision: str, side: int) -> float:
    """Operations a second."""
    import torch

    from bench.peers.torch_model import use_precision

    use_precision(precision)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    seconds = min(team.timed(lambda: (matrix @ matrix)[0, 0].item())[0] for _ in range(5))
    return 2 * side**3 / seconds
