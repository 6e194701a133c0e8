"""Work that is done once per distinct value, so that per event only a lookup is left."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, Generic, TypeVar

from pipeline.events.values import Container
from pipeline.events.vocabulary import MAX_WORD_LENGTH

H = TypeVar("H", bound=Hashable)

# A rough count of the bytes that remembering one combination of values takes, besides its text.
ENTRY_BYTES = 400
PLAIN = {str, type(None)}


@lru_cache(maxsize=1 << 15)
def _shared(word: str) -> str:
    """`sys.intern` would do, but Python 3.12 never frees what it has interned."""
    return word


class Size:
    """Roughly how much memory the memos that share it take, along with what they have led to."""

    bytes = 0


class Memo:
    """`tree[a][b]` is `work((a, b))`. Generated code looks there first, and calls `miss` if that raises.

    Nested plain dicts are what the interpreter looks up fastest.
    """

    def __init__(self, work: Callable[[tuple[object, ...]], int], size: Size) -> None:
        self.tree: dict[object, Any] = {}
        self.size = size
        self._work = work
        self._others: dict[tuple[object, ...], int] = {}

    def miss(self, *values: object) -> int:
        if not PLAIN.issuperset(map(type, values)):
            values = tuple([Container if type(value) in (dict, list) else value for value in values])
            # To a dict, true is 1 and false is 0, but they are different labels.
            if Container in values or 0 in values or 1 in values:
                key = (*values, *map(type, values))
                if key not in self._others:
                    self._others[key] = self._learn(values)
                return self._others[key]
        # Shared, they are the very objects that a decoder with a vocabulary hands out.
        *branches, leaf = values = tuple(
            [_shared(v) if type(v) is str and len(v) <= MAX_WORD_LENGTH else v for v in values]
        )
        tree = self.tree
        for branch in branches:
            tree = tree.setdefault(branch, {})
        result = tree[leaf] = self._learn(values)
        return result

    def _learn(self, values: tuple[object, ...]) -> int:
        self.size.bytes += ENTRY_BYTES + len(str(values))
        return self._work(values)

    def clear(self) -> None:
        self.tree.clear()
        self._others.clear()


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
