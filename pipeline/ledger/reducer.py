"""Reduces the events of the partitions that one replica owns to entries. It changes no total."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from pipeline.events.arrays import Hashes, Ints, Mask
from pipeline.events.ids import IdWindow
from pipeline.events.intake import MAX_KINDS, Intake
from pipeline.events.reads import Accepted
from pipeline.events.records import Partition, Records, Rejection
from pipeline.events.taps import Tap
from pipeline.ledger.records import Entry, Ids, Position, Span
from pipeline.ledger.totals import Totals, most_recent
from pipeline.stages.registry import reduction_for

# Enough events that the cost of an array operation is its items', and few enough to stay in the cache.
SETTLE_EVENTS = 65_536
SETTLE_BYTES = 16 << 20
ENTRY_EVENTS = 800_000
REMEMBERED_BYTES = 192 << 20
REJECTED_BYTES = 16 << 20


class Reducer:
    """Starts where `totals` stand. If an entry of its own is passed over, replace it with a new one."""

    def __init__(self, totals: Totals, partitions: Iterable[Partition]) -> None:
        state = totals.state
        self._rules, self._digest = state.rules, state.digest
        self._starts = {partition: state.positions[partition] for partition in partitions}
        self.positions: dict[Partition, Position] = dict(self._starts)
        self._windows = {partition: IdWindow(state.rules.limits.id_window) for partition in self._starts}
        for partition, window in self._windows.items():
            if known := state.ids.get(partition):
                window.repeats(*map(np.concatenate, zip(*(ids.arrays() for ids in known), strict=True)))
        self._build()
        self._begin_entry()

    def _build(self) -> None:
        rules = self._rules
        self._reductions = {metric.name: reduction_for(metric) for metric in rules.metrics}
        taps = [
            Tap(file, metric, feed, self._reductions[metric.name].catalog, rules.limits.label_bytes)
            for file in rules.files
            for metric in file.metrics
            for feed in metric.feeds
        ]
        self._intake = Intake(taps, rules.limits)

    def _begin_entry(self) -> None:
        self.events = self._rejected_bytes = 0
        self._rejected: list[tuple[Rejection, bytes]] = []
        self._ids: dict[Partition, list[tuple[Hashes, Ints]]] = {}
        self._outcomes: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._unmatched: Counter[str] = Counter()
        self._newest: dict[str, int] = {}

    def follows(self, totals: Totals) -> bool:
        """Whether the next entry would apply. Ask only while none is in flight."""
        return totals.state.digest == self._digest and all(
            totals.continues(*item) for item in self._starts.items()
        )

    @property
    def has_work(self) -> bool:
        return self.positions != self._starts

    @property
    def is_full(self) -> bool:
        """Feed no more until an entry has been taken. This is what bounds memory while Kafka is away."""
        return (
            self.events >= ENTRY_EVENTS
            or self._rejected_bytes >= REJECTED_BYTES
            or self._intake.remembered_bytes >= REMEMBERED_BYTES
        )

    def feed(self, records: Records, now: float) -> int:
        """Takes the records that follow their partition's position. Returns how many events they held."""
        position = self.positions[records.partition]
        events = self._intake.feed(records, position.events) if records.values else 0
        self.positions[records.partition] = replace(
            position, offset=records.end, events=position.events + events
        )
        self.events += events
        if self._intake.waiting >= SETTLE_EVENTS or self._intake.waiting_bytes >= SETTLE_BYTES:
            self._settle(now)
        return events

    def _settle(self, now: float) -> None:
        settled = self._intake.settle(self._repeats)
        by_metric: dict[str, list[Accepted]] = {}
        for accepted in settled.accepted:
            by_metric.setdefault(accepted.tap.metric.name, []).append(accepted)
        for name, batch in by_metric.items():
            self._reductions[name].add(batch, now)
        self._outcomes.update(settled.outcomes)
        self._failures.update(settled.failures)
        self._unmatched.update(settled.unmatched)
        self._rejected += settled.rejections
        self._rejected_bytes += sum(len(value) + 300 for _, value in settled.rejections)
        for cluster, timestamp in settled.newest.items():
            self._newest[cluster] = max(timestamp, self._newest.get(cluster, timestamp))

    def _repeats(self, partition: Partition, hashes: Hashes, places: Ints) -> Mask:
        self._ids.setdefault(partition, []).append((hashes, places))
        return self._windows[partition].repeats(hashes, places)

    def take_entry(self, now: float) -> tuple[Entry, list[tuple[Rejection, bytes]]]:
        """All the work since the last entry, and each event that failed in it with its bytes."""
        self._settle(now)
        rejected = self._rejected
        entry = Entry(
            self._digest,
            [
                self._span(partition)
                for partition, end in self.positions.items()
                if end != self._starts[partition]
            ],
            {name: change for name, reduction in self._reductions.items() if (change := reduction.drain())},
            dict(self._outcomes),
            dict(self._failures),
            dict(self._unmatched.most_common(MAX_KINDS)),
            self._newest,
            most_recent([rejection for rejection, _ in rejected]),
        )
        self._starts = dict(self.positions)
        if self._intake.remembered_bytes >= REMEMBERED_BYTES:
            self._build()
        self._begin_entry()
        return entry, rejected

    def _span(self, partition: Partition) -> Span:
        span = Span(partition, self._starts[partition], self.positions[partition])
        if partition in self._ids:
            hashes, places = map(np.concatenate, zip(*self._ids[partition], strict=True))
            live = places >= span.end.events - self._rules.limits.id_window
            if live.any():
                span.ids = Ids.of(hashes[live], places[live])
        return span
