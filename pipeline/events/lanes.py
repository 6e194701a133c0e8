"""The quick ways to decode a run of events. A lane raises at the first event that is not of its form."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial, reduce
from types import GenericAlias
from typing import Any

import msgspec

from pipeline.events.cloudevents import Structured
from pipeline.events.documents import RECORD_LINES, UNREADABLE
from pipeline.events.joined import Joined
from pipeline.events.records import Envelope
from pipeline.events.shapes import Shape
from pipeline.events.values import composed

# A miss costs as much as two events, so this many misses, four events apart or less, change the lane.
MISSES_TO_CHANGE = 8
# Making the decoders again costs about as much as this many misses, and one more for every two words.
MISSES_TO_LEARN = 2000
EVENTS_PER_MISS = 10
MAX_STEP = 1024
MAX_TAGS = 10_000
MISS = (*UNREADABLE, TypeError)

Lane = Callable[[Iterator[bytes]], None]
# Decodes the values from one index up to another straight from their text.
Stride = Callable[[Joined, int, int], list[Any]]
_structured = msgspec.json.Decoder(Structured).decode


class Lanes:
    """Every lane appends to `events`."""

    def __init__(self, tagged: Mapping[str, Shape], other: Shape) -> None:
        self.events: list[Any] = []
        self._tagged, self._other = tagged, other
        self._by_tag: dict[object, Shape] = {}
        self._foreign: set[object] = set()
        self._misses: list[tuple[int, Lane]] = []
        self._slow_events = 0.0
        self._lanes: list[Lane] = [self._any_plain, self._any_enveloped]
        self.current = self._lanes[0]
        # The quickest lanes take long to make, so a short file goes without.
        self._strides: list[Stride] = []
        self._several: list[Callable[[bytes], list[Any]]] = []

    def _build(self) -> None:
        # One struct alone is no union: it would also take an event that has no tag.
        if len(self._tagged) > 1:
            forms = zip(*(shape.tagged() for shape in self._tagged.values()), strict=True)
            unions = [msgspec.json.Decoder(reduce(operator.or_, structs)) for structs in forms]
            self._lanes[:-2] = [partial(_decode_each, self.events, union.decode) for union in unions]
            self._strides = [partial(_decode_span, union) for union in unions]
            arrays = [msgspec.json.Decoder(GenericAlias(list, union.type)).decode for union in unions]
            self._several = [*(partial(_decode_lines, union) for union in unions), *arrays]
        self._misses.clear()

    def take_joined(self, values: Joined, at: int, end: int) -> int:
        """Decodes values from `at` towards `end` with no object for each, and says how far it got.

        They must be braced, so that each holds an event or more. Steps start small, as a failure wastes one.
        """
        for stride in (*self._strides, self._mostly_untagged):
            with suppress(*MISS):
                while step := min(end - at, 4 * at + 1, MAX_STEP):
                    if len(events := stride(values, at, at + step)) != step:
                        break
                    self.events += events
                    at += step
        return at

    def take_several(self, value: bytes) -> int:
        """Decodes an array or JSON Lines whole, if all its events have known tags. Says how many it held."""
        # A longer one could be past a limit on what one record may hold.
        for decode in self._several if len(value) <= RECORD_LINES else ():
            with suppress(*MISS):
                self.events += (events := decode(value))
                return len(events)
        return 0

    def _mostly_untagged(self, values: Joined, start: int, end: int) -> list[Any]:
        """An event with a known tag is decoded twice here, so this gives up if many have one."""
        events = _decode_span(self._other.decoder, values, start, end)
        foreign = self._foreign
        known = [index for index, event in enumerate(events) if event.f0 not in foreign]
        if len(events) != end - start or len(known) > max(len(events) / 3, MISSES_TO_CHANGE):
            return []
        again = Joined(values.text, values.starts[start:end][known], values.ends[start:end][known])
        for index, value in zip(known, again, strict=True):
            tag = events[index].f0
            if (shape := self._by_tag.get(tag) or self.shape_of(tag)) is not self._other:
                events[index] = shape.decode(value)
        return events

    def end_slice(self) -> None:
        """Goes back to the best lane, and teaches it new words once missing them has cost as much."""
        vocabularies = [shape.vocabulary for shape in self._tagged.values()]
        if not self._strides or any(vocabulary.has_changed for vocabulary in vocabularies):
            self._slow_events += len(self.events) / (
                EVENTS_PER_MISS if self._strides and self.current is self._lanes[0] else 2
            )
            if self._slow_events > MISSES_TO_LEARN + sum(map(len, vocabularies)) / 2:
                self._slow_events = 0
                self._build()
        self.current = self._lanes[0]
        self.events.clear()

    def try_others(self, value: bytes) -> bool:
        """Takes the event in another lane if one fits, and moves to that lane if this keeps happening."""
        for lane in self._lanes:
            if lane is self.current:
                continue
            try:
                lane(iter((value,)))
            except MISS:
                continue
            self._misses.append((len(self.events), lane))
            if len(self._misses) == MISSES_TO_CHANGE:
                if 0 < len(self.events) - self._misses[0][0] <= 4 * MISSES_TO_CHANGE:
                    self.current = Counter(lane for _, lane in self._misses).most_common(1)[0][0]
                self._misses.clear()
            return True
        return False

    def shape_of(self, tag: object) -> Shape:
        shape = self._tagged.get(composed(tag.strip()), self._other) if isinstance(tag, str) else self._other
        if len(self._by_tag) < MAX_TAGS and (tag is None or (isinstance(tag, str) and len(tag) < 256)):
            self._by_tag[tag] = shape
            if shape is self._other:
                self._foreign.add(tag)
        return shape

    def _any_plain(self, values: Iterator[bytes]) -> None:
        events, other, decode, known = self.events, self._other, self._other.decode, self._by_tag
        for value in values:
            event = decode(value)
            # `type` is the first path of the untagged shape.
            shape = known.get(event.f0) or self.shape_of(event.f0)
            events.append(event if shape is other else shape.decode(value))

    def _any_enveloped(self, values: Iterator[bytes]) -> None:
        for envelope in map(_structured, values):
            shape = self._by_tag.get(envelope.type) or self.shape_of(envelope.type)
            self.events.append(shape.filled(shape.decode(envelope.data), envelope))

    def binary(self, values: Iterator[bytes], envelopes: Iterator[Envelope | None]) -> None:
        """For records of which some have their envelope in headers."""
        events, known = self.events, self._by_tag
        for value, envelope in zip(values, envelopes, strict=False):
            if envelope is None:
                self.current(iter((value,)))
            else:
                shape = known.get(envelope.type) or self.shape_of(envelope.type)
                events.append(shape.filled(shape.decode(value), envelope))


def _decode_span(decoder: msgspec.json.Decoder[Any], values: Joined, start: int, end: int) -> list[Any]:
    return decoder.decode_lines(memoryview(values.text)[values.starts[start] : values.ends[end - 1]])


def _decode_lines(decoder: msgspec.json.Decoder[Any], value: bytes) -> list[Any]:
    events = decoder.decode_lines(value)
    if len(events) != value.strip().count(b"\n") + 1:
        raise msgspec.DecodeError("not an event a line")
    return events


def _decode_each(events: list[Any], decode: Callable[[bytes], Any], values: Iterator[bytes]) -> None:
    # What was decoded before an exception stays in the list.
    events.extend(map(decode, values))
