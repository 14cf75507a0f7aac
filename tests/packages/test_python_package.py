"""The Python package works in a new virtual environment, with PyTorch from PyPI."""

import sys

from support import PROGRAM, ROOT, python_in

HUGGING_FACE = """
import datasets, fedflock, numpy as np, torch
from PIL import Image

pixels = np.random.default_rng(0).integers(256, size=(40, 6, 6), dtype=np.uint8)
labels = np.arange(40) % 3
images = datasets.Dataset.from_dict({"image": [*map(Image.fromarray, pixels)], "label": labels})
keys = {"rounds": 2, "data": {"partition": {"kind": "iid", "clients": 4}}}
module = torch.nn.Sequential(torch.nn.Conv2d(1, 3, 6), torch.nn.Flatten())
order = list(range(39, 9, -1))
theirs = fedflock.run(keys, model=module, train=images.select(order))
ours = fedflock.run(keys, model=module, train=(pixels[order, None], labels[order]))
assert theirs.summary["model_hash"] == ours.summary["model_hash"]
"""


def test_the_docs_run_from_a_wheel_and_from_a_git_url(shell, folder):
    shell(sys.executable, "-m", "venv", "venv")
    python = folder / "venv/bin/python"
    pip = (python, "-m", "pip", "--quiet", "--disable-pip-version-check")
    (folder / "venv/bin/fedflock").symlink_to(PROGRAM)
    shell(*pip, "wheel", "--no-deps", "--wheel-dir", "wheels", ROOT / "python")
    (wheel,) = folder.glob("wheels/*.whl")
    shell(*pip, "install", wheel, "scikit-learn", "matplotlib", "datasets")

    def run(code):
        shell("env", "-u", "FEDFLOCK_BIN", python, "-c", code)

    for code in (HUGGING_FACE, python_in(ROOT / "docs/own-methods.md")):
        run(code)
    for source in (wheel, f"git+{ROOT.as_uri()}#subdirectory=python"):
        shell(*pip, "install", "--force-reinstall", "--no-deps", source)
        run(python_in(ROOT / "docs/python.md"))
        (folder / "accuracy.png").unlink()
        assert len([*folder.glob("venv/lib/*/site-packages/fedflock/py.typed")]) == 1
