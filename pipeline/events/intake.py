"""Gives every event its one outcome, and hands the counted ones on as arrays."""

import weakref
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np

from pipeline.events.arrays import Hashes, Ints, Mask, array_of
from pipeline.events.cloudevents import structured
from pipeline.events.decoder import Decoder
from pipeline.events.documents import split
from pipeline.events.joined import Joined
from pipeline.events.reads import Accepted, FileRead, RouteReader
from pipeline.events.records import Outcome, Partition, Records, Rejection
from pipeline.events.routes import Route
from pipeline.events.taps import Tap
from pipeline.events.unmatched import kind_of
from pipeline.events.values import hash_of, mixed
from pipeline.rules.model import Limits

MAX_KINDS = 100
# Which of a partition's ids, at these places, are repeats.
Repeats = Callable[[Partition, Hashes, Ints], Mask]


@dataclass
class Settled:
    accepted: list[Accepted] = field(default_factory=list)
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    # Each with the event's bytes, in log order.
    rejections: list[tuple[Rejection, bytes]] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)
    unmatched: Counter[str] = field(default_factory=Counter)
    # By cluster, the newest record timestamp of a counted event, in milliseconds.
    newest: dict[str, int] = field(default_factory=dict)


class _Fed:
    """Records whose events wait in the decoder, from `row` on. `place` is in the partition."""

    def __init__(self, records: Records, text: Joined, parts: dict[int, int], row: int, place: int) -> None:
        self.partition, self.row, self.place = records.partition, row, place
        self._offsets, self._envelopes, self._text, self._parts = (
            records.offsets,
            records.envelopes,
            text,
            parts,
        )
        self._split: dict[int, list[bytes]] = {}
        self._sizes = np.ones(len(records.offsets), np.int64)
        self.timestamps: Ints = np.asarray(records.timestamps, np.int64)
        if parts:
            self._sizes[list(parts)] = list(parts.values())
            self.timestamps = np.repeat(self.timestamps, self._sizes)

    @cached_property
    def _starts(self) -> list[int]:
        return list((np.cumsum(self._sizes) - self._sizes).tolist())

    def rejection(self, row: int, reason: str, counted: bool) -> tuple[Rejection, bytes]:
        event = row - self.row
        index = bisect_right(self._starts, event) - 1 if self._parts else event
        part = event - self._starts[index] if self._parts else 0
        if index in self._parts and index not in self._split:
            self._split[index] = list(split(self._text[index]).values)
        value = self._split[index][part] if index in self._parts else self._text[index]
        if envelope := self._envelopes.get(index):
            value = structured(envelope, value)
        origin = (self.partition, self._offsets[index], part)
        return Rejection(*origin, reason, int(self.timestamps[event]), counted), value


