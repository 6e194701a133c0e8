"""Work that is done once per distinct value, so that per event only a lookup is left."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from pipeline.events.values import Container

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

# A rough count of the bytes that remembering one combination of values takes, besides its text.
ENTRY_BYTES = 400


class Memo(dict[Any, T]):
    """`memo[values]` is `work(values)`, for one JSON value or a tuple of them.

    Looking up an object or an array raises TypeError; `unhashable` takes those.
    """

    def __init__(self, work: Callable[[Any], T], most_bytes: float = float("inf")) -> None:
        self._work = work
        self._most_bytes = most_bytes
        self._typed: dict[Any, T] = {}
        self.bytes = 0

    def __missing__(self, key: Any) -> T:
        values = key if type(key) is tuple else (key,)
        table: dict[Any, T] = self
        name = key
        # To a dict, true is 1 and false is 0, but they are different labels.
        if 0 in values or 1 in values:
            table, name = self._typed, (key, *map(type, values))
            if name in table:
                return table[name]
        if self.bytes > self._most_bytes:
            self.forget()
        self.bytes += ENTRY_BYTES + len(str(key))
        result = table[name] = self._work(key)
        return result

    def forget(self) -> None:
        self.clear()
        self._typed.clear()
        self.bytes = 0

    def unhashable(self, key: Any) -> T:
        return self[tuple(map(_hashable, key)) if type(key) is tuple else _hashable(key)]


def _hashable(value: object) -> object:
    return Container if isinstance(value, dict | list) else value


class Catalog(Generic[H]):
    """Numbers things in the order of their first appearance, so that arrays can stand for them."""

    def __init__(self) -> None:
        self.items: list[H] = []
        self._numbers: dict[H, int] = {}

    def number(self, item: H) -> int:
        number = self._numbers.setdefault(item, len(self.items))
        if number == len(self.items):
            self.items.append(item)
        return number
