"""Checks a route's columns, an array at a time, for each rule file whose rules match."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from pipeline.events import values as read
from pipeline.events.arrays import Floats, Hashes, Ints, Mask, array_of
from pipeline.events.routes import Lookup, Route, Signatures
from pipeline.events.shapes import Paths
from pipeline.events.taps import Tap
from pipeline.rules.model import Field, RuleFile
from pipeline.rules.paths import spell_field

T = TypeVar("T")
NOT_A_TIME = "is not a time: write RFC 3339 with an offset, or Unix seconds or milliseconds"
NOT_A_NAME = "is not text or a number"


@dataclass
class Accepted:
    """Events that one tap read. Every array has an item per event, and `rows` gives their order."""

    lookup: Lookup
    rows: Ints
    signatures: Ints
    series: Ints
    # For a map, the number of the event's map in `maps`.
    values: Floats
    maps: Callable[[int], list[float]] | None = None
    keys: Hashes | None = None
    keyed: Mask | None = None
    times: Floats | None = None
    watching_since: Floats | None = None

    @property
    def tap(self) -> Tap:
        return self.lookup.tap

    def where(self, mask: Mask) -> "Accepted":
        if mask.all():
            return self
        arrays: dict[str, Any] = {k: v[mask] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)


@dataclass
class Fault:
    events: Mask
    reason: str
    metric: str


@dataclass
class FileRead:
    """What one rule file makes of a route's events, before duplicates are known."""

    file: RuleFile
    clusters: Ints
    ok: Mask
    taken: list[tuple[Accepted, Mask]] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    ids: tuple[Hashes, Mask] | None = None