class Intake:
    """`feed` decodes while the bytes are warm in the cache; `settle` then works on many feeds at once."""

    def __init__(self, taps: Sequence[Tap], limits: Limits) -> None:
        self._decoder = Decoder(taps, limits)
        weakref.finalize(self, self._decoder.close)
        self.waiting_bytes = 0
        self._fed: list[_Fed] = []
        self._cluster_hashes: list[int] = []

    @property
    def waiting(self) -> int:
        return self._decoder.waiting

    @property
    def remembered_bytes(self) -> int:
        return self._decoder.remembered.bytes

    def feed(self, records: Records, place: int) -> int:
        """`place` is how many events the partition had before these. Returns how many they hold."""
        row = self.waiting
        text = Joined.of(records.values)
        self._fed.append(_Fed(records, text, self._decoder.feed(records, text), row, place))
        self.waiting_bytes += len(text.text)
        return self.waiting - row

    def settle(self, repeats: Repeats) -> Settled:
        decoder, settled = self._decoder, Settled()
        if self.waiting:
            timestamps = np.concatenate([fed.timestamps for fed in self._fed])
            reads: list[tuple[Ints, list[FileRead]]] = []
            for route in filter(len, decoder.routes):
                if route.lookups:
                    reads.append((rows := route.rows, RouteReader(route, rows, timestamps).files()))
                else:
                    _count_unmatched(route, settled)
            failed = [(row, reason, False) for row, reason in decoder.unread.items()]
            settled.outcomes["rejected"] += len(failed)
            repeated = self._repeated(reads, repeats)
            newest = np.full(len(decoder.clusters.items), -1)
            for rows, files in reads:
                failed += _decide(rows, files, repeated, settled)
                for file in files:
                    np.maximum.at(newest, file.clusters[file.ok], timestamps[rows[file.ok]])
            settled.newest = {decoder.clusters.items[i]: int(newest[i]) for i in np.flatnonzero(newest >= 0)}
            starts = [fed.row for fed in self._fed]
            settled.rejections = [
                self._fed[bisect_right(starts, f[0]) - 1].rejection(*f) for f in sorted(failed)
            ]
        decoder.clear()
        self._fed.clear()
        self.waiting_bytes = 0
        return settled

    def _repeated(self, reads: list[tuple[Ints, list[FileRead]]], repeats: Repeats) -> dict[int, Mask]:
        """By the fields that a file takes ids from: for every waiting event, whether it is a repeat."""
        known = self._cluster_hashes
        known += map(hash_of, self._decoder.clusters.items[len(known) :])
        found: dict[int, tuple[Hashes, Mask]] = {}
        clusters = None
        for rows, file in ((rows, file) for rows, files in reads for file in files):
            if file.ids and (present := file.ids[1] & file.ok).any():
                clusters = np.array(known, np.uint64) if clusters is None else clusters
                scope = _id_scope(file)
                if scope not in found:
                    found[scope] = np.zeros(self.waiting, np.uint64), np.zeros(self.waiting, np.bool_)
                hashes, has_id = found[scope]
                hashes[rows[present]] = mixed(
                    file.ids[0][present], clusters[file.clusters[present]] ^ np.uint64(scope)
                )
                has_id[rows[present]] = True
        if not found:
            return {}
        sizes = np.diff([*(fed.row for fed in self._fed), self.waiting])
        places = np.arange(self.waiting) + np.repeat([fed.place - fed.row for fed in self._fed], sizes)
        all_hashes, all_present = (np.stack(arrays) for arrays in zip(*found.values(), strict=True))
        repeated = np.zeros_like(all_present)
        for partition in {fed.partition for fed in self._fed}:
            own = np.repeat([fed.partition == partition for fed in self._fed], sizes)
            if len((at := np.nonzero(all_present & own))[0]):
                repeated[at] = repeats(partition, all_hashes[at], places[at[1]])
        return dict(zip(found, repeated, strict=True))


def _id_scope(read: FileRead) -> int:
    file = read.file
    return hash_of(repr([field and field.paths for field in (file.id, file.source, file.cluster)]))


def _decide(
    rows: Ints, files: list[FileRead], repeated: dict[int, Mask], settled: Settled
) -> list[tuple[int, str, bool]]:
    """Adds one route's outcomes to `settled`, and narrows each file's `ok` to what it counts."""
    counted, duplicate = np.zeros((2, len(rows)), np.bool_)
    pack = next((file for file in files if file.file.is_pack), None)
    for file in files:
        # A pack's event keeps the meaning of its id in a file that gives ids no meaning of its own.
        judge = file if file.file.id or pack is None else pack
        if repeated and (repeat := repeated.get(_id_scope(judge))) is not None:
            duplicate |= file.ok & repeat[rows]
            file.ok = file.ok & ~repeat[rows]
        counted |= file.ok
        for accepted, used in file.taken:
            if len((accepted := accepted.where(file.ok & used)).rows):
                settled.accepted.append(accepted)
    counts = int(np.count_nonzero(counted)), int(np.count_nonzero(counted | duplicate))
    settled.outcomes.update(
        counted=counts[0], duplicate=counts[1] - counts[0], rejected=len(rows) - counts[1]
    )

    reasons: dict[int, str] = {}
    by_metric: dict[str, set[int]] = {}
    for fault in chain.from_iterable(file.faults for file in files):
        indexes = np.flatnonzero(fault.events & (counted | ~duplicate)).tolist()
        by_metric.setdefault(fault.metric, set()).update(indexes)
        reasons = dict.fromkeys(indexes, f"{fault.reason} (for {fault.metric})") | reasons
    settled.failures.update({metric: len(indexes) for metric, indexes in by_metric.items() if indexes})
    return [(int(rows[index]), reason, bool(counted[index])) for index, reason in reasons.items()]


def _count_unmatched(route: Route, settled: Settled) -> None:
    settled.outcomes["unmatched"] += len(route)
    counts = np.bincount(array_of("q", route.signatures[0].waiting))
    seen = np.flatnonzero(counts)
    for signature in seen[np.argsort(-counts[seen], kind="stable")[:MAX_KINDS]].tolist():
        settled.unmatched[kind_of(route.kinds[signature])] += int(counts[signature])
