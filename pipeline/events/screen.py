"""Checks that the decoder would skip in fields that no rule reads: size, depth and UTF-8."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from pipeline.events.joined import Joined
from pipeline.rules.model import Limits

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEP = {**dict.fromkeys(b"[{", 1), **dict.fromkeys(b"]}", -1)}


def screen(values: Sequence[bytes], limits: Limits) -> dict[int, str]:
    """The reason, by index, for each value that is past a limit or is not UTF-8."""
    joined = Joined.of(values)
    text, starts, ends = joined.text, joined.starts, joined.ends
    oversize = np.flatnonzero(ends - starts > limits.event_bytes).tolist()
    if faults := dict.fromkeys(oversize, f"the event is over {limits.event_bytes:,} bytes"):
        return screen([b"" if i in faults else value for i, value in enumerate(joined)], limits) | faults
    for index in _maybe_too_deep(joined, limits.event_depth):
        if _depth(joined[index]) > limits.event_depth:
            faults[index] = f"the event is nested over {limits.event_depth} deep"
    if not text.isascii() and _bad_byte(text) is not None:
        for index in range(len(ends)):
            if (bad := _bad_byte(joined[index])) is not None:
                faults[index] = f"not UTF-8 (byte {bad})"
    return faults


def _maybe_too_deep(joined: Joined, depth: int) -> list[int]:
    """The values that open more than `depth` brackets."""
    data = np.frombuffer(joined.text, np.uint8)
    # `[` and `{` differ in one bit.
    openers = np.flatnonzero(((data | 32) if b"[" in joined.text else data) == ord("{"))
    longest = (joined.ends - joined.starts).max(initial=0)
    if not (openers[depth:] - openers[:-depth] < longest).any():
        return []
    # One that comes just after a `}`, with no quote between, goes no deeper. A value's first may look so.
    one, two, three = (data.take(openers - back, mode="clip") for back in (1, 2, 3))
    level = ((two == ord("}")) & (one != ord('"'))) | ((three == ord("}")) & (two != ord('"')) & (one <= 32))
    counts = np.bincount(np.searchsorted(joined.ends, openers[~level]))
    return list(np.flatnonzero(counts >= depth - 1).tolist())


def _depth(value: bytes) -> int:
    unescaped = value.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in value else value
    structure = unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    outside_strings = b"".join(structure.split(b'"')[::2])
    return max(accumulate(map(_STEP.__getitem__, outside_strings)), default=0)


def _bad_byte(value: bytes) -> int | None:
    try:
        value.decode()
    except UnicodeDecodeError as error:
        return error.start
    return None
