"""Values as people write them: labels, numbers, times and names."""

import math
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from unicodedata import normalize

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeline.events.arrays import Floats, Hashes, Mask, array_of
from pipeline.rules.model import Condition, Field
from pipeline.rules.quantities import parse_number

LARGEST = 2.0**63
# In the year 4821. Much later, and seconds would be taken for milliseconds.
LATEST = 9e10
# In a column of numbers, NaN is an absent value and infinity is one that could not be read.
ABSENT, UNREADABLE = math.nan, math.inf

# Python takes quadratic time to put a run of accents in order.
MAX_COMPOSED = 1024


class BadValue(Exception):
    """The message completes a sentence that starts with the field's name. It never quotes the value."""


class Container:
    """Stands for an object or array where a hashable value is needed."""


def text_of(value: object) -> str:
    """The one spelling of a scalar. Empty when it is absent."""
    if isinstance(value, str):
        return value.strip()
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, int | float):
        raise BadValue("is an object or an array")
    if abs(value) > LARGEST:
        raise BadValue("is a number beyond ±2^63")
    return str(int(value)) if value == int(value) else repr(value)


def composed(text: str) -> str:
    """An accent can be part of its letter or a character of its own, and no one can see which."""
    return normalize("NFC", text) if len(text) <= MAX_COMPOSED else text


def field_text(field: Field, value: object) -> str:
    """With the field's default, and in the letter case of a listed value."""
    text = composed(text_of(value) or field.default or "")
    if field.listed and text not in field.listed:
        folded = text.casefold()
        return next((listed for listed in field.listed if listed.casefold() == folded), text)
    return text


def holds(condition: Condition, value: object) -> bool:
    try:
        text = field_text(condition.field, value)
    except BadValue:
        return False
    if text in condition.values:
        return True
    if condition.field.listed or text.lower() in ("true", "false"):
        known = text in condition.field.listed or text.lower() in ("true", "false")
        return known and text.casefold() in map(str.casefold, condition.values)
    return isinstance(value, int | float) and value in map(parse_number, condition.values)


class Conditions:
    """Conditions on one value. It tries only those that could hold, however many there are."""

    def __init__(self, conditions: Iterable[Condition]) -> None:
        self._by_value: dict[Field, dict[object, list[Condition]]] = {}
        for condition in conditions:
            index = self._by_value.setdefault(condition.field, {})
            for key in {*map(str.casefold, condition.values), *map(parse_number, condition.values)} - {None}:
                index.setdefault(key, []).append(condition)

    def held(self, value: object) -> frozenset[Condition]:
        near: list[Condition] = []
        for field, index in self._by_value.items():
            with suppress(BadValue):
                near += index.get(field_text(field, value).casefold(), []) + index.get(value, [])
        return frozenset(condition for condition in near if holds(condition, value))


def numbers(column: Sequence[Any]) -> Floats:
    with suppress(struct.error, OverflowError):
        read: Floats = array_of("d", column)
        # Booleans have become 0 and 1, and a whole number just past the limit has rounded to it.
        could_be_boolean = ((read == 0) | (read == 1)).any() and bool in set(map(type, column))
        if not (could_be_boolean or (np.abs(read) == LARGEST).any()):
            return read
    return np.array([value if type(value) is float else _number(value) for value in column], np.float64)


def _number(value: object) -> float:
    if type(value) is int:
        return float(value) if abs(value) <= LARGEST else UNREADABLE
    if value is None or (isinstance(value, str) and not value.strip()):
        return ABSENT
    number = parse_number(value) if isinstance(value, str) else None
    return UNREADABLE if number is None else number


def moments(column: Sequence[Any]) -> Floats:
    """Unix seconds, from RFC 3339 or from Unix time in seconds, milliseconds or finer."""
    if str in set(map(type, column)):
        column = [_moment(value) if type(value) is str else value for value in column]
    read = numbers(column)
    # 1e11 seconds is past the year 5000, and 1e11 milliseconds is in 1973.
    return read / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], np.abs(read), "right")


def _moment(text: str) -> float | str:
    if "-" not in text:
        return text
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return text
    # Without an offset it could be any of some 38 moments.
    return min(moment.timestamp(), LATEST) if moment.tzinfo else UNREADABLE


def name_hashes(column: Sequence[Any]) -> tuple[Hashes, Mask, Mask]:
    """For ids and keys: a hash that is the same in every process, and which are present and which are bad."""
    bad = np.zeros(len(column), np.bool_)
    try:
        names = list(map(str.strip, column))
    except TypeError:
        names = [""] * len(column)
        for index, value in enumerate(column):
            if type(value) is int:
                names[index] = str(value)
            elif value is not None:
                try:
                    names[index] = text_of(value)
                except BadValue:
                    bad[index] = True
    hashes = array_of("Q", list(map(xxh3_64_intdigest, map(str.encode, names))))
    return hashes, hashes != NO_NAME, bad


def hash_of(text: str) -> int:
    return xxh3_64_intdigest(text.encode())


def mixed(first: Hashes, second: Hashes) -> Hashes:
    """A hash of the pair."""
    spread = (first ^ (first >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    return spread ^ second


NO_NAME = np.uint64(hash_of(""))
