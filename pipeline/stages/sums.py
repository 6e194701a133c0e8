"""The stage of a counter, a histogram or a gauge that moves up and down: metrics that add values up."""

import math
from collections.abc import Callable, Iterable
from itertools import compress, repeat

import numpy as np
from msgspec import Struct

from pipeline.events.arrays import Floats, Ints, Mask
from pipeline.events.memo import Catalog
from pipeline.events.reads import Accepted
from pipeline.events.series import labels_of, series_of
from pipeline.events.values import hash_of, mixed
from pipeline.rules.model import CLUSTER, OVERFLOW, Metric
from pipeline.stages.changes import FLOAT, HASH, INDEX, Change, Clock, Keyed, Sums, packed, unpacked
from pipeline.stages.memory import End, Memory

LEFT_OUT = -1


class SumReduction:
    """Gathers accepted events, and reduces them to one change."""

    def __init__(self, metric: Metric) -> None:
        self.catalog: Catalog[str] = Catalog()
        self._metric = metric
        self._series: list[Ints] = []
        self._values: list[Floats] = []
        # Series in the order in which events first named them, which is who gets in under a limit.
        self._arrivals: list[Ints] = []
        self._keyed: list[tuple[np.ndarray, ...]] = []

    def add(self, batch: list[Accepted], _now: float) -> None:
        named, firsts = map(
            np.concatenate, zip(*(a.lookup.arrivals(a.signatures, a.rows) for a in batch), strict=True)
        )
        # A stable argsort, in a tenth of the time.
        self._arrivals.append(named[np.sort(firsts << 32 | np.arange(len(firsts))) & 0xFFFFFFFF])
        keyed = []
        for accepted in batch:
            if accepted.keyed is not None and accepted.keyed.any():
                keyed.append(self._keyed_columns(accepted.where(accepted.keyed)))
                accepted = accepted.where(~accepted.keyed)
            self._series.append(accepted.series)
            self._values.append(accepted.values)
        if keyed:
            rows, *columns = map(np.concatenate, zip(*keyed, strict=True))
            order = np.argsort(rows, kind="stable")
            self._keyed.append(tuple(column[order] for column in columns))

    def _keyed_columns(self, accepted: Accepted) -> tuple[np.ndarray, ...]:
        """A running total is per series and key. A wait is per key, and its start has the value 0."""
        assert accepted.keys is not None
        role, name = accepted.tap.feed.role, self._metric.name
        distinct, which = np.unique(accepted.series, return_inverse=True)
        scopes = [self.catalog.items[number] for number in distinct.tolist()]
        if role != "add":
            scopes = list(map(_cluster_of, scopes))
        salts = np.array([hash_of(f"{name} {scope}") for scope in scopes], np.uint64)
        nothing = np.full(len(which), math.nan)
        return (
            accepted.rows,
            accepted.series,
            mixed(accepted.keys, salts[which]),
            accepted.values * (role != "start"),
            nothing if accepted.times is None else accepted.times,
            nothing if accepted.watching_since is None else accepted.watching_since,
        )

    def drain(self) -> Sums | None:
        if not self._series:
            return None
        series, values = np.concatenate(self._series), np.concatenate(self._values)
        keyed = list(map(np.concatenate, zip(*self._keyed, strict=True)))
        arrivals = np.concatenate(self._arrivals)
        places, rank = np.arange(len(arrivals)), np.full(len(self.catalog.items), len(arrivals))
        np.minimum.at(rank, arrivals, places)
        touched = arrivals[rank[arrivals] == places]
        rank[touched] = np.arange(len(touched))
        names = list(map(self.catalog.items.__getitem__, touched.tolist()))
        rows = rank[series]
        change = Sums(
            names,
            packed(np.bincount(rows, minlength=len(names)), INDEX),
            packed(np.bincount(rows, values, len(names)), FLOAT),
        )
        if bounds := self._metric.buckets:
            cells, counts = np.unique(
                rows * (len(bounds) + 1) + np.searchsorted(bounds, values), return_counts=True
            )
            change.cells, change.counts = packed(cells, INDEX), packed(counts, INDEX)
        if keyed:
            floats = (packed(column, FLOAT) for column in keyed[2:])
            change.keyed = Keyed(packed(rank[keyed[0]], INDEX), packed(keyed[1], HASH), *floats)
        self._series, self._values, self._arrivals, self._keyed = [], [], [], []
        return change


class SavedSums(Struct, tag="sums"):
    series: list[str]
    table: bytes
    overflow: list[str] = []


