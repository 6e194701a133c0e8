"""The stage of a gauge that is set: it holds each series' newest reading."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from msgspec import Struct

from pipeline.events.arrays import Floats
from pipeline.events.memo import Catalog
from pipeline.events.reads import Accepted
from pipeline.events.series import labels_of, series_of
from pipeline.events.taps import Gauged
from pipeline.rules.model import CLUSTER, Metric
from pipeline.stages.changes import Clock, Reading, Readings
from pipeline.stages.memory import Memory, evict

# A stamp further ahead of the clock than this is not believed.
FUTURE_SECONDS = 60.0
REMOVAL_SECONDS = 7 * 86400.0

Scope = tuple[str, ...]


class ReadingReduction:
    """Keeps of each run of like readings only those that can change the outcome."""

    def __init__(self, metric: Metric) -> None:
        self.catalog: Catalog[Gauged] = Catalog()
        self._readings: list[Reading] = []
        # Since the last removal: the survivor of each kind of reading, and each group's first place.
        self._latest: dict[tuple[int, bool], Reading] = {}
        self._firsts: dict[str, int] = {}
        self._events = 0

    def add(self, batch: list[Accepted], now: float) -> None:
        # Log order. Where one event feeds a gauge twice, the feeds keep their order, with removals last.
        in_log = np.argsort(np.concatenate([accepted.rows for accepted in batch]), kind="stable")
        series, values, times = (
            np.concatenate([getattr(a, n) for a in batch])[in_log] for n in ("series", "values", "times")
        )
        origin = np.repeat(np.arange(len(batch)), [len(accepted.rows) for accepted in batch])[in_log]
        removes = np.array([accepted.tap.feed.role == "remove" for accepted in batch])[origin]
        ahead = times > now + FUTURE_SECONDS
        times[ahead] = 0
        # Readings are alike if they name the same series, with no removal between them. A removal is alone.
        stretch = 2 * np.cumsum(removes) - removes
        alike = (stretch * len(self.catalog.items) + series) * 2 + ahead
        order = np.lexsort((times, alike))
        lasts = np.flatnonzero(np.diff(alike[order], append=-1))
        events = np.diff(lasts, prepend=-1)
        firsts = np.minimum.reduceat(order, lasts + 1 - events) + self._events
        self._events += len(order)
        by_place = np.argsort(order[lasts])
        kept = order[lasts][by_place]
        columns = [column[kept] for column in (series, times, ahead, values, origin)]
        for number, time, is_ahead, value, source, count, first in zip(
            *(column.tolist() for column in (*columns, events[by_place], firsts[by_place])), strict=True
        ):
            accepted, (group, members) = batch[source], self.catalog.items[number]
            reading = Reading(group, None if is_ahead else time, None, count)
            if accepted.tap.feed.role == "remove":
                reading.scope = tuple(sorted({CLUSTER, *(label.name for label in accepted.tap.feed.labels)}))
                self._flush(reading)
            else:
                amounts = accepted.maps(int(value)) if accepted.maps else [value]
                reading.values = dict(zip(members, amounts, strict=True))
                self._firsts[group] = min(first, self._firsts.get(group, first))
                self._offer((number, is_ahead), reading)

    def _offer(self, kind: tuple[int, bool], reading: Reading) -> None:
        held = self._latest.get(kind)
        if held and (held.time or 0) > (reading.time or 0):
            held.events += reading.events
        else:
            reading.events += self._latest.pop(kind).events if held else 0
            self._latest[kind] = reading

    def _flush(self, *removals: Reading) -> None:
        """The group that came first gets the room under a limit, and a name that two could have."""
        self._readings += sorted(self._latest.values(), key=lambda reading: self._firsts[reading.group])
        self._readings += removals
        self._latest, self._firsts = {}, {}

    def drain(self) -> Readings | None:
        self._flush()
        readings, self._readings = self._readings, []
        return Readings(readings) if readings else None


class Group(Struct, array_like=True, gc=False):
    """The series that one reading sets together."""

    time: float
    touched: float
    series: list[str]


class Removal(Struct, array_like=True, gc=False):
    time: float
    age: float


class SavedReadings(Struct, tag="readings"):
    values: dict[str, float]
    groups: dict[str, Group]
    removals: dict[Scope, dict[str, Removal]]


class ReadingStage:
    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self._values: dict[str, float] = {}
        self._groups: dict[str, Group] = {}
        # Both by the label names that a removal gives, and then by their values.
        self._removals: dict[Scope, dict[str, Removal]] = {}
        self._covered: dict[Scope, dict[str, set[str]]] = {}

    def __len__(self) -> int:
        return len(self._values)

    def view(self) -> tuple[list[str], Floats]:
        return list(self._values), np.fromiter(self._values.values(), np.float64, len(self)).reshape(-1, 1)

    def fold(self, change: Readings, _memory: Memory, clock: Clock) -> int:
        """Returns how many events were past the series limit."""
        left_out = 0
        newest: dict[str, Iterable[str]] = {}
        for reading in change.readings:
            if reading.values is None:
                self._remove(reading, clock)
            elif not self._set(reading.group, reading.time, reading.values, clock, newest):
                left_out += reading.events
        return left_out

    def _set(
        self,
        name: str,
        time: float | None,
        values: dict[str, float],
        clock: Clock,
        newest: dict[str, Iterable[str]],
    ) -> bool:
        """False if some of it found no room. `newest` spares going through a large group for each reading."""
        group = self._groups.get(name)
        if group is None or (time is not None and time < group.time):
            removed = self._removed_at(name)
            if time is not None and time < removed:
                return True
            if group is None:
                if max(len(self._values), len(self._groups)) >= self.metric.max_series:
                    return False
                group = self._groups[name] = Group(removed, clock.age, [])
                for scope, covered in self._covered.items():
                    covered.setdefault(_within(scope, name), set()).add(name)
        room = True
        # Even a reading that comes too late shows that its series exist. They are not in the newest, so 0.
        for series in values:
            if series not in self._values and (room := len(self._values) < self.metric.max_series):
                self._values[series] = 0.0
                group.series.append(series)
        if time is None or time >= group.time:
            group.time, group.touched = group.time if time is None else time, clock.age
            for series, value in (dict.fromkeys(newest.get(name, group.series), 0.0) | values).items():
                if series in self._values:
                    self._values[series] = value
            newest[name] = values
        return room

    def _removed_at(self, group: str) -> float:
        found = (removals.get(_within(scope, group)) for scope, removals in self._removals.items())
        return max((removal.time for removal in found if removal), default=-math.inf)

    def _remove(self, removal: Reading, clock: Clock) -> None:
        scope = removal.scope
        if scope not in self._covered:
            covered = self._covered[scope] = {}
            for name in self._groups:
                covered.setdefault(_within(scope, name), set()).add(name)
        times = {name: self._groups[name].time for name in self._covered[scope].get(removal.group, ())}
        time = max(times.values(), default=-math.inf) if removal.time is None else removal.time
        self._delete([name for name, newest in times.items() if newest <= time])
        removals = self._removals.setdefault(scope, {})
        earlier = removals.pop(removal.group, None)
        removals[removal.group] = Removal(max(time, earlier.time) if earlier else time, clock.age)
        if len(removals) > self.metric.max_series * 1.1:
            evict(removals, self.metric.max_series)

    def _delete(self, names: list[str]) -> None:
        for name in names:
            for series in self._groups.pop(name).series:
                del self._values[series]
            for scope, covered in self._covered.items():
                covered[within := _within(scope, name)].remove(name)
                if not covered[within]:
                    del covered[within]

    def expire(self, clock: Clock) -> None:
        if after := self.metric.expire_after:
            self._delete([name for name, group in self._groups.items() if group.touched <= clock.age - after])
        for removals in self._removals.values():
            evict(removals, len(removals), lambda removal: removal.age <= clock.age - REMOVAL_SECONDS)

    def drop(self, matches: Callable[[str], bool]) -> None:
        self._delete(list(filter(matches, self._groups)))
        self._values = {series: value for series, value in self._values.items() if not matches(series)}
        for group in self._groups.values():
            group.series = [series for series in group.series if series in self._values]

    def save(self) -> SavedReadings:
        return SavedReadings(self._values, self._groups, self._removals)

    def restore(self, saved: SavedReadings) -> None:
        self._values, self._groups, self._removals = saved.values, saved.groups, saved.removals


def _within(scope: Scope, series: str) -> str:
    return series_of({name: value for name, value in labels_of(series).items() if name in scope})
