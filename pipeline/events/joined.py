"""Many values in one text, so that arrays and the JSON decoder can work on them with no object for each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeline.events.arrays import Ints, array_of

BREAK, RETURN = b"\n\r"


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

    @classmethod
    def lines(cls, text: bytes) -> "Joined | None":
        """None if a carriage return stands anywhere but before a line feed."""
        data = np.frombuffer(text, np.uint8)
        breaks = np.flatnonzero(data == BREAK)
        returns = data.take(breaks - 1, mode="clip") == RETURN
        if b"\r" in text and np.count_nonzero(data == RETURN) != np.count_nonzero(returns):
            return None
        return cls(text, np.append(0, breaks + 1), np.append(breaks - returns, len(text)))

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
        if first == 0 and end >= len(self):
            return self
        starts, ends = self.starts[first:end], self.ends[first:end]
        return Joined(self.text[starts[0] : ends[-1]], starts - starts[0], ends - starts[0])

    def unbraced(self) -> list[int]:
        """The values that do not start with `{` and end with `}`.

        No JSON value can run from one that does to the next: `}`, a line break and `{` are never inside one.
        """
        data = np.frombuffer(self.text or b" ", np.uint8)
        first, last = data.take(self.starts, mode="clip"), data.take(self.ends - 1, mode="clip")
        others = (first != ord("{")) | (last != ord("}")) | (self.ends - self.starts < 2)
        return list(np.flatnonzero(others).tolist())
