"""Finds the events in a record, a request body or a piece of a file."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import msgspec

from pipeline.events.joined import Joined

BOM = b"\xef\xbb\xbf"
# msgspec raises RecursionError on deep nesting, and UnicodeDecodeError on a bad key.
UNREADABLE = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)
# A few compressed kilobytes can hold millions of tiny events, and one record is handled in one step.
RECORD_BYTES = 8 << 20
RECORD_EVENTS = 100_000
RECORD_LINES = 500_000
# Commas and closing braces. Counting them bounds the memory that it takes to count the events.
RECORD_JOINTS = 1_000_000

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_OPENS_LAYOUT = re.compile(rb"\{|\[\s*\{?|\[\s*\{.*\},")
_any_value = msgspec.json.Decoder(msgspec.Raw)
_array = msgspec.json.Decoder(list[msgspec.Raw])
_object = msgspec.json.Decoder(msgspec.defstruct("AnyObject", []))


class Crowded(Exception):
    """A record holds too much to be split."""


@dataclass
class Documents:
    """`values` are pieces of `text`, in order. Each is one event, or something broken in the place of one."""

    values: Sequence[bytes]
    text: bytes
    first_line: int = 1

    @cached_property
    def lines(self) -> list[int]:
        """The line on which each value starts."""
        numbers, line, counted, end = [], self.first_line, 0, 0
        for value in self.values:
            start = self.text.find(value, end)
            line += self.text.count(b"\n", counted, start)
            numbers.append(line)
            counted, end = start, start + len(value)
        return numbers


def split(data: bytes, first_line: int = 1) -> Documents:
    """Takes one object, an array, JSON Lines or pretty-printed objects. A broken one costs no neighbour."""
    text = data.removeprefix(BOM)
    body = text.strip()
    if b"\n" in body and (lines := Joined.lines(body)) and not lines.unbraced():
        return Documents(lines, text, first_line)
    values = _parse(body)
    return Documents(
        _split_lines(body.splitlines(keepends=True)) if values is None else values, text, first_line
    )


def parts_of(record: bytes) -> list[bytes] | None:
    """The events of a record, or None if it is one event as it stands. Raises Crowded."""
    if b"{" not in record and b"[" not in record:
        return None
    lines, joints = (sum(map(record.count, marks)) for marks in (b"\r\n", b",}"))
    if len(record) > RECORD_BYTES or lines > RECORD_LINES or joints > RECORD_JOINTS:
        with suppress(*UNREADABLE):
            _object.decode(record)
            return None
        raise Crowded("the record is too large to be split into events")
    events = list(split(record).values)
    if len(events) > RECORD_EVENTS:
        raise Crowded(f"the record holds over {RECORD_EVENTS:,} events")
    # Text or binary with line breaks in it is one bad event, not one for each line.
    has_json = any(event.startswith((b"{", b"[")) for event in events)
    return events if has_json and events != [record.strip()] else None


def is_json(text: bytes) -> bool:
    try:
        _any_value.decode_lines(text)
    except UNREADABLE:
        return False
    return True


def _parse(text: bytes) -> list[bytes] | None:
    """The JSON values in `text`, with arrays opened; None unless all of it is JSON."""
    values: list[bytes] = []
    try:
        for value in map(bytes, _any_value.decode_lines(text)):
            if value.startswith(b"["):
                values += map(bytes, _array.decode(value))
            else:
                values.append(value)
    except UNREADABLE:
        return None
    return values


def _split_lines(lines: list[bytes]) -> list[bytes]:
    values: list[bytes] = []
    index = searched = 0
    while index < len(lines):
        line = lines[index].removeprefix(BOM).strip()
        end = index + 1
        parsed = _parse(line)
        laid_out = bool(_OPENS_LAYOUT.fullmatch(line))
        # Lines that a search has passed over are not searched again, which keeps this linear.
        if parsed is None and (laid_out or index >= searched):
            searched = _end_of_value(lines, index)
            whole = b"".join(lines[index:searched]).strip()
            parsed = _parse(whole)
            if parsed is not None or laid_out:
                line, end = whole, searched
        values += [line] if parsed is None else parsed
        index = end
    return values


def _end_of_value(lines: list[bytes], start: int) -> int:
    """The index after the line where the brackets close, or of a line that can only begin another event."""
    depth, before = 0, b""
    continues = (b",", b"[") if lines[start].lstrip().startswith(b"[") else (b"},", b": [", b":[")
    for index in range(start, len(lines)):
        line = lines[index]
        if index > start and line.startswith(b"{") and not before.endswith(continues):
            return index
        bare = _STRING.sub(b"", line)
        depth += bare.count(b"{") + bare.count(b"[") - bare.count(b"}") - bare.count(b"]")
        if depth <= 0:
            return index + 1
        before = line.strip() or before
    return len(lines)
