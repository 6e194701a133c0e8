"""From records to the columns of routes. Lanes take the usual forms in runs; the rest go one by one."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from pipeline.events import cloudevents
from pipeline.events.arrays import array_of, grouped
from pipeline.events.documents import BOM, UNREADABLE, Crowded, parts_of
from pipeline.events.joined import Joined
from pipeline.events.lanes import MISS, Lanes
from pipeline.events.memo import Catalog, Size
from pipeline.events.records import Envelope, Records
from pipeline.events.router import Router
from pipeline.events.routes import Route
from pipeline.events.screen import screen
from pipeline.events.shapes import SPECVERSION, Shape, members, scalar
from pipeline.events.taps import Tap
from pipeline.events.unmatched import kind_fields
from pipeline.rules.model import Limits

# With fewer values than this to each odd one, it is quicker to take them all one by one.
SPARSE = 32

_code = operator.attrgetter("code")


class Unread:
    """Holds the place of an event that could not be decoded."""

    code = 0


class Decoder:
    """Events are numbered from 0 as they come. Each ends on a route, or with a reason in `unread`."""

    def __init__(self, taps: Sequence[Tap], limits: Limits) -> None:
        self.waiting = 0
        self.unread: dict[int, str] = {}
        self.clusters: Catalog[str] = Catalog()
        self.remembered = Size()
        self._limits = limits
        self._routers: list[Router] = []

        untagged = [tap for tap in taps if not tap.tag_condition]
        self._kinds = kind_fields(tap.match for tap in untagged)
        tagged: dict[str, set[Tap]] = {}
        for tap in taps:
            for tag in tap.tag_condition.values if tap.tag_condition else ():
                tagged.setdefault(tag, set(untagged)).add(tap)
        order = {tap: index for index, tap in enumerate(taps)}
        shapes = {tag: self._shape(tag, sorted(own, key=order.__getitem__)) for tag, own in tagged.items()}
        self._lanes = Lanes(shapes, self._shape(None, untagged))
        # What is no object matches nothing, not even a rule that has no conditions.
        self._no_object = self._shape(None, []).struct()

    def close(self) -> None:
        """Frees what it has remembered now. It is held in cycles, which the collector seldom looks for."""
        for router in self._routers:
            router.close()
        self.clusters = Catalog()

    def _shape(self, tag: str | None, taps: list[Tap]) -> Shape:
        worded = [*(self._kinds if tag is None else []), *(f.paths for tap in taps for f in tap.worded)]
        unworded = [field.paths for tap in taps for field, _ in tap.columns]
        shape = Shape(2 * len(self._routers) + 2, tag, worded, unworded)
        self._routers.append(Router(shape, taps, self.clusters, self._kinds, self.remembered))
        return shape

    @property
    def routes(self) -> Iterator[Route]:
        return (route for router in self._routers for route in router.routes.values())

    def clear(self) -> None:
        for route in self.routes:
            route.clear()
        self.waiting, self.unread = 0, {}

    def feed(self, records: Records, values: Joined) -> dict[int, int]:
        """Returns, by index, how many events there are in each record that had to be split."""
        faults = screen(values, self._limits) | records.faults
        parts: dict[int, int] = {}

        def miss(index: int, value: bytes) -> None:
            envelope = records.envelopes.get(index)
            if envelope is None and index not in records.faults:
                if index not in faults and self._lanes.try_others(value):
                    return
                if index not in faults and (taken := self._lanes.take_several(value)):
                    parts[index] = taken
                    return
                try:
                    events = parts_of(value)
                except Crowded as crowded:
                    events, faults[index] = None, str(crowded)
                if events:
                    parts[index] = len(events)
                    self._feed_parts(events, screen(events, self._limits) if index in faults else {})
                    return
            self._single(value, faults.get(index), envelope)

        at, odd_ones = 0, sorted({*values.unbraced(), *faults, *records.envelopes})
        for odd in [*odd_ones, len(values)] if len(odd_ones) * SPARSE <= len(values) else ():
            if (at := self._lanes.take_joined(values, at, odd)) < odd:
                break
            self._run(values[odd : (at := odd + 1)], odd, faults, records.envelopes, miss)
        self._run(values[at:], at, faults, records.envelopes, miss)
        self._sort(self._lanes.events)
        self._lanes.end_slice()
        return parts

    def _feed_parts(self, events: list[bytes], faults: dict[int, str]) -> None:
        def miss(index: int, event: bytes) -> None:
            if index in faults or not self._lanes.try_others(event):
                self._single(event, faults.get(index))

        self._run(events, 0, faults, {}, miss)

    def _run(
        self,
        values: list[bytes],
        first: int,
        faults: dict[int, str],
        envelopes: dict[int, Envelope],
        miss: Callable[[int, bytes], None],
    ) -> None:
        """Runs the lane over values numbered from `first`, and calls `miss` for each that it cannot take."""
        end = first + len(values)
        rest = iter(
            [b"" if i in faults else value for i, value in enumerate(values, first)] if faults else values
        )
        while left := operator.length_hint(rest):
            try:
                if envelopes:
                    self._lanes.binary(rest, map(envelopes.get, range(end - left, end)))
                else:
                    self._lanes.current(rest)
            except MISS:
                index = end - operator.length_hint(rest) - 1
                miss(index, values[index - first])

    def _single(self, value: bytes, fault: str | None, envelope: Envelope | None = None) -> None:
        events = self._lanes.events
        if fault is None:
            try:
                events.append(self._decode_any(value.removeprefix(BOM).strip() or b"null", envelope))
                return
            except UNREADABLE as error:
                fault = why_unreadable(value, error)
        self.unread[self.waiting + len(events)] = fault
        events.append(Unread)

    def _decode_any(self, value: bytes, envelope: Envelope | None) -> Any:
        found = members(msgspec.json.decode(value, type=msgspec.Raw))
        if found is None and envelope is None:
            return self._no_object
        found = found or {}
        if envelope is None and SPECVERSION in found and scalar(found[SPECVERSION]) is not None:
            envelope, found = cloudevents.unwrap(found)
        shape = self._lanes.shape_of(
            envelope.type if envelope else scalar(found["type"]) if "type" in found else None
        )
        return shape.filled(shape.fit(found), envelope or Envelope())

    def _sort(self, events: list[Any]) -> None:
        """A struct's code is twice its router's number from 1, plus 1 if it is still in its envelope."""
        rows = np.arange(self.waiting, self.waiting + len(events))
        self.waiting += len(events)
        for code, group, group_rows in grouped(array_of("q", list(map(_code, events))), events, rows):
            if code != Unread.code:
                router = self._routers[code // 2 - 1]
                router.take(router.shape.opened(group) if code % 2 else group, group_rows)


def why_unreadable(value: bytes, error: Exception) -> str:
    # msgspec looks for the other half, and near the end takes its absence for a cut.
    if "truncated" in str(error) and (
        half := re.search(rb"\\u[dD][89abAB]\w\w(?!\\u).{0,4}[}\]]\s*\Z", value)
    ):
        error = ValueError(f"half of a surrogate pair (byte {half.start()})")
    cause = (
        str(error).removeprefix("JSON is malformed: ").replace("Input data was truncated", "it is cut off")
    )
    at = re.search(r"\(byte (\d+)\)", cause)
    before = value[max(0, int(at[1]) - 200) : int(at[1]) + 1] if at else b""
    names = re.findall(rb'"([\w.-]{1,64})"\s*:', before)
    return f"not valid JSON: {cause}" + (f", at or after {names[-1].decode()}" if names else "")
