"""Keeps, as columns, what some rules read from the events that they match.

Each route gets a small generated loop, since this is the only Python that runs for every event.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pipeline.events.arrays import Ints, Mask, array_of
from pipeline.events.memo import Catalog, Memo, Size
from pipeline.events.shapes import Paths, Shape
from pipeline.events.taps import MapNames, Part, Rejected, Tap, size_of
from pipeline.rules.model import Field

# Roughly what a route takes for itself, and again for each of its taps.
ROUTE_BYTES = 4000
NEVER = 2**62


def lookup_code(shape: Shape, memo: Memo, values: Sequence[str], results: str) -> list[str]:
    """Code that appends to `results` what `memo` has for the expressions `values`."""
    values = values or ["None"]
    return [
        f"try: {results}.append({shape.bind(memo.tree)}" + "".join(f"[{value}]" for value in values) + ")",
        f"except (KeyError, TypeError): {results}.append({shape.bind(memo)}.miss({', '.join(values)}))",
    ]


class Signatures:
    """The distinct combinations of some fields' values, and which one each waiting event had."""

    def __init__(self, shape: Shape, parts: Iterable[Part], size: Size) -> None:
        self.parts = list(parts)
        self.memo = Memo(self._learn, size)
        self.learners: list[Callable[[dict[Part, object]], None]] = []
        self.waiting: list[int] = []
        self._vocabulary = shape.vocabulary
        self._count = 0

    def _learn(self, key: tuple[object, ...]) -> int:
        values = dict(zip(self.parts, key, strict=False))
        for part, value in values.items():
            if not isinstance(part, MapNames):
                self._vocabulary.hear(part, value)
        for learn in self.learners:
            learn(values)
        self._count += 1
        return self._count - 1


class Lookup:
    """One tap's series, siblings and cluster for each signature. Below 0, `~series` numbers a reason."""

    def __init__(self, tap: Tap, signatures: Signatures, clusters: Catalog[str]) -> None:
        self.tap = tap
        self.signatures = signatures
        self.reasons: Catalog[str] = Catalog()
        self._clusters = clusters
        self._width = 2 + len(tap.feed.siblings)
        self._table = array("q")
        signatures.learners.append(self._learn)

    def _learn(self, values: dict[Part, object]) -> None:
        try:
            cluster = self.tap.cluster(values)
            series = self.tap.series(values, cluster)
            self.signatures.memo.size.bytes += sum(map(size_of, series))
            self._table.extend([*map(self.tap.catalog.number, series), self._clusters.number(cluster)])
        except Rejected as rejected:
            self._table.extend([~self.reasons.number(str(rejected))] + [0] * (self._width - 1))

    def series(self, signatures: Ints) -> Ints:
        return self._rows()[:, 0][signatures]

    def clusters(self, signatures: Ints) -> Ints:
        return self._rows()[:, -1][signatures]

    def arrivals(self, signatures: Ints, rows: Ints) -> tuple[Ints, Ints]:
        """The series and siblings of these events, and for each the row of the first event to name it."""
        firsts = np.full(signatures.max() + 1, NEVER)
        np.minimum.at(firsts, signatures, rows)
        seen = np.flatnonzero(firsts != NEVER)
        return self._rows()[seen, :-1].ravel(), np.repeat(firsts[seen], self._width - 1)

    def _rows(self) -> Ints:
        return np.frombuffer(self._table, np.int64).reshape(-1, self._width)


