"""Writes data that Python holds as files that the program reads."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedflock._errors import BadInput

# Arrays by name, a PyTorch or Hugging Face dataset, a data frame, a path, or a list of those with
# one for each client. They have no type in common.
Data = Any
Columns = dict[str, NDArray[Any]]

ITEM_NAMES = ("x", "y", "client")
EXAMPLE_ROWS = 2


def _is_path(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)


def _is_table(data: Data) -> bool:
    """A Hugging Face dataset or a data frame."""
    return hasattr(data, "to_parquet")


def _is_dataset(data: Data) -> bool:
    return (
        not isinstance(data, tuple | list)
        and not hasattr(data, "__array__")
        and (hasattr(data, "__getitem__") or hasattr(data, "__iter__"))
    )


def _is_torch_dataset(data: Data) -> bool:
    return any(base.__name__ == "Dataset" for base in type(data).__mro__)


def _has_parts(data: Data) -> bool:
    """Whether it is a list with an entry for each client, and not for each example."""
    if not isinstance(data, list) or not data:
        return False
    first = data[0]
    if _is_table(first) or not isinstance(first, Mapping | tuple | list):
        return _is_table(first) or _is_dataset(first)
    # An example's label is one value, and a client's labels are as many as its rows.
    columns = [np.shape(values) for values in _named(first).values()]
    if not all(columns) or len({shape[0] for shape in columns}) > 1:
        return False
    if len(set(columns)) == 1 and len(columns[0]) == 1:
        raise BadInput(
            "the list's entries could be examples or clients. Give a `TensorDataset` for each "
            "client, or one for all"
        )
    return True


def _array(value: Data, name: str) -> NDArray[Any]:
    """Without a copy, where the value has the memory of an array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (
            value.float() if value.is_floating_point() and value.element_size() < 4 else value
        ).numpy()
    try:
        array = np.asarray(value)
    except ValueError:
        raise BadInput(f"`{name}`: expected examples of one shape, found several") from None
    if array.dtype == object and all(isinstance(item, str) for item in array.flat):
        return array.astype(str)
    if array.dtype == object:
        found = next(type(item).__name__ for item in array.flat if not isinstance(item, str))
        raise BadInput(f"`{name}`: expected numbers or text, found a {found}")
    return array


def _named(values: Data) -> Mapping[str, Data]:
    if isinstance(values, Mapping):
        return values
    if not isinstance(values, tuple | list) or not 1 <= len(values) <= len(ITEM_NAMES):
        raise BadInput(
            "expected a mapping of names, (x, y) or (x, y, client), found a "
            f"{type(values).__name__}"
        )
    return dict(zip(ITEM_NAMES, values, strict=False))


def _items(dataset: Data) -> Iterator[Columns]:
    indexed = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    for item in (dataset[i] for i in range(len(dataset))) if indexed else dataset:
        columns = {name: _array(value, name) for name, value in _named(item).items()}
        # An image of Pillow's has its channels last.
        if hasattr(_named(item).get("x"), "getbands"):
            columns["x"] = np.atleast_3d(columns["x"]).transpose(2, 0, 1)
        yield columns


def _spool(dataset: Data, folder: Path) -> Columns:
    """Holds one example at a time in memory. The arrays are mapped from files."""
    first: Columns = {}
    texts: dict[str, list[str]] = {}
    rows = 0
    with contextlib.ExitStack() as stack:
        files = {}
        for item in _items(dataset):
            if rows == 0:
                first = item
                files = {n: stack.enter_context(tempfile.TemporaryFile(dir=folder)) for n in item}
            for name, like in first.items():
                value = item.get(name)
                if (
                    value is None
                    or value.shape != like.shape
                    or not np.can_cast(value.dtype, like.dtype, "same_kind")
                ):
                    found = "none" if value is None else f"{value.dtype} {list(value.shape)}"
                    raise BadInput(
                        f"example {rows}: expected `{name}` as {like.dtype} {list(like.shape)}, "
                        f"found {found}"
                    )
                if like.dtype.kind == "U":
                    texts.setdefault(name, []).append(value.tolist())
                else:
                    files[name].write(value.astype(like.dtype, copy=False).tobytes())
            rows += 1
        if rows == 0:
            raise BadInput("expected a dataset with examples, found it empty")
        for file in files.values():
            file.flush()
        return {
            name: np.array(texts[name])
            if name in texts
            else np.memmap(files[name], like.dtype, "r", shape=(rows, *like.shape))
            for name, like in first.items()
        }


def _write_one(data: Data, stem: Path) -> Path:
    if _is_path(data):
        return Path(data)
    if hasattr(data, "to_csv") and hasattr(data, "iloc"):
        data.to_csv(stem.with_suffix(".csv"), index=False)
        return stem.with_suffix(".csv")
    if _is_table(data):
        data.to_parquet(stem.with_suffix(".parquet"))
        return stem.with_suffix(".parquet")
    if isinstance(data, Mapping) and any(map(_is_table, data.values())):
        raise BadInput(f"expected one split, found several: {', '.join(data)}")
    parts = data.values() if isinstance(data, Mapping) else data if isinstance(data, tuple) else ()
    if any(isinstance(part, Mapping) or _is_torch_dataset(part) for part in parts):
        raise BadInput("expected arrays, found datasets. For one client each, give them as a list")
    if isinstance(data, list) and any(hasattr(entry, "shape") for entry in data[:1]):
        raise BadInput("expected examples or clients in a list, found arrays. Give a tuple: (x, y)")
    if type(data).__name__ == "TensorDataset":
        data = data.tensors
    if isinstance(data, Mapping | tuple):
        columns = {name: _array(values, name) for name, values in _named(data).items()}
    elif hasattr(data, "batch_sampler"):
        raise BadInput("expected a dataset, found a DataLoader: give its `dataset`")
    elif isinstance(data, list) or _is_dataset(data):
        columns = _spool(data, stem.parent)
    else:
        raise BadInput(
            f'expected a dataset, or arrays as in {{"x": x, "y": y}}, found a {type(data).__name__}'
        )
    # It goes to the file in small pieces.
    np.savez(stem.with_suffix(".npz"), **columns)  # type: ignore[arg-type]
    return stem.with_suffix(".npz")


def write(data: Data, folder: Path, name: str) -> list[Path]:
    """A file for the data, or a folder with one for each client, in the order of their names."""
    try:
        if not _has_parts(data):
            return [_write_one(data, folder / name)]
        if all(map(_is_path, data)):
            return [*map(Path, data)]
        if any(map(_is_path, data)):
            raise BadInput("expected only paths or only data in a list, found both")
        (folder / name).mkdir()
        digits = len(str(len(data) - 1))
        for number, part in enumerate(data):
            _write_one(part, folder / name / f"{number:0{digits}}")
        return [folder / name]
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None


def first_rows(data: Data, names: Sequence[str]) -> Columns:
    """A few rows of those of the named columns that the data has."""
    data = data[0] if _has_parts(data) else data
    if _is_path(data) or hasattr(data, "iloc") or isinstance(data, tuple):
        return {}
    if isinstance(data, Mapping) or _is_table(data):
        head = (
            {n: values[:1] for n, values in data.items()} if isinstance(data, Mapping) else data[:1]
        )
        row = {name: _array(head[name], name) for name in names if name in head}
    else:
        row = {name: value[None] for name, value in next(_items(data)).items() if name in names}
    return {name: values.repeat(EXAMPLE_ROWS, axis=0) for name, values in row.items()}
