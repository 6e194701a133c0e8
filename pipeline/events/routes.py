"""Sorts decoded events by the rules that match them, and keeps what those rules read as columns.

Each route gets a small generated function, since this is the only Python that runs for every event.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pipeline.events.memo import Catalog, Memo
from pipeline.events.shapes import Paths, Shape
from pipeline.events.taps import MapNames, Part, Rejected, Tap
from pipeline.events.values import Ints, holds
from pipeline.rules.model import Condition

CONDITION_MEMO_BYTES = 4 << 20


class Signatures:
    """The distinct combinations of some fields' values, and which one each waiting event had."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = sorted(parts, key=repr)
        self.memo = Memo(self._learn)
        self.learners: list[Callable[[dict[Part, object]], None]] = []
        self.waiting: list[int] = []
        self._count = 0

    def _learn(self, key: tuple[object, ...]) -> int:
        values = dict(zip(self.parts, key, strict=True))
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
            self._table.extend([*self.tap.series(values, cluster), self._clusters.number(cluster)])
        except Rejected as rejected:
            self._table.extend([~self.reasons.number(str(rejected))] + [0] * (self._width - 1))

    def series(self, signatures: Ints) -> Ints:
        return self._rows()[:, 0][signatures]

    def clusters(self, signatures: Ints) -> Ints:
        return self._rows()[:, -1][signatures]

    def siblings(self, signatures: Ints) -> Ints:
        return self._rows()[np.flatnonzero(np.bincount(signatures)), 1:-1].ravel()

    def _rows(self) -> Ints:
        return np.frombuffer(self._table, np.int64).reshape(-1, self._width)


class Route:
    """The events that one set of taps matches. With no taps, it tells unmatched events apart by `kinds`."""

    def __init__(
        self, code: int, shape: Shape, taps: Sequence[Tap], clusters: Catalog[str], kinds: Sequence[Paths]
    ) -> None:
        self.signatures: list[Signatures] = [] if taps else [Signatures(kinds)]
        for tap in sorted(taps, key=lambda tap: -len(tap.parts)):
            if not any(tap.parts <= set(known.parts) for known in self.signatures):
                self.signatures.append(Signatures(tap.parts))
        self.lookups = [
            Lookup(tap, next(s for s in self.signatures if tap.parts <= set(s.parts)), clusters)
            for tap in taps
        ]
        self.kinds: list[dict[Part, object]] = []
        if not taps:
            self.signatures[0].learners.append(self.kinds.append)
        fields = [field for tap in taps for field in tap.columns]
        # An optional field is mostly absent, so it is kept by row and costs next to nothing when it is.
        self._required: dict[Paths, list[Any]] = {f.paths: [] for f in fields if f.default is None}
        self._optional: dict[Paths, dict[int, Any]] = {
            f.paths: {} for f in fields if f.paths not in self._required
        }
        self.take = shape.function("e", [*self._steps(shape), f"return {code}"])

    def _steps(self, shape: Shape) -> Iterable[str]:
        row = f"len({shape.bind(self.signatures[0].waiting)})"
        for paths, sparse in self._optional.items():
            yield f"if (v := {shape.expression(paths)}) is not None: {shape.bind(sparse)}[{row}] = v"
        for paths, dense in self._required.items():
            yield f"{shape.bind(dense)}.append({shape.expression(paths)})"
        for signatures in self.signatures:
            key = "(" + "".join(f"{_part(shape, part)}, " for part in signatures.parts) + ")"
            waiting, memo = shape.bind(signatures.waiting), shape.bind(signatures.memo)
            yield f"try: {waiting}.append({memo}[{key}])"
            yield f"except TypeError: {waiting}.append({memo}.unhashable({key}))"

    def __len__(self) -> int:
        return len(self.signatures[0].waiting)

    def column(self, paths: Paths) -> list[Any] | None:
        """A value for each waiting event, or None where no event has one."""
        if sparse := self._optional.get(paths):
            return list(sparse.values() if len(sparse) == len(self) else map(sparse.get, range(len(self))))
        return self._required.get(paths)

    def clear(self) -> None:
        for sparse in self._optional.values():
            sparse.clear()
        for dense in (*self._required.values(), *(signatures.waiting for signatures in self.signatures)):
            dense.clear()


def _part(shape: Shape, part: Part) -> str:
    if isinstance(part, MapNames):
        return f"(tuple(v) if type(v := {shape.expression(part.paths)}) is dict else v)"
    return shape.expression(part)


def router(
    shape: Shape, taps: Sequence[Tap], route_for: Callable[[Shape, tuple[Tap, ...]], Route]
) -> Callable[..., int]:
    """The function that puts an event of `shape` on its route, and returns the route's code."""
    conditions = dict.fromkeys(condition for tap in taps for condition in tap.conditions)
    if not conditions:
        return route_for(shape, tuple(taps)).take
    bits = {condition: 1 << index for index, condition in enumerate(conditions)}

    def all_of(group: Iterable[Condition]) -> int:
        return sum({bits[condition] for condition in group})

    needs = [(tap, all_of(tap.match), list(map(all_of, tap.feed.unless))) for tap in taps]

    def choose(held: int) -> Callable[..., int]:
        matched = (
            tap for tap, match, unless in needs if not match & ~held and all(u & ~held for u in unless)
        )
        return route_for(shape, tuple(matched)).take

    def held_by(tried: list[Condition], value: object) -> int:
        return all_of(condition for condition in tried if holds(condition, value))

    by_field: dict[Paths, list[Condition]] = {}
    for condition in conditions:
        by_field.setdefault(condition.field.paths, []).append(condition)
    memos = [
        (shape.bind(Memo(partial(held_by, tried), CONDITION_MEMO_BYTES)), shape.expression(paths))
        for paths, tried in by_field.items()
    ]
    # The sum starts at a bit that no condition has, so that it is never the 0 or 1 that Memo treats apart.
    top = 2 << len(bits)
    return shape.function(
        "e",
        [
            f"try: held = {top} | " + " | ".join(f"{memo}[{value}]" for memo, value in memos),
            f"except TypeError: held = {top} | "
            + " | ".join(f"{m}.unhashable({value})" for m, value in memos),
            f"return {shape.bind(Memo(choose, CONDITION_MEMO_BYTES))}[held](e)",
        ],
    )