class Route:
    """The events that one set of taps matches. With no taps, it tells unmatched events apart by `kinds`."""

    def __init__(
        self, shape: Shape, taps: Sequence[Tap], clusters: Catalog[str], kinds: Sequence[Paths], size: Size
    ) -> None:
        size.bytes += ROUTE_BYTES * (1 + len(taps))
        self.signatures: list[Signatures] = [] if taps else [Signatures(shape, kinds, size)]
        for tap in sorted(taps, key=lambda tap: -len(tap.parts)):
            if not any(set(tap.parts) <= set(known.parts) for known in self.signatures):
                self.signatures.append(Signatures(shape, tap.parts, size))
        self.lookups = [
            Lookup(tap, next(s for s in self.signatures if set(tap.parts) <= set(s.parts)), clusters)
            for tap in taps
        ]
        self.kinds: list[dict[Part, object]] = []
        if not taps:
            self.signatures[0].learners.append(self.kinds.append)
        fields = [field for tap in taps for field, _ in tap.columns]
        # An optional field is mostly absent, so it is kept by index and costs next to nothing when it is.
        self._required: dict[Paths, list[Any]] = {f.paths: [] for f in fields if f.default is None}
        self._optional: dict[Paths, tuple[list[Any], list[int]]] = {
            f.paths: ([], []) for f in fields if f.paths not in self._required
        }
        self._rows: list[Ints] = []
        self._matching: list[bytes] = []
        self._take = shape.loop(self._steps(shape, taps))

    def _steps(self, shape: Shape, taps: Sequence[Tap]) -> Iterable[str]:
        index = f"len({shape.bind(self.signatures[0].waiting)})"

        def keep(paths: Paths, indent: str = "") -> Iterable[str]:
            value = shape.expression(paths)
            yield f"{indent}if {value} is not None:"
            values, indexes = map(shape.bind, self._optional[paths])
            yield f"{indent} {values}.append({value}); {indexes}.append({index})"

        def is_optional(field: Field | None) -> bool:
            return field is not None and field.paths in self._optional

        # A field that matters only beside one other is looked at only then.
        beside: dict[Paths, set[Paths]] = {paths: set() for paths in self._optional}
        for field, lead in (item for tap in taps for item in tap.columns if is_optional(item[0])):
            beside[field.paths].add(lead.paths if lead and is_optional(lead) else ())
        leads = [
            paths
            for paths in beside
            if () in beside[paths]
            or len(beside[paths]) > 1
            or any(() not in beside[p] for p in beside[paths])
        ]
        for lead_paths in leads:
            yield from keep(lead_paths)
            for paths in beside:
                if paths not in leads and lead_paths in beside[paths]:
                    yield from keep(paths, " ")
        for paths, dense in self._required.items():
            yield f"{shape.bind(dense)}.append({shape.expression(paths)})"
        for signatures in self.signatures:
            values = [_part(shape, part) for part in signatures.parts]
            yield from lookup_code(shape, signatures.memo, values, shape.bind(signatures.waiting))

    def take(self, events: list[Any], rows: Ints, matching: bytes) -> None:
        """`matching` has a byte for each tap, which is 0 if these events are only to pass it by."""
        self._take(events)
        self._rows.append(rows)
        self._matching.append(matching)

    def matches(self) -> dict[Tap, Mask]:
        """Which waiting events each tap matches. It leaves out a tap that matches them all."""
        table = np.frombuffer(b"".join(self._matching), np.bool_).reshape(-1, len(self.lookups))
        sizes = list(map(len, self._rows))
        some = np.flatnonzero(~table.all(axis=0)).tolist()
        return {self.lookups[index].tap: np.repeat(table[:, index], sizes) for index in some}

    def __len__(self) -> int:
        return len(self.signatures[0].waiting)

    @property
    def rows(self) -> Ints:
        """Where in the log each waiting event is, among all that wait."""
        return np.concatenate(self._rows)

    def column(self, paths: Paths) -> tuple[list[Any], Ints | None]:
        """The values that the waiting events have, and which events those are unless it is all of them."""
        if (sparse := self._optional.get(paths)) is None:
            return self._required.get(paths, []), None
        values, indexes = sparse
        return values, None if len(values) == len(self) else array_of("q", indexes)

    def clear(self) -> None:
        for values, indexes in self._optional.values():
            values.clear()
            indexes.clear()
        for dense in (*self._required.values(), *(s.waiting for s in self.signatures)):
            dense.clear()
        self._rows, self._matching = [], []


def _part(shape: Shape, part: Part) -> str:
    if isinstance(part, MapNames):
        return f"(tuple(v) if type(v := {shape.expression(part.paths)}) is dict else v)"
    return shape.expression(part)
