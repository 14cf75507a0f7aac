"""Fits an unpacked bundle to this machine's Python packages."""

import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ROOT / "packages"
TORCH_VERSION = "2.11."
# In a process of its own, so that this one holds no GPU memory.
ASK_TORCH = """
import json, torch
gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
print(json.dumps({"torch": torch.__version__, "cuda": torch.version.cuda, "gpus": gpus}))
"""


class UnfitError(Exception):
    """The machine lacks something that every step needs."""


def _link_wheel() -> None:
    """Makes the links through which the programs find LibTorch and NVIDIA's libraries."""
    links = ROOT / "torch-wheel"
    links.mkdir(exist_ok=True)
    for folder, package in (("torch", "torch"), ("nvidia", "nvidia-nccl-cu13")):
        try:
            found = importlib.metadata.distribution(package)
        except importlib.metadata.PackageNotFoundError:
            raise UnfitError(
                f"{sys.executable} has no {package}: it needs PyTorch's wheel for CUDA 13"
            ) from None
        if package == "torch" and not found.version.startswith(TORCH_VERSION):
            raise UnfitError(f"the programs need torch {TORCH_VERSION}x, found {found.version}")
        (links / folder).unlink(missing_ok=True)
        (links / folder).symlink_to(str(found.locate_file(folder)))


def _unpack_packages() -> None:
    for wheel in (ROOT / "wheels").glob("*.whl"):
        name = wheel.name.partition("-")[0]
        # pytest's options and comparisons change between versions, so the machine's is not used.
        if name == "pytest" or not [*importlib.metadata.distributions(name=name)]:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(PACKAGES)


def prepare(scratch: Path) -> dict[str, Any]:
    """Sets up the folder and this process's environment, and describes the machine."""
    _link_wheel()
    _unpack_packages()
    os.environ["PYTHONPATH"] += f"{os.pathsep}{PACKAGES}"
    os.environ["FEDFLOCK_BIN"] = str(ROOT / "bin/fedflock")
    os.environ["FEDFLOCK_CACHE"] = str(scratch / "cache")
    os.environ["TMPDIR"] = str(scratch)
    asked = subprocess.run([sys.executable, "-c", ASK_TORCH], capture_output=True, text=True)
    if asked.returncode != 0:
        raise UnfitError(f"PyTorch does not load:\n{asked.stderr}")
    described: dict[str, Any] = json.loads(asked.stdout.splitlines()[-1])
    return described | {"python": platform.python_version(), "cores": len(os.sched_getaffinity(0))}
