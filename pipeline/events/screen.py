"""Checks that the decoder would skip in fields that no rule reads: size, depth and UTF-8."""

from itertools import accumulate

import numpy as np

from pipeline.rules.model import Limits

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEP = {**dict.fromkeys(b"[{", 1), **dict.fromkeys(b"]}", -1)}


def screen(values: list[bytes], limits: Limits) -> tuple[dict[int, str], int]:
    """The reason, by index, for each value that is past a limit or is not UTF-8; and their size."""
    joined = b"\n".join(values)
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    faults = dict.fromkeys(
        np.flatnonzero(sizes > limits.event_bytes).tolist(), f"the event is over {limits.event_bytes:,} bytes"
    )
    if faults:
        others, _ = screen([b"" if i in faults else value for i, value in enumerate(values)], limits)
        return others | faults, len(joined)
    # `[` and `{` differ in one bit. Only a value with enough of them can be too deep.
    openers = np.flatnonzero((np.frombuffer(joined, np.uint8) | 32) == ord("{"))
    counts = np.diff(np.searchsorted(openers, np.cumsum(sizes + 1)), prepend=0)
    for index in np.flatnonzero(counts > limits.event_depth).tolist():
        if _depth(values[index]) > limits.event_depth:
            faults[index] = f"the event is nested over {limits.event_depth} deep"
    if not joined.isascii() and _bad_byte(joined) is not None:
        for index, value in enumerate(values):
            if not value.isascii() and (at := _bad_byte(value)) is not None:
                faults[index] = f"not UTF-8 (byte {at})"
    return faults, len(joined)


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
