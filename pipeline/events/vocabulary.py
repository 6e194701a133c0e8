"""The words that have been seen in label fields.

A decoder that is told them hands out the same string objects each time, so an event's labels need not be
allocated, hashed or compared. It refuses a new word, and the event then takes another lane.
"""

from collections.abc import Iterable
from typing import Any, Literal

from pipeline.rules.model import Path

MAX_WORDS = 4096
MAX_WORD_LENGTH = 128


class Vocabulary:
    def __init__(self, keys: Iterable[str]) -> None:
        self._words: dict[str, set[str]] = {key: set() for key in keys}
        self.has_changed = False

    def __len__(self) -> int:
        return sum(map(len, self._words.values()))

    def hear(self, paths: tuple[Path, ...], value: object) -> None:
        """A field with too many values, or with some that are not words, is given up on."""
        key = paths[0][0]
        if (
            value is None
            or not isinstance(key, str)
            or (words := self._words.get(key)) is None
            or value in words
        ):
            return
        self.has_changed = True
        if isinstance(value, str) and len(value) <= MAX_WORD_LENGTH and len(words) < MAX_WORDS:
            words.add(value)
        else:
            del self._words[key]

    def give_up(self, paths: tuple[Path, ...]) -> None:
        self._words.pop(str(paths[0][0]), None)

    def types(self) -> dict[str, Any]:
        self.has_changed = False
        literal: Any = Literal
        return {key: literal[tuple(words)] | None for key, words in self._words.items() if words}