class SumStage:
    """A row per series: the age when it was last touched, its sum, and a count per bucket."""

    TOUCHED, SUM, BUCKETS = 0, 1, 2

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self._rows: dict[str, int] = {}
        self._width = self.BUCKETS + (len(metric.buckets) + 1 if metric.buckets else 0)
        self._table: Floats = np.zeros((0, self._width))
        # These take no place under the limit. A publisher's own `__overflow__` does.
        self._overflow: set[str] = set()
        self._clusters: set[str] | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def view(self) -> tuple[list[str], Floats]:
        """A copy of the series and their samples. A histogram's are its buckets, its sum and its count."""
        table = self._table[: len(self)]
        sums = table[:, self.SUM : self.BUCKETS]
        if not self.metric.buckets:
            return list(self._rows), sums.copy()
        buckets = np.cumsum(table[:, self.BUCKETS :], axis=1)
        return list(self._rows), np.hstack([buckets, sums, buckets[:, -1:]])

    def fold(self, change: Sums, memory: Memory, clock: Clock) -> int:
        """Returns how many events were past the series limit."""
        if change.keyed and self.metric.buckets:
            return self._fold_waits(change.series, change.keyed, memory, clock)
        events, sums = unpacked(change.events, INDEX), unpacked(change.sums, FLOAT)
        if change.keyed:
            series = unpacked(change.keyed.series, INDEX)
            sums = sums + np.bincount(series, _growths(change.series, change.keyed, memory, clock), len(sums))
            events = events + np.bincount(series, minlength=len(sums))
        rows, over = self._add(change.series, sums, clock)
        if change.cells:
            series, buckets = np.divmod(unpacked(change.cells, INDEX), self._width - self.BUCKETS)
            self._count(rows[series], buckets, unpacked(change.counts, INDEX))
        return int(events[over].sum())

    def _fold_waits(self, names: list[str], keyed: Keyed, memory: Memory, clock: Clock) -> int:
        waits = [
            wait
            for series, key, is_end, time, _ in _keyed_events(keyed)
            if (wait := memory.pair(key, End(time, names[series] if is_end else None, clock.age)))
        ]
        seconds = np.array([wait[1] for wait in waits])
        rows, over = self._add([wait[0] for wait in waits], seconds, clock)
        self._count(rows, np.searchsorted(self.metric.buckets, seconds), np.ones(len(rows)))
        return int(over.sum())

    def _add(self, names: list[str], sums: Floats, clock: Clock) -> tuple[Ints, Mask]:
        """Returns each name's row, and whether it was past the limit."""
        rows = np.fromiter(map(self._rows.get, names, repeat(LEFT_OUT)), np.int64, len(names))
        over = np.zeros(len(names), np.bool_)
        for index in np.flatnonzero(rows == LEFT_OUT).tolist():
            rows[index], over[index] = self._admit(names[index])
        if (missing := len(self) - len(self._table)) > 0:
            self._table = np.vstack([self._table, np.zeros((max(missing, len(self) // 4), self._width))])
        kept = rows != LEFT_OUT
        np.add.at(self._table[:, self.SUM], rows[kept], sums[kept])
        self._table[rows[kept], self.TOUCHED] = clock.age
        return rows, over

    def _count(self, rows: Ints, buckets: Ints, counts: Floats) -> None:
        np.add.at(
            self._table.reshape(-1), rows * self._width + self.BUCKETS + buckets, counts.astype(np.float64)
        )

    def _admit(self, series: str) -> tuple[int, bool]:
        over = series not in self._rows and len(self) - len(self._overflow) >= self.metric.max_series
        if over and self.metric.type == "gauge":
            return LEFT_OUT, True
        name = self._overflow_of(series) if over else series
        if name not in self._rows:
            self._rows[name] = len(self)
            if over and OVERFLOW in name:
                self._overflow.add(name)
            if not over:
                self._clusters = None
        return self._rows[name], name != series

    def _overflow_of(self, series: str) -> str:
        if self._clusters is None:
            self._clusters = set(map(_cluster_of, self._rows))
        labels = labels_of(series)
        kept = {CLUSTER} if labels.get(CLUSTER) in self._clusters else set()
        for label in (label for feed in self.metric.feeds for label in feed.labels):
            known = label.field.listed if label.field.paths else (label.field.default,)
            if labels.get(label.name) in known:
                kept.add(label.name)
        return series_of({name: value if name in kept else OVERFLOW for name, value in labels.items()})

    def expire(self, clock: Clock) -> None:
        if self.metric.expire_after:
            self._keep(self._table[: len(self), self.TOUCHED] > clock.age - self.metric.expire_after)

    def drop(self, matches: Callable[[str], bool]) -> None:
        self._keep(~np.fromiter(map(matches, self._rows), np.bool_, len(self)))

    def _keep(self, kept: Mask) -> None:
        if not kept.all():
            self._load(list(compress(self._rows, kept.tolist())), self._table[: len(self)][kept])

    def _load(self, series: list[str], table: Floats) -> None:
        self._rows, self._table = dict(zip(series, range(len(series)), strict=True)), table
        self._overflow &= self._rows.keys()
        self._clusters = None

    def save(self) -> SavedSums:
        return SavedSums(list(self._rows), packed(self._table[: len(self)], FLOAT), sorted(self._overflow))

    def restore(self, saved: SavedSums) -> None:
        self._overflow = set(saved.overflow)
        self._load(saved.series, unpacked(saved.table, FLOAT).astype(np.float64).reshape(-1, self._width))


def note_watching(changes: Iterable[Change], memory: Memory) -> None:
    """Call it before an entry's changes are folded: what one metric learns of a cluster holds for all."""
    for change in changes:
        if isinstance(change, Sums) and change.keyed:
            since = unpacked(change.keyed.watching_since, FLOAT)
            listed = ~np.isnan(since)
            series = unpacked(change.keyed.series, INDEX)[listed]
            for number, time in dict.fromkeys(zip(series.tolist(), since[listed].tolist(), strict=True)):
                memory.watch(_cluster_of(change.series[number]), time)


def _cluster_of(series: str) -> str:
    return labels_of(series).get(CLUSTER, "")


def _keyed_events(keyed: Keyed) -> "zip[tuple[int, int, float, float, float]]":
    floats = [
        unpacked(column, FLOAT).tolist() for column in (keyed.values, keyed.times, keyed.watching_since)
    ]
    series, keys = unpacked(keyed.series, INDEX).tolist(), unpacked(keyed.keys, HASH).tolist()
    return zip(series, keys, floats[0], floats[1], floats[2], strict=True)


def _growths(names: list[str], keyed: Keyed, memory: Memory, clock: Clock) -> list[float]:
    growths = []
    for series, key, total, time, watching_since in _keyed_events(keyed):
        listed = not math.isnan(watching_since)
        history = listed and memory.is_history(key, _cluster_of(names[series]), time)
        growths.append(memory.growth(key, total, clock.age) * (not history))
    return growths
