"""Sorts decoded events by the rules that match them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pipeline.events.arrays import Ints, array_of, grouped
from pipeline.events.memo import ENTRY_BYTES, Catalog, Memo, Size
from pipeline.events.routes import Route, lookup_code
from pipeline.events.shapes import Paths, Shape
from pipeline.events.taps import Tap
from pipeline.events.values import Conditions
from pipeline.rules.model import Condition

CONDITION_MEMO_BYTES = 4 << 20
# Twenty rules with conditions on twenty fields can match in a million ways, and a route for each is too dear.
# Past this many more routes than taps, events share a route with all the taps of the files that match them.
SPARE_ROUTES = 256


class _Judge:
    """Gives each event a verdict: the number of the set of conditions on one field that hold for it."""

    def __init__(self, shape: Shape, paths: Paths, conditions: list[Condition]) -> None:
        self.verdicts: Catalog[frozenset[Condition]] = Catalog()
        self._hear = partial(shape.vocabulary.hear, paths)
        self._conditions = Conditions(conditions)
        self._memo = Memo(self._learn, Size())
        self._found: list[int] = []
        value = shape.expression(paths)
        if any(text.lower() in ("true", "false") for condition in conditions for text in condition.values):
            # A memo is slow with booleans, and a vocabulary that had heard these words would refuse them.
            value = f"(v if type(v := {value}) is not bool else 'true' if v else 'false')"
            shape.vocabulary.give_up(paths)
        self.steps = lookup_code(shape, self._memo, [value], shape.bind(self._found))

    def _learn(self, key: tuple[object, ...]) -> int:
        self._hear(key[0])
        return self.verdicts.number(self._conditions.held(key[0]))

    def drain(self) -> Ints:
        """The verdicts that `steps` have given since the last call."""
        found = array_of("q", self._found)
        self._found.clear()
        if self._memo.size.bytes > CONDITION_MEMO_BYTES:
            self._memo.clear()
            self._memo.size = Size()
        return found


class Router:
    """Puts the events of one shape on the routes that their conditions lead to."""

    def __init__(
        self, shape: Shape, taps: Sequence[Tap], clusters: Catalog[str], kinds: Sequence[Paths], size: Size
    ) -> None:
        self.shape = shape
        self.routes: dict[tuple[Tap, ...], Route] = {}
        self._taps, self._size = taps, size
        self._new_route = partial(Route, shape, clusters=clusters, kinds=kinds, size=size)
        by_field: dict[Paths, list[Condition]] = {}
        for condition in dict.fromkeys(condition for tap in taps for condition in tap.conditions):
            by_field.setdefault(condition.field.paths, []).append(condition)
        self._judges = [_Judge(shape, *item) for item in by_field.items()]
        steps = [step for judge in self._judges for step in judge.steps]
        self._judge_all = shape.loop(steps) if steps else None
        # By verdicts: the route, and for each of its taps a byte that says whether it matches.
        self._chosen: dict[tuple[int, ...], tuple[Route, bytes]] = {}

    def take(self, events: list[Any], rows: Ints) -> None:
        if self._judge_all is None:
            self._send((), events, rows)
            return
        self._judge_all(events)
        columns = [judge.drain() for judge in self._judges]
        # One number for each combination of verdicts, made small again before it could overflow.
        keys, most = np.zeros(len(events), np.int64), 1
        for column, judge in zip(columns, self._judges, strict=True):
            keys, most = keys * len(judge.verdicts.items) + column, most * len(judge.verdicts.items)
            if most > 1 << 16:
                keys, most = np.unique(keys, return_inverse=True)[1], len(events)
        for _, group, indexes in grouped(keys, events, np.arange(len(events))):
            self._send(tuple([int(column[indexes[0]]) for column in columns]), group, rows[indexes])

    def _send(self, verdicts: tuple[int, ...], events: list[Any], rows: Ints) -> None:
        if verdicts not in self._chosen:
            self._chosen[verdicts] = self._choose(verdicts)
        route, matching = self._chosen[verdicts]
        route.take(events, rows, matching)

    def _choose(self, verdicts: tuple[int, ...]) -> tuple[Route, bytes]:
        held = set().union(*(j.verdicts.items[n] for j, n in zip(self._judges, verdicts, strict=True)))
        taps = tuple(
            tap
            for tap in self._taps
            if held.issuperset(tap.match) and not any(map(held.issuperset, tap.feed.unless))
        )
        matching = set(taps)
        if taps not in self.routes and len(self.routes) >= len(self._taps) + SPARE_ROUTES:
            files = {id(tap.file) for tap in taps}
            taps = tuple(tap for tap in self._taps if id(tap.file) in files)
        if taps not in self.routes:
            self.routes[taps] = self._new_route(taps)
        self._size.bytes += ENTRY_BYTES + 8 * len(verdicts) + len(taps)
        return self.routes[taps], bytes(tap in matching for tap in taps)

    def close(self) -> None:
        for signatures in (signatures for route in self.routes.values() for signatures in route.signatures):
            signatures.memo.clear()
            signatures.learners.clear()
        vars(self).clear()