class RouteReader:
    """Reads the events that wait on a route. `timestamps` are their records', in milliseconds."""

    def __init__(self, route: Route, rows: Ints, timestamps: Ints) -> None:
        self._route = route
        self._rows = rows
        self._timestamps = timestamps
        self._count = len(rows)
        self._signatures: dict[Signatures, Ints] = {
            signatures: array_of("q", signatures.waiting) for signatures in route.signatures
        }
        self._converted: dict[tuple[object, Paths], Any] = {}
        self._faults: list[Fault] = []
        self._matches = route.matches()
        # Metrics, each with the events that it matches. A fault is put down to the first that has the event.
        self._blamed: list[tuple[str, Mask]] = []
        self._all: Mask = np.ones(self._count, np.bool_)

    def files(self) -> list[FileRead]:
        by_file: dict[int, list[Lookup]] = {}
        for lookup in self._route.lookups:
            by_file.setdefault(id(lookup.tap.file), []).append(lookup)
        return [self._file(lookups) for lookups in by_file.values()]

    def _file(self, lookups: Sequence[Lookup]) -> FileRead:
        # All of a file's taps give an event one cluster, except that one which refuses it gives 0.
        asked = lookups if self._matches else lookups[:1]
        clusters = reduce(np.maximum, (each.clusters(self._signatures[each.signatures]) for each in asked))
        result = FileRead(lookups[0].tap.file, clusters, self._all)
        self._faults = result.faults
        only_counters = self._all
        blamed = []
        for lookup in sorted(lookups, key=lambda lookup: lookup.tap.metric.type == "counter"):
            matched = self._matches.get(lookup.tap, self._all)
            self._blamed = [(lookup.tap.metric.name, matched)]
            blamed += self._blamed
            accepted, used = self._tap(lookup, only_counters)
            used = used & matched
            result.taken.append((accepted, used))
            if lookup.tap.metric.type != "counter":
                only_counters = only_counters & ~used
        self._blamed = blamed[::-1]
        if ids := self._names(result.file.id, self._all):
            sources = self._names(result.file.source, ids[1])
            source = sources[0] if sources else np.full(self._count, read.NO_NAME)
            result.ids = read.mixed(ids[0], source), ids[1]
        for fault in result.faults:
            result.ok = result.ok & ~fault.events
        return result

    def _tap(self, lookup: Lookup, only_counters: Mask) -> tuple[Accepted, Mask]:
        tap, feed = lookup.tap, lookup.tap.feed
        signatures = self._signatures[lookup.signatures]
        series = lookup.series(signatures)
        if series.min() < 0:
            for number in np.unique(series[series < 0]).tolist():
                self._blame(series == number, lookup.reasons.items[~number])
        accepted = Accepted(lookup, self._rows, signatures, series, np.ones(self._count))
        used = self._all
        applies = only_counters if feed.counts else self._all
        if feed.value and feed.each:
            accepted.values, accepted.maps = np.arange(float(self._count)), self._maps(feed.value, feed.scale)
        elif feed.value and applies.any():
            numbers, used = self._values(tap, feed.value, applies)
            accepted.values = _scaled(numbers, feed.scale)
        elif feed.scale != 1:
            accepted.values = _scaled(accepted.values, feed.scale)
        if keys := self._names(feed.key, applies):
            accepted.keys, accepted.keyed = keys[0], keys[1] & applies
        if tap.timed:
            accepted.times = self._times(tap.file.time, self._all)
            if feed.key:
                used = self._all & False if accepted.keyed is None else accepted.keyed
        elif accepted.keyed is not None:
            accepted.watching_since = self._moments(tap.file.watching_since, accepted.keyed)
            if accepted.watching_since is not None:
                listed = accepted.keyed & ~np.isnan(accepted.watching_since)
                accepted.times = self._times(tap.file.time, listed)
        return accepted, used

    def _values(self, tap: Tap, value: Field, applies: Mask) -> tuple[Floats, Mask]:
        """The numbers, and the events that have one."""
        numbers = self._column(value, read.numbers)
        if numbers is None:
            return np.full(self._count, float(value.default or 0)), self._all & bool(value.default)
        if applies is not self._all:
            numbers = np.where(applies, numbers, 1.0)
        used = self._all
        if (absent := np.isnan(numbers)).any():
            numbers = np.where(absent, float(value.default or 0), numbers)
            if value.default is None:
                self._fault(absent, value, "is missing")
            elif not value.default:
                used = ~absent
        self._fault(np.abs(numbers) > read.LARGEST, value, "is not a number within ±2^63")
        if tap.metric.type == "counter" or (tap.metric.buckets and tap.metric.buckets[0] >= 0):
            self._fault(numbers < 0, value, "is negative")
        if tap.feed.counts:
            self._fault(numbers != np.floor(numbers), value, "is not a whole number")
        return np.clip(numbers, -read.LARGEST, read.LARGEST), used

    def _maps(self, value: Field, scale: float) -> Callable[[int], list[float]]:
        # One that is no map was refused along with the labels.
        column = self._column(value, _objects)
        maps = [
            item if type(item) is dict else {}
            for item in ([None] * self._count if column is None else column.tolist())
        ]
        sizes = array_of("q", list(map(len, maps)))
        ends = np.cumsum(sizes)
        numbers = read.numbers(list(chain.from_iterable(map(dict.values, maps))))
        unreadable = ~(np.abs(numbers) <= read.LARGEST)
        bad = np.zeros(self._count, np.bool_)
        bad[np.searchsorted(ends, np.flatnonzero(unreadable), "right")] = True
        self._fault(bad, value, "holds something that is not a number within ±2^63")
        scaled: list[float] = _scaled(np.where(unreadable, 0, numbers), scale).tolist()
        bounds = [0, *ends.tolist()]
        return lambda index: scaled[bounds[index] : bounds[index + 1]]

    def _times(self, time: Field | None, applies: Mask) -> Floats:
        recorded = self._timestamps[self._rows] / 1000
        stated = self._moments(time, applies)
        return recorded if stated is None else np.where(np.isnan(stated), recorded, stated)

    def _moments(self, time: Field | None, applies: Mask) -> Floats | None:
        if time is None or (moments := self._column(time, read.moments)) is None:
            return None
        self._fault(applies & (np.abs(moments) > 1e11), time, NOT_A_TIME)
        return moments

    def _names(self, name: Field | None, applies: Mask) -> tuple[Hashes, Mask] | None:
        if name is None or (found := self._column(name, read.name_hashes)) is None:
            return None
        hashes, present, bad = found
        self._fault(applies & bad, name, NOT_A_NAME)
        if name.default is None:
            self._fault(applies & ~present & ~bad, name, "is missing")
        elif name.default:
            return np.where(present, hashes, np.uint64(read.hash_of(name.default))), self._all
        return hashes, present

    def _column(self, of: Field, convert: Callable[[list[Any]], T]) -> T | None:
        """What `convert` makes of the field in every event, or None where no event has it."""
        if (convert, of.paths) not in self._converted:
            values, indexes = self._route.column(of.paths)
            result: Any = convert(values) if values else None
            if values and indexes is not None:
                result = _spread(result, convert([None]), indexes, self._count)
            self._converted[convert, of.paths] = result
        converted: T | None = self._converted[convert, of.paths]
        return converted

    def _fault(self, events: Mask, of: Field, what: str) -> None:
        if events.any():
            self._blame(events, f"{spell_field(of)} {what}")

    def _blame(self, events: Mask, reason: str) -> None:
        for metric, matched in self._blamed:
            if (own := events & matched).any():
                self._faults.append(Fault(own, reason, metric))
                events = events & ~matched


def _spread(present: Any, absent: Any, indexes: Ints, count: int) -> Any:
    if isinstance(present, tuple):
        return tuple(_spread(*pair, indexes, count) for pair in zip(present, absent, strict=True))
    everywhere = np.repeat(absent, count)
    everywhere[indexes] = present
    return everywhere


def _objects(column: list[Any]) -> Any:
    return np.fromiter(column, object, len(column))


def _scaled(numbers: Floats, scale: float) -> Floats:
    # 700 * 0.001 is just over 0.7, which is the wrong bucket. 700 / 1000 is not.
    return numbers / (1 / scale) if (1 / scale).is_integer() else numbers * scale
