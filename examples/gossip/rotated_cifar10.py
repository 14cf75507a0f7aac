"""Writes the data of onoszko_2021.yaml beside this script, from CIFAR-10's binary archive.

In both the training and the test set, the second half of the images is rotated by 180 degrees, and
the clients get equal blocks of rows in order.
"""

import argparse
import math
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

IMAGE = (3, 32, 32)
# A record is a label and then an image, all of bytes.
RECORD_BYTES = 1 + math.prod(IMAGE)
FOLDER = "cifar-10-batches-bin"
BATCHES = {"train": [f"data_batch_{i}.bin" for i in range(1, 6)], "test": ["test_batch.bin"]}


def read_batch(archive: tarfile.TarFile, name: str) -> NDArray[np.uint8]:
    member = f"{FOLDER}/{name}"
    file = archive.extractfile(member) if member in archive.getnames() else None
    if file is None:
        raise ValueError(f"expected CIFAR-10's binary version, found no {member}")
    values = np.frombuffer(file.read(), np.uint8)
    if len(values) % RECORD_BYTES:
        raise ValueError(f"{member}: expected records of {RECORD_BYTES} bytes, found {len(values)}")
    return values.reshape(-1, RECORD_BYTES)


def write_clients(path: Path, records: NDArray[np.uint8], clients: int) -> None:
    rows = len(records)
    # The experiment divides by 255, which leaves the pixels between -1 and 1.
    x = 2 * records[:, 1:].reshape(rows, *IMAGE).astype(np.int16) - 255
    x[rows // 2 :] = np.rot90(x[rows // 2 :], 2, axes=(2, 3))
    np.savez(path, x=x, y=records[:, 0], client=np.arange(rows) * clients // rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="cifar-10-binary.tar.gz")
    parser.add_argument("--clients", type=int, default=5, help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.clients < 1:
        parser.error(f"--clients: expected at least 1, found {arguments.clients}")
    try:
        with tarfile.open(arguments.archive) as archive:
            for part, names in BATCHES.items():
                records = np.concatenate([read_batch(archive, name) for name in names])
                path = Path(__file__).with_name(f"cifar10_{part}.npz")
                write_clients(path, records, arguments.clients)
                print(path)
    except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
        sys.exit(f"error: {arguments.archive}: {error}")


if __name__ == "__main__":
    main()
