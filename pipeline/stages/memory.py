"""What the fold remembers per key: running totals' high-water marks, and waits with one end seen."""

import math
from collections.abc import Callable
from itertools import islice, takewhile
from typing import TypeVar

import numpy as np
from msgspec import Struct

from pipeline.rules.model import Limits
from pipeline.stages.changes import FLOAT, HASH, Clock, packed, unpacked

V = TypeVar("V")

# An end this much before its start is the skew between two clocks, and a wait of 0.
SKEW_SECONDS = 5.0
MAX_ENDS_PER_KEY = 8


class End(Struct, array_like=True, gc=False):
    """One end of a wait. Only the later end has a series."""

    time: float
    series: str | None
    seen: float


class SavedMemory(Struct):
    keys: bytes
    marks: bytes
    ends: dict[int, list[End]]
    watching_since: dict[str, float]
    forgotten_until: float


class Memory:
    """Both dicts run from the key seen longest ago to the one seen last."""

    def __init__(self) -> None:
        # The mark and the age when last seen, as one complex number: a third of the size of a pair of floats.
        self._marks: dict[int, complex] = {}
        self._ends: dict[int, list[End]] = {}
        self._watching_since: dict[str, float] = {}
        self._forgotten_until = -math.inf

    def __len__(self) -> int:
        return len(self._marks) + len(self._ends)

    def growth(self, key: int, total: float, age: float) -> float:
        """How far `total` is above the highest so far."""
        mark = self._marks.pop(key, 0j).real
        self._marks[key] = complex(max(mark, total), age)
        return max(total - mark, 0.0)

    def watch(self, cluster: str, since: float) -> None:
        self._watching_since[cluster] = min(since, self._watching_since.get(cluster, math.inf))

    def is_history(self, key: int, cluster: str, time: float) -> bool:
        """Whether a listed object is from before its cluster was watched, or may be counted and forgotten."""
        return key not in self._marks and time < max(self._watching_since[cluster], self._forgotten_until)

    def pair(self, key: int, end: End) -> tuple[str, float] | None:
        """The series and length of the wait that `end` completes. If there is none it is kept."""
        waiting = self._ends.pop(key, [])
        waits = [
            (later.time - earlier.time, index, later.series)
            for index, other in enumerate(waiting)
            for earlier, later in ((other, end), (end, other))
            if earlier.series is None
            and later.series is not None
            and later.time - earlier.time >= -SKEW_SECONDS
        ]
        completed = None
        if waits:
            seconds, index, series = min(waits, key=lambda wait: (wait[0] < 0, abs(wait[0])))
            del waiting[index]
            completed = series, max(round(seconds, 6), 0.0)
        else:
            others = [other for other in waiting if (other.time, other.series) != (end.time, end.series)]
            waiting = [*others[1 - MAX_ENDS_PER_KEY :], end]
        if waiting:
            waiting[-1].seen = end.seen
            self._ends[key] = waiting
        return completed

    def forget(self, limits: Limits, clock: Clock) -> dict[str, int]:
        """Drops what is too old or too much, and says how many of each kind."""
        oldest = clock.age - limits.key_seconds
        marks = evict(self._marks, limits.keys, lambda mark: mark.imag < oldest)
        if marks:
            self._forgotten_until = clock.now - (clock.age - marks[-1].imag)
        ends = evict(self._ends, limits.keys, lambda waiting: waiting[-1].seen < oldest)
        evict(self._watching_since, limits.series)
        return {"running_total": len(marks), "wait": len(ends)}

    def save(self) -> SavedMemory:
        keys = np.fromiter(self._marks, np.uint64, len(self._marks))
        marks = np.fromiter(self._marks.values(), np.complex128, len(self._marks)).view(np.float64)
        return SavedMemory(
            packed(keys, HASH), packed(marks, FLOAT), self._ends, self._watching_since, self._forgotten_until
        )

    def restore(self, saved: SavedMemory) -> None:
        marks = unpacked(saved.marks, FLOAT).astype(np.float64).view(np.complex128)
        self._marks = dict(zip(unpacked(saved.keys, HASH).tolist(), marks.tolist(), strict=True))
        self._ends, self._watching_since = saved.ends, saved.watching_since
        self._forgotten_until = saved.forgotten_until


K = TypeVar("K")


def evict(items: dict[K, V], most: int, expired: Callable[[V], bool] = lambda _: False) -> list[V]:
    """Takes from the front. Doing that one `next(iter(items))` at a time is quadratic."""
    over = max(len(items) - most, 0)
    over += sum(1 for _ in takewhile(expired, islice(items.values(), over, None)))
    return [items.pop(key) for key in list(islice(items, over))]
