"""Finds the fields of Kafka records, a field of all records at a time.

A record is its length, a byte, its timestamp and offset relative to its batch, a key, a value and headers.
Numbers are zigzag varints, and a key, value or header name has its length in front, -1 for none. aiokafka
makes four objects for each record, which costs as much as decoding its JSON, and it raises on a header name
that is not UTF-8.
"""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import IO, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pipeline.events.arrays import Ints, array_of
from pipeline.events.joined import BREAK, Joined

MAX_HEADERS = 256
# Up to this many bytes between values, it is quicker to overwrite them than to copy the values out.
BLANK_BYTES = 24
GUESSES = 3
PADDING = bytes(32)

# By a record's first two bytes: its size with its length, or None where the length takes a third byte.
_SIZES: list[list[Any]] = [
    [low // 2 + 1] * 256
    if low < 128
    else [(low - 128 + 128 * high) // 2 + 2 for high in range(128)] + [None] * 128
    for low in range(256)
]


class Framed:
    """`count` records that lie end to end in `bodies`. Raises IndexError if they do not."""

    def __init__(self, bodies: Iterable[bytes], count: int) -> None:
        self._body = body = bytearray().join([*bodies, PADDING])
        self._data: NDArray[np.uint8] = np.frombuffer(body, np.uint8)
        at = self._guess_records(count)
        if at is None:
            _, at = self._varints(_record_starts(body, count))
        self.time_deltas, at = self._varints(at + 1)
        self.offset_deltas, at = self._varints(at)
        _, at = self._texts(at)
        self._starts, self._ends = self._texts(at)

    def _guess_records(self, count: int) -> Ints | None:
        """The places after the records' lengths, if nearly all end in `}` and a count of no headers."""
        size = len(self._data) - len(PADDING)
        ends = np.flatnonzero(self._data == ord("}")) + 2
        starts = np.append(0, ends[(self._data.take(ends - 1) == 0) & (ends < size)])
        # A record that ends otherwise hides the next one's start, which its own length then gives away.
        for _ in range(GUESSES if count / 2 < len(starts) <= count else 0):
            lengths, at = self._varints(starts)
            ends = at + lengths
            wrong = np.flatnonzero(ends != np.append(starts[1:], size))
            if not len(wrong):
                return at if len(at) == count else None
            if (lengths < 0).any() or ends.max() > size:
                break
            starts = np.insert(starts, wrong + 1, ends[wrong])
        return None

    def _varints(self, at: Ints) -> tuple[Ints, Ints]:
        """The numbers at these places, and the places after them."""
        byte = self._data.take(at)
        numbers, more, shift, at = (byte & 127).astype(np.int64), byte > 127, 7, at + 1
        while more.any():
            byte = self._data.take(at) * more
            numbers |= (byte & 127).astype(np.int64) << shift
            at += more
            more, shift = byte > 127, shift + 7
        return (numbers >> 1) ^ -(numbers & 1), at

    def _texts(self, at: Ints) -> tuple[Ints, Ints]:
        sizes, starts = self._varints(at)
        return starts, starts + np.maximum(sizes, 0)

    def headers(self, names: Sequence[bytes]) -> list[list[bytes]]:
        """For each name, every record's header of that name in any letter case, or b"" where it has none.

        The list is empty if no record has the first.
        """
        if not self._data.take(self._ends).any():
            return []
        bounds = {name: np.zeros((2, len(self._ends)), np.int64) for name in names}
        counts, at = self._varints(self._ends)
        rows = np.arange(len(counts))
        for index in range(min(counts.max(), MAX_HEADERS)):
            left = counts[rows] > index
            rows, (name_starts, name_ends) = rows[left], self._texts(at[left])
            starts, at = self._texts(name_ends)
            for name, found in bounds.items():
                if len(alike := np.flatnonzero(name_ends - name_starts == len(name))):
                    spelled = sliding_window_view(self._data, len(name))[name_starts[alike]] | np.uint8(32)
                    alike = alike[spelled.view(f"S{len(name)}").ravel() == bytes(c | 32 for c in name)]
                    found[:, rows[alike]] = starts[alike], at[alike]
        if not bounds[names[0]].any():
            return []
        body = bytes(self._body)
        return [list(Joined(body, *found)) for found in bounds.values()]

    def values(self) -> Joined:
        """It overwrites the other fields, so call it last."""
        starts, ends = self._starts, self._ends
        gaps = starts[1:] - ends[:-1]
        if (total := int(gaps.sum())) > BLANK_BYTES * len(gaps):
            return Joined.of(list(Joined(bytes(self._body), starts, ends)))
        self._data[np.repeat(starts[1:] - np.cumsum(gaps), gaps) + np.arange(total)] = BREAK
        return Joined(self._data[starts[0] : ends[-1]].tobytes(), starts - starts[0], ends - starts[0])


def _record_starts(body: bytearray, count: int) -> Ints:
    """Each record says where the next is, so this goes one by one."""
    starts: list[int] = []
    at, sizes = 0, _SIZES
    for _ in repeat(None, count):
        starts.append(at)
        try:
            at += sizes[body[at]][body[at + 1]]
        except TypeError:
            length, spelled = varint(iter(body[at : at + 5]))
            at += len(spelled) + length
    if at != len(body) - len(PADDING):
        raise IndexError("the records do not fill their batches")
    return array_of("q", starts)


def varint(source: Iterable[int]) -> tuple[int, bytes]:
    """The number that `source` starts with, and its bytes."""
    number, spelled = 0, bytearray()
    for byte in source:
        number |= (byte & 127) << 7 * len(spelled)
        spelled.append(byte)
        if byte < 128:
            return (number >> 1) ^ -(number & 1), bytes(spelled)
    raise IndexError("a number is cut off")


def next_record(stream: IO[bytes], most: int) -> tuple[bytes, bool]:
    """One record and True. One of over `most` bytes is passed over, and comes with no value and False."""
    one_by_one = iter(lambda: stream.read(1)[0], None)
    length, spelled = varint(one_by_one)
    if length <= most:
        return spelled + stream.read(length), True
    head = stream.read(1) + varint(one_by_one)[1] + varint(one_by_one)[1]
    stream.seek(length - len(head), 1)
    return bytes([2 * (len(head) + 3)]) + head + b"\x01\x01\x00", False
