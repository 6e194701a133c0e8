"""A struct that holds just the fields that some rules read, and the source code that reaches each."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from pipeline.rules.model import Path

Paths = tuple[Path, ...]
ENVELOPE = ("type", "id", "source", "time")
# An event with this field is a CloudEvent's envelope. Typed as None, it makes the decoder refuse one.
SPECVERSION = "specversion"

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_anything = msgspec.json.Decoder(float_hook=float).decode


def dig(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, str) and isinstance(value, dict):
            value = value.get(step)
        elif isinstance(step, int) and isinstance(value, list) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def members(text: bytes | msgspec.Raw) -> dict[str, msgspec.Raw] | None:
    """The undecoded members of an object. None for other JSON."""
    try:
        return _members(text)
    except msgspec.ValidationError:
        return None


def scalar(text: msgspec.Raw) -> Any:
    try:
        return _anything(text)
    except msgspec.ValidationError:
        return math.inf  # an integer too long for Python to read


class _Node:
    """One JSON object. A member that is only passed through is a struct too; others are decoded whole."""

    def __init__(self, paths: Iterable[Path], extra: tuple[tuple[str, Any, Any], ...] = ()) -> None:
        below: dict[str, list[Path]] = {}
        for path in paths:
            if isinstance(path[0], str):
                below.setdefault(path[0], []).append(path[1:])
        self.attributes = {key: f"f{index}" for index, key in enumerate(below)}
        self.children = {
            key: _Node(rests)
            for key, rests in below.items()
            if all(r and isinstance(r[0], str) for r in rests)
        }
        fields = [
            (attribute, self.children[key].struct | None if key in self.children else Any, None)
            for key, attribute in self.attributes.items()
        ]
        rename = {attribute: key for key, attribute in self.attributes.items()}
        self.struct: Any = msgspec.defstruct("Event", [*fields, *extra], rename=rename, gc=False)

    def fit(self, found: dict[str, msgspec.Raw]) -> Any:
        event = self.struct()
        for key in self.attributes.keys() & found.keys():
            if child := self.children.get(key):
                setattr(event, self.attributes[key], child.fit(members(found[key]) or {}))
            else:
                setattr(event, self.attributes[key], scalar(found[key]))
        return event


class Shape:
    """With a `tag`, it is for events whose `type` is that tag.

    No text from a rule file or an event is ever part of generated code: it is bound to a name.
    """

    def __init__(self, tag: str | None, paths: Iterable[Path]) -> None:
        self._tag = tag
        self._names: dict[str, Any] = {"dig": dig}
        known = (SPECVERSION,) if tag is None else (SPECVERSION, "type")
        self._root = _Node((path for path in paths if path[0] not in known), ((SPECVERSION, None, None),))
        self.struct = self._root.struct
        self.decode: Callable[[bytes | msgspec.Raw], Any] = msgspec.json.Decoder(self.struct).decode
        # For an event that `decode` refuses: what does not have the expected form is absent.
        self.fit = self._root.fit
        enveloped = {
            k: a for k, a in self._root.attributes.items() if k in ENVELOPE and k not in self._root.children
        }
        copies = [
            f"if envelope.{key} is not None: e.{name} = envelope.{key}" for key, name in enveloped.items()
        ]
        self.take_enveloped = self.function("e, envelope", [*copies, "return e.take()"])

    def close(self) -> None:
        self._names.clear()

    def tagged(self) -> type:
        return msgspec.defstruct("Tagged", [], bases=(self.struct,), tag=self._tag, gc=False)

    def bind(self, value: object) -> str:
        """A name for `value` in this shape's functions."""
        name = f"g{len(self._names)}"
        self._names[name] = value
        return name

    def function(self, parameters: str, lines: list[str]) -> Callable[..., int]:
        defined: dict[str, Callable[..., int]] = {}
        exec("\n    ".join([f"def take({parameters}):", *lines]), self._names, defined)
        return defined["take"]

    def expression(self, paths: Paths) -> str:
        """Code for the first of `paths` that the event `e` has."""
        first = self._reach(paths[0]) if paths else "None"
        if len(paths) < 2:
            return first
        return f"(v if (v := {first}) is not None and v != '' else {self.expression(paths[1:])})"

    def _reach(self, path: Path) -> str:
        if path == ("type",) and self._tag is not None:
            return self.bind(self._tag)
        node, code = self._root, "e"
        for index, step in enumerate(path):
            if not isinstance(step, str) or step not in node.attributes:
                break
            code = f"{code}.{node.attributes[step]}"
            if step not in node.children:
                return f"dig({code}, {self.bind(rest)})" if (rest := path[index + 1 :]) else code
            node = node.children[step]
            code = f"({code} or {self.bind(node.struct())})"
        return "None"
