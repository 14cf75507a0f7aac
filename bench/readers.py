"""Checks that every reader takes time in proportion to its file. imports.py has LEAF's."""

import contextlib
import gzip
import shutil
import sqlite3
import struct
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from bench import imports
from bench.methods import Keys
from bench.scale import Figure

ROWS, SIDE, CLIENT_ROWS = 200_000, 8, 20

# Each writes these rows of SIDE x SIDE bytes into the folder, and returns the keys of `data`.
type Rows = NDArray[np.uint8]
type Writer = Callable[[Rows, Path], Keys]


def _labels(x: Rows) -> Rows:
    return x[:, 0] % 10


def _clients(x: Rows) -> NDArray[np.int64]:
    return np.arange(len(x)) // CLIENT_ROWS


def _frame(x: Rows) -> pd.DataFrame:
    return pd.DataFrame(x / 4).add_prefix("x").assign(label=_labels(x))


def _csv(x: Rows, folder: Path) -> Keys:
    _frame(x).to_csv(folder / "train.csv", index=False)
    return {"train": "train.csv"}


def _gzipped_csv(x: Rows, folder: Path) -> Keys:
    text = _frame(x).to_csv(index=False)
    (folder / "train.csv.gz").write_bytes(gzip.compress(text.encode(), compresslevel=1))
    return {"train": "train.csv.gz"}


def _parquet(x: Rows, folder: Path) -> Keys:
    _frame(x).to_parquet(folder / "train.parquet")
    return {"train": "train.parquet"}


def _npz(x: Rows, folder: Path) -> Keys:
    np.savez(folder / "train.npz", x=x / np.float32(4), y=_labels(x))
    return {"train": "train.npz"}


def _hdf5_by_client(x: Rows, folder: Path) -> Keys:
    with h5py.File(folder / "train.h5", "w") as file:
        for client, rows in enumerate(np.split(x, len(x) // CLIENT_ROWS)):
            file[f"examples/{client}/x"], file[f"examples/{client}/label"] = rows, _labels(rows)
    return {"train": "train.h5", "partition": None}


def _example(row: Rows) -> bytes:
    """A tf.train.Example of two lists of integers. Every length and value is under 128."""

    def field(number: int, payload: bytes) -> bytes:
        return bytes([number << 3 | 2, len(payload)]) + payload

    def feature(name: bytes, values: Rows) -> bytes:
        return field(1, field(1, name) + field(2, field(3, field(1, values.tobytes()))))

    return field(1, feature(b"x", row % 128) + feature(b"label", row[:1] % 10))


def _sqlite(x: Rows, folder: Path) -> Keys:
    rows = [
        ("train", str(client), _example(row)) for client, row in zip(_clients(x), x, strict=True)
    ]
    with contextlib.closing(sqlite3.connect(folder / "data.sqlite")) as database, database:
        database.execute("create table examples (split_name, client_id, serialized_example_proto)")
        database.executemany("insert into examples values (?, ?, ?)", rows)
    return {"train": "data.sqlite", "partition": None}


def _idx(x: Rows, folder: Path) -> Keys:
    images = struct.pack(">4I", 0x803, len(x), SIDE, SIDE) + x.tobytes()
    (folder / "train-images-idx3-ubyte").write_bytes(images)
    labels = struct.pack(">2I", 0x801, len(x)) + _labels(x).tobytes()
    (folder / "train-labels-idx1-ubyte").write_bytes(labels)
    return {"train": "train-images-idx3-ubyte"}


def _cifar(x: Rows, folder: Path) -> Keys:
    some = x[: len(x) // 10]
    pixels = np.tile(some, 3 * 32 * 32 // SIDE**2)
    np.column_stack([_labels(some), pixels]).tofile(folder / "data_batch_1.bin")
    return {"train": "data_batch_1.bin"}


def _images(x: Rows, folder: Path) -> Keys:
    some = x[: len(x) // 10]
    for number, (row, label) in enumerate(zip(some, _labels(some), strict=True)):
        file = folder / f"images/{label}/{number}.{'png' if number % 2 else 'jpg'}"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(row.reshape(SIDE, SIDE)).save(file)
    return {"train": "images"}


def _svmlight(x: Rows, folder: Path) -> Keys:
    line = "%d " + " ".join(f"{column + 1}:%d" for column in range(SIDE**2))
    np.savetxt(folder / "train.svm", np.column_stack([_labels(x), x]), line)
    return {"train": "train.svm"}


def _words(x: Rows, folder: Path) -> Keys:
    np.savetxt(folder / "train.txt", x[:, :16].view(np.uint16), "w%d")
    return {"train": "train.txt", "text": "words"}


def _ratings(x: Rows, folder: Path) -> Keys:
    ratings = np.column_stack([_clients(x), x.view(np.uint16)[:, 0], 1 + x[:, 2] % 5])
    np.savetxt(folder / "ratings.dat", ratings, "%d::%d::%d::0")
    return {"train": "ratings.dat", "holds": "ratings", "partition": None, "test_fraction": 0.1}


WRITERS: dict[str, Writer] = {
    "CSV": _csv,
    "CSV with gzip": _gzipped_csv,
    "Parquet": _parquet,
    "npz": _npz,
    "HDF5 by client": _hdf5_by_client,
    "SQLite": _sqlite,
    "IDX": _idx,
    "CIFAR": _cifar,
    "PNG and JPEG": _images,
    "svmlight": _svmlight,
    "words": _words,
    "ratings": _ratings,
}


def _seconds(write: Writer, rows: int, folder: Path) -> float:
    folder.mkdir()
    x = np.random.default_rng(0).integers(256, size=(rows, SIDE**2), dtype=np.uint8)
    keys = {"partition": {"kind": "iid", "clients": 100}} | write(x, folder)
    data = {key: value for key, value in keys.items() if value is not None}
    seconds = imports.inspect({"data": data}, folder).seconds
    shutil.rmtree(folder)
    return seconds


def measure(scratch: Path) -> list[Figure]:
    figures = []
    for name, write in WRITERS.items():
        small, large = (_seconds(write, rows, scratch / "reader") for rows in (ROWS // 10, ROWS))
        figures += [
            Figure(f"{name}: seconds to import", large),
            Figure(f"{name}: time over a tenth's", large / small, imports.MAX_SLOWDOWN),
        ]
    return figures
