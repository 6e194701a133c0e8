"""From records to the columns of routes. Three fast lanes cover the usual forms; the rest go one by one."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import msgspec

from pipeline.events import cloudevents
from pipeline.events.documents import BOM, UNREADABLE, Crowded, parts_of
from pipeline.events.memo import Catalog, Memo
from pipeline.events.records import Envelope, Records
from pipeline.events.routes import Route, router
from pipeline.events.screen import screen
from pipeline.events.shapes import SPECVERSION, Shape, members, scalar
from pipeline.events.taps import Tap
from pipeline.events.unmatched import kind_fields
from pipeline.events.values import BadValue, text_of
from pipeline.rules.model import Limits

UNREAD = 0
# A miss costs as much as two events, so this many misses, four events apart or less, change the lane.
MISSES_TO_CHANGE = 8

Lane = Callable[[Iterator[bytes]], None]
_structured = msgspec.json.Decoder(cloudevents.Structured).decode


class Decoder:
    """Each event adds its route's code to `codes`, or UNREAD with a reason in `unread`."""

    def __init__(self, taps: Sequence[Tap], limits: Limits) -> None:
        self.codes: list[int] = []
        self.waiting_bytes = 0
        self.unread: dict[int, str] = {}
        self.routes: dict[int, Route] = {}
        self.clusters: Catalog[str] = Catalog()
        self._limits = limits
        self._known: dict[tuple[Shape, tuple[Tap, ...]], Route] = {}

        untagged = [tap for tap in taps if not tap.tag_condition]
        self._kinds = kind_fields(tap.match for tap in untagged)
        tagged: dict[str, set[Tap]] = {}
        for tap in taps:
            for tag in tap.tag_condition.values if tap.tag_condition else ():
                tagged.setdefault(tag, set(untagged)).add(tap)
        order = {tap: index for index, tap in enumerate(taps)}
        self._shapes = {
            tag: self._shape(tag, sorted(own, key=order.__getitem__)) for tag, own in tagged.items()
        }
        self._other = self._shape(None, untagged)
        self._shape_of = Memo(self._find_shape, most_bytes=1 << 20)
        self._lanes: list[Lane] = [self._untagged_lane, self._enveloped_lane]
        # One struct alone is no union: it would also take an event that has no tag.
        if len(self._shapes) > 1:
            union = reduce(operator.or_, [shape.tagged() for shape in self._shapes.values()])
            self._decode_tagged: Callable[[bytes], Any] = msgspec.json.Decoder(union).decode
            self._lanes.insert(0, self._tagged_lane)
        self._lane = self._lanes[0]
        self._misses: list[tuple[int, Lane]] = []

    def close(self) -> None:
        """Lets go of what it has remembered. msgspec caches tagged structs, and they lead to all of it."""
        for shape in (self._other, *self._shapes.values()):
            shape.close()
        for signatures in (signatures for route in self.routes.values() for signatures in route.signatures):
            signatures.memo.forget()
            signatures.learners.clear()
        self.routes, self._known, self.clusters = {}, {}, Catalog()

    def _shape(self, tag: str | None, taps: list[Tap]) -> Shape:
        kinds = self._kinds if tag is None else []
        shape = Shape(tag, [path for paths in (*kinds, *(tap.paths for tap in taps)) for path in paths])
        shape.struct.take = router(shape, taps, self._route)
        return shape

    def _route(self, shape: Shape, taps: tuple[Tap, ...]) -> Route:
        if (shape, taps) not in self._known:
            code = len(self.routes) + 1
            self._known[shape, taps] = self.routes[code] = Route(
                code, shape, taps, self.clusters, self._kinds
            )
        return self._known[shape, taps]

    def _find_shape(self, tag: object) -> Shape:
        try:
            return self._shapes.get(text_of(tag), self._other)
        except BadValue:
            return self._other

    def feed(self, records: Records) -> dict[int, list[bytes]]:
        """Returns, by index, the events of each record that does not hold exactly one."""
        faults, size = screen(records.values, self._limits)
        faults |= records.faults
        self.waiting_bytes += size
        parts: dict[int, list[bytes]] = {}

        def miss(index: int) -> None:
            value, envelope = records.values[index], records.envelopes.get(index)
            if envelope is None and index not in records.faults:
                if index not in faults and self._change_lane(value):
                    return
                try:
                    events = parts_of(value)
                except Crowded as crowded:
                    events, faults[index] = None, str(crowded)
                if events:
                    parts[index] = events
                    self._feed_parts(events, screen(events, self._limits)[0] if index in faults else {})
                    return
            self._single(value, faults.get(index), envelope)

        self._lane = self._lanes[0]
        self._run(records.values, faults, records.envelopes, miss)
        return parts

    def _feed_parts(self, events: list[bytes], faults: dict[int, str]) -> None:
        def miss(index: int) -> None:
            if index in faults or not self._change_lane(events[index]):
                self._single(events[index], faults.get(index))

        self._run(events, faults, {}, miss)

    def _run(
        self,
        values: list[bytes],
        faults: dict[int, str],
        envelopes: dict[int, Envelope],
        miss: Callable[[int], None],
    ) -> None:
        """Runs the lane over the values, and calls `miss` in the place of each that it cannot take."""
        if faults:
            values = [b"" if index in faults else value for index, value in enumerate(values)]
        rest = iter(values)
        while left := operator.length_hint(rest):
            try:
                if envelopes:
                    self._binary_lane(rest, map(envelopes.get, range(len(values) - left, len(values))))
                else:
                    self._lane(rest)
            except (*UNREADABLE, TypeError):
                miss(len(values) - operator.length_hint(rest) - 1)

    def _change_lane(self, value: bytes) -> bool:
        """Takes the event in another lane if one fits, and moves to that lane if this keeps happening."""
        for lane in self._lanes:
            if lane is self._lane:
                continue
            try:
                lane(iter((value,)))
            except (*UNREADABLE, TypeError):
                continue
            self._misses.append((len(self.codes), lane))
            if len(self._misses) == MISSES_TO_CHANGE:
                if 0 < len(self.codes) - self._misses[0][0] <= 4 * MISSES_TO_CHANGE:
                    self._lane = Counter(lane for _, lane in self._misses).most_common(1)[0][0]
                self._misses.clear()
            return True
        return False

    def _tagged_lane(self, values: Iterator[bytes]) -> None:
        codes = self.codes
        for event in map(self._decode_tagged, values):
            codes.append(event.take())

    def _untagged_lane(self, values: Iterator[bytes]) -> None:
        codes, other, decode, shape_of = self.codes, self._other, self._other.decode, self._shape_of
        for value in values:
            event = decode(value)
            # `type` is the first path of the untagged shape.
            shape = shape_of[event.f0]
            codes.append(event.take() if shape is other else shape.decode(value).take())

    def _enveloped_lane(self, values: Iterator[bytes]) -> None:
        codes, shape_of = self.codes, self._shape_of
        for envelope in map(_structured, values):
            shape = shape_of[envelope.type]
            codes.append(shape.take_enveloped(shape.decode(envelope.data), envelope))

    def _binary_lane(self, values: Iterator[bytes], envelopes: Iterator[Envelope | None]) -> None:
        codes, shape_of = self.codes, self._shape_of
        for value, envelope in zip(values, envelopes, strict=False):
            if envelope is None:
                self._lane(iter((value,)))
            else:
                shape = shape_of[envelope.type]
                codes.append(shape.take_enveloped(shape.decode(value), envelope))

    def _single(self, value: bytes, fault: str | None, envelope: Envelope | None = None) -> None:
        if fault is None:
            try:
                self.codes.append(self._take_any(value.removeprefix(BOM).strip() or b"null", envelope))
                return
            except UNREADABLE as error:
                fault = why_unreadable(value, error)
        self.unread[len(self.codes)] = fault
        self.codes.append(UNREAD)

    def _take_any(self, value: bytes, envelope: Envelope | None) -> int:
        found = members(msgspec.json.decode(value, type=msgspec.Raw))
        if found is None and envelope is None:
            return self._route(self._other, ()).take(self._other.struct())
        found = found or {}
        if envelope is None and SPECVERSION in found and scalar(found[SPECVERSION]) is not None:
            envelope, found = cloudevents.unwrap(found)
        tag = envelope.type if envelope else scalar(found["type"]) if "type" in found else None
        shape = self._shape_of.unhashable(tag)
        return shape.take_enveloped(shape.fit(found), envelope or Envelope())


def why_unreadable(value: bytes, error: Exception) -> str:
    cause = (
        str(error).removeprefix("JSON is malformed: ").replace("Input data was truncated", "it is cut off")
    )
    at = re.search(r"\(byte (\d+)\)", cause)
    before = value[max(0, int(at[1]) - 200) : int(at[1]) + 1] if at else b""
    names = re.findall(rb'"([\w.-]{1,64})"\s*:', before)
    return f"not valid JSON: {cause}" + (f", at or after {names[-1].decode()}" if names else "")
