"""Finds repeated ids among one partition's recent events."""

import numpy as np

from pipeline.events.arrays import Hashes, Ints, Mask

NEVER = -(2**62)


class IdWindow:
    """An event's place is how many events its partition had before it.

    The ids are kept in a few sorted runs, each at least twice the size of the next, so that a batch
    costs a few array searches whether it is large or small.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._runs: list[tuple[Hashes, Ints]] = []

    def repeats(self, hashes: Hashes, places: Ints) -> Mask:
        """Which of these had the same id within the window. All then enter it. Places only rise."""
        order = np.argsort(hashes)
        if (np.diff(hashes[order]) == 0).any():
            order = np.lexsort((places, hashes))
        hashes, places = hashes[order], places[order]
        before = np.full(len(hashes), NEVER)
        for known, known_places in self._runs:
            at = np.searchsorted(known, hashes, "right") - 1
            np.copyto(before, known_places[at], where=known[at] == hashes)
        np.copyto(before[1:], places[:-1], where=hashes[1:] == hashes[:-1])
        repeated = np.empty(len(hashes), np.bool_)
        repeated[order] = places - before <= self._size
        self._add(hashes, places)
        return repeated

    def _add(self, hashes: Hashes, places: Ints) -> None:
        oldest = places.max() - self._size
        while self._runs and len(self._runs[-1][0]) < 2 * len(hashes):
            older, older_places = self._runs.pop()
            live = older_places >= oldest
            hashes, places = (
                np.concatenate([older[live], hashes]),
                np.concatenate([older_places[live], places]),
            )
            order = np.argsort(hashes, kind="stable")
            hashes, places = hashes[order], places[order]
        self._runs.append((hashes, places))
