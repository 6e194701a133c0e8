"""Many values in one text, so that arrays and the JSON decoder can work on them with no object for each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeline.events.arrays import Ints, array_of

BREAK = ord("\n")


class Joined(Sequence[bytes]):
    """Between one value and the next, `text` has line breaks and nothing else."""

    def __init__(self, text: bytes, starts: Ints, ends: Ints) -> None:
        self.text, self.starts, self.ends = text, starts, ends

    @classmethod
    def of(cls, values: Sequence[bytes]) -> "Joined":
        if isinstance(values, Joined):
            return values
        sizes = array_of("q", list(map(len, values)))
        ends = np.cumsum(sizes + 1) - 1
        return cls(b"\n".join(values), ends - sizes, ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self.text[self.starts[index] : self.ends[index]]
        text, bounds = self.text, zip(self.starts[index].tolist(), self.ends[index].tolist(), strict=True)
        return [text[start:end] for start, end in bounds]

    def __iter__(self) -> Iterator[bytes]:
        values: list[bytes] = self[:]
        return iter(values)

    def part(self, first: int, end: int) -> "Joined":
        starts, ends = self.starts[first:end], self.ends[first:end]
        return Joined(self.text[starts[0] : ends[-1]], starts - starts[0], ends - starts[0])

    def braced(self) -> int:
        """How many values, from the first on, start with `{` and end with `}`.

        No JSON value can run from one such to the next: `}`, a line break and `{` are never inside one.
        """
        if not self.text:
            return 0
        data = np.frombuffer(self.text, np.uint8)
        first, last = data.take(self.starts, mode="clip"), data.take(self.ends - 1, mode="clip")
        others = np.flatnonzero((first != ord("{")) | (last != ord("}")) | (self.ends - self.starts < 2))
        return int(others[0]) if len(others) else len(self)
