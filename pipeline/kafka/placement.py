"""Which partition a record's key belongs to. Java's client and franz-go give the same answers."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

SEED = 0x9747B28C
MIX = np.uint32(0x5BD1E995)


def partitions_of(keys: Iterable[bytes], partitions: int) -> Iterator[tuple[bytes, int]]:
    for length, group in groupby(sorted(keys, key=len), len):
        alike = list(group)
        rows = np.frombuffer(b"".join(alike), np.uint8).reshape(len(alike), length)
        yield from zip(alike, ((_murmur2(rows) & 0x7FFFFFFF) % partitions).tolist(), strict=True)


def _murmur2(rows: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """Hashes every row at once. aiokafka's version takes longer per key than the rest of a send."""
    count, length = rows.shape
    padded = np.zeros((count, length // 4 * 4 + 4), np.uint8)
    padded[:, :length] = rows
    words = padded.view("<u4")
    mixed = words[:, :-1] * MIX
    hashes = np.full(count, SEED ^ length, np.uint32)
    for column in ((mixed ^ mixed >> 24) * MIX).T:
        hashes = hashes * MIX ^ column
    if length % 4:
        hashes = (hashes ^ words[:, -1]) * MIX
    hashes = (hashes ^ hashes >> 13) * MIX
    return (hashes ^ hashes >> 15).astype(np.uint32)
