"""The gossip examples that run on Spambase, with a split that every simulator reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml  # type: ignore[import-untyped]
from numpy.typing import NDArray

from bench.process import BenchError

EXAMPLES = Path(__file__).parents[1] / "examples" / "gossip"
DEFAULT_PATH = EXAMPLES / "spambase.data"
ROWS, FEATURES = 4601, 57


@dataclass(frozen=True)
class Table:
    # Where the rows come from.
    source: str
    x: NDArray[np.float32]
    y: NDArray[np.int64]

    def write(self, path: Path, rows: NDArray[np.int64]) -> str:
        np.savez(path, x=self.x[rows], y=self.y[rows])
        return str(path)


def read(path: Path) -> Table:
    """Copies of the file part their values with commas or with spaces."""
    try:
        values = np.loadtxt(path.read_text().replace(",", " ").splitlines(), np.float32)
    except (OSError, ValueError) as error:
        raise BenchError(f"cannot read Spambase from {path} (see --spambase): {error}") from None
    if values.shape != (ROWS, FEATURES + 1):
        raise BenchError(f"{path}: expected the shape {ROWS, FEATURES + 1}, found {values.shape}")
    return Table("Spambase", values[:, :-1], values[:, -1].astype(np.int64))


def generate(rows: int = ROWS) -> Table:
    """Rows as wide as Spambase's, in two classes that a linear model mostly tells apart."""
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, FEATURES), np.float32)
    score = x.sum(axis=1) / np.sqrt(FEATURES) + random.normal(0, 0.3, rows)
    return Table("generated", x, (score > 0).astype(np.int64))


def example(
    name: str, table: Table, seed: int, folder: Path, test_rows: int | None = None
) -> dict[str, Any]:
    """The example file's experiment, on a split of the table that is written into the folder."""
    experiment: dict[str, Any] = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_bytes())
    data = experiment["data"]
    fraction = data.pop("test_fraction")
    order = np.random.default_rng(seed).permutation(len(table.y))
    test, train = np.split(order, [test_rows or round(fraction * len(order))])
    for part, rows in {"train": train, "test": test}.items():
        data[part] = table.write(folder / f"{name}-{len(order)}-{seed}-{part}.npz", rows)
    return experiment | {"seed": seed}
