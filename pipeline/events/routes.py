"""Sorts decoded events by the rules that match them, and keeps what those rules read as columns.

Each route gets a small generated loop, since this is the only Python that runs for every event.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pipeline.events.arrays import Ints, array_of, grouped
from pipeline.events.memo import Catalog, Memo
from pipeline.events.shapes import Paths, Shape
from pipeline.events.taps import MapNames, Part, Rejected, Tap
from pipeline.events.values import holds
from pipeline.rules.model import Condition, Field

CONDITION_MEMO_BYTES = 4 << 20


def _lookup(shape: Shape, memo: Memo, values: Sequence[str], results: str) -> list[str]:
    """Code that appends to `results` what `memo` has for the expressions `values`."""
    values = values or ["None"]
    return [
        f"try: {results}.append({shape.bind(memo.tree)}" + "".join(f"[{value}]" for value in values) + ")",
        f"except (KeyError, TypeError): {results}.append({shape.bind(memo)}.miss({', '.join(values)}))",
    ]


class Signatures:
    """The distinct combinations of some fields' values, and which one each waiting event had."""

    def __init__(self, shape: Shape, parts: Iterable[Part]) -> None:
        self.parts = list(parts)
        self.memo = Memo(self._learn)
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
        self, shape: Shape, taps: Sequence[Tap], clusters: Catalog[str], kinds: Sequence[Paths]
    ) -> None:
        self.signatures: list[Signatures] = [] if taps else [Signatures(shape, kinds)]
        for tap in sorted(taps, key=lambda tap: -len(tap.parts)):
            if not any(set(tap.parts) <= set(known.parts) for known in self.signatures):
                self.signatures.append(Signatures(shape, tap.parts))
        self.lookups = [
            Lookup(tap, next(s for s in self.signatures if set(tap.parts) <= set(s.parts)), clusters)
            for tap in taps
        ]
        self.kinds: list[dict[Part, object]] = []
        if not taps:
            self.signatures[0].learners.append(self.kinds.append)
        fields = [field for tap in taps for field in tap.columns]
        # An optional field is mostly absent, so it is kept by index and costs next to nothing when it is.
        self._required: dict[Paths, list[Any]] = {f.paths: [] for f in fields if f.default is None}
        self._optional: dict[Paths, dict[int, Any]] = {
            f.paths: {} for f in fields if f.paths not in self._required
        }
        self._rows: list[Ints] = []
        self._take = shape.loop(self._steps(shape, taps))

    def _steps(self, shape: Shape, taps: Sequence[Tap]) -> Iterable[str]:
        index = f"len({shape.bind(self.signatures[0].waiting)})"

        def keep(paths: Paths, indent: str = "") -> Iterable[str]:
            value = shape.expression(paths)
            yield f"{indent}if {value} is not None:"
            yield f"{indent} {shape.bind(self._optional[paths])}[{index}] = {value}"

        def is_optional(field: Field | None) -> bool:
            return field is not None and field.paths in self._optional

        # A field that matters only beside another is looked at only then.
        beside: dict[Paths, set[Paths]] = {paths: set() for paths in self._optional}
        for field, lead in (item for tap in taps for item in tap.columns.items() if is_optional(item[0])):
            beside[field.paths].add(lead.paths if lead and is_optional(lead) else ())
        leads = [
            paths
            for paths in beside
            if () in beside[paths] or any(() not in beside[p] for p in beside[paths])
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
            yield from _lookup(shape, signatures.memo, values, shape.bind(signatures.waiting))

    def take(self, events: list[Any], rows: Ints) -> None:
        self._take(events)
        self._rows.append(rows)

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
        return list(sparse.values()), None if len(sparse) == len(self) else array_of("q", list(sparse))

    def clear(self) -> None:
        for sparse in self._optional.values():
            sparse.clear()
        for dense in (self._rows, *self._required.values(), *(s.waiting for s in self.signatures)):
            dense.clear()


def _part(shape: Shape, part: Part) -> str:
    if isinstance(part, MapNames):
        return f"(tuple(v) if type(v := {shape.expression(part.paths)}) is dict else v)"
    return shape.expression(part)


class Router:
    """Puts the events of one shape on the routes that their conditions lead to."""

    def __init__(
        self, shape: Shape, taps: Sequence[Tap], clusters: Catalog[str], kinds: Sequence[Paths]
    ) -> None:
        self.shape = shape
        self.routes: dict[tuple[Tap, ...], Route] = {}
        self._taps = taps
        self._new_route = partial(Route, shape, clusters=clusters, kinds=kinds)
        by_field: dict[Paths, list[Condition]] = {}
        for condition in dict.fromkeys(condition for tap in taps for condition in tap.conditions):
            by_field.setdefault(condition.field.paths, []).append(condition)
        # A verdict is the conditions on one field that hold for some value.
        self._verdicts: list[Catalog[frozenset[Condition]]] = [Catalog() for _ in by_field]
        self._memos = [
            Memo(partial(self._judge, *pair)) for pair in zip(by_field.values(), self._verdicts, strict=True)
        ]
        self._found: list[list[int]] = [[] for _ in by_field]
        self._chosen: dict[tuple[int, ...], Route] = {}
        steps = []
        for (paths, tried), memo, found in zip(by_field.items(), self._memos, self._found, strict=True):
            value = shape.expression(paths)
            if any(text.lower() in ("true", "false") for condition in tried for text in condition.values):
                value = f"(v if type(v := {value}) is not bool else 'true' if v else 'false')"
            steps += _lookup(shape, memo, [value], shape.bind(found))
        self._judge_all = shape.loop(steps) if steps else None

    def _judge(
        self, tried: list[Condition], verdicts: Catalog[frozenset[Condition]], key: tuple[object, ...]
    ) -> int:
        self.shape.vocabulary.hear(tried[0].field.paths, key[0])
        return verdicts.number(frozenset(condition for condition in tried if holds(condition, key[0])))

    def take(self, events: list[Any], rows: Ints) -> None:
        if self._judge_all is None:
            self._route(()).take(events, rows)
            return
        self._judge_all(events)
        columns = [array_of("q", found) for found in self._found]
        # One number for each combination of verdicts, made small again before it could overflow.
        keys, most = np.zeros(len(events), np.int64), 1
        for column, verdicts, found, memo in zip(
            columns, self._verdicts, self._found, self._memos, strict=True
        ):
            keys, most = keys * len(verdicts.items) + column, most * len(verdicts.items)
            if most > 1 << 16:
                keys, most = np.unique(keys, return_inverse=True)[1], len(events)
            found.clear()
            if memo.bytes > CONDITION_MEMO_BYTES:
                memo.clear()
        for _, group, indexes in grouped(keys, events, np.arange(len(events))):
            self._route(tuple([int(column[indexes[0]]) for column in columns])).take(group, rows[indexes])

    def close(self) -> None:
        for signatures in (signatures for route in self.routes.values() for signatures in route.signatures):
            signatures.memo.clear()
            signatures.learners.clear()
        vars(self).clear()

    def _route(self, numbers: tuple[int, ...]) -> Route:
        if numbers not in self._chosen:
            held = set().union(
                *(verdicts.items[n] for verdicts, n in zip(self._verdicts, numbers, strict=True))
            )
            taps = tuple(
                tap
                for tap in self._taps
                if held.issuperset(tap.match) and not any(map(held.issuperset, tap.feed.unless))
            )
            if taps not in self.routes:
                self.routes[taps] = self._new_route(taps)
            self._chosen[numbers] = self.routes[taps]
        return self._chosen[numbers]
