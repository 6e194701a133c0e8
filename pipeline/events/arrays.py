"""From lists to arrays and back, by the quickest calls there are."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]


def array_of(code: str, numbers: Sequence[Any]) -> NDArray[Any]:
    """Read-only. `struct` packs a list three times as fast as numpy reads one. Raises struct.error."""
    return np.frombuffer(struct.Struct(f"{len(numbers)}{code}").pack(*numbers), code)


def grouped(keys: Ints, items: list[Any], rows: Ints) -> Iterator[tuple[int, list[Any], Ints]]:
    """Each distinct key, with its items and their rows in their old order."""
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    keys = keys[order]
    if keys[0] == keys[-1]:
        yield int(keys[0]), items, rows
        return
    ends = [*(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(keys)]
    objects, rows, start = np.fromiter(items, object, len(items))[order], rows[order], 0
    for end in ends:
        yield int(keys[start]), objects[start:end].tolist(), rows[start:end]
        start = end
