"""A struct that holds just the fields that some rules read, and the source code that reaches each."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import msgspec

from pipeline.events.vocabulary import Vocabulary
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

    def __init__(self, paths: Iterable[Path], refused: Iterable[str] = ()) -> None:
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
        fields += [(name, None, None) for name in refused]
        self.struct: Any = msgspec.defstruct("Event", fields, rename=rename, gc=False)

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

    def __init__(self, code: int, tag: str | None, worded: list[Paths], unworded: list[Paths]) -> None:
        """`worded` are the fields of labels and conditions, which mostly repeat a few words."""
        self._code, self._tag = code, tag
        self._names: dict[str, Any] = {"dig": dig}
        known = (SPECVERSION,) if tag is None else (SPECVERSION, "type")
        paths = [path for field in (*worded, *unworded) for path in field if path[0] not in known]
        # `source` is an envelope's and `source.host` its data's. If rules read both, the data's is set aside.
        inside = {path[0] for path in paths if len(path) > 1}
        self._aside = {key: f"{key}_aside" for key in ENVELOPE if key in inside}
        self._root = root = _Node(paths, [SPECVERSION, *self._aside.values()])
        self.struct = root.struct
        self.struct.code = code
        self.decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(self.struct)
        self.decode = self.decoder.decode
        # For an event that `decode` refuses: what does not have the expected form is absent.
        self.fit = root.fit
        tangled = [*unworded, *(field for field in worded if len(field) > 1 or len(field[0]) > 1)]
        excluded = {*ENVELOPE, *(path[0] for field in tangled for path in field)}
        self.vocabulary = Vocabulary(
            key for key in root.attributes if tag is not None and key not in excluded
        )
        self._tagged: tuple[type, type] | None = None

    def tagged(self) -> tuple[type, type]:
        """This shape for a tagged union, bare and in an envelope, with the words that it has heard so far."""
        if self._tagged is None or self.vocabulary.has_changed:
            attributes = self._root.attributes
            fields = [(attributes[key], kind, None) for key, kind in self.vocabulary.types().items()]
            define = partial(msgspec.defstruct, gc=False)
            data = define("Data", fields, bases=(self.struct,), rename={a: k for k, a in attributes.items()})
            outside: list[Any] = [
                (SPECVERSION, str),
                ("data", data),
                ("data_base64", None, None),
                *((key, Any, None) for key in ENVELOPE if key != "type"),
            ]
            self._tagged = (
                define("Tagged", [], bases=(data,), tag=self._tag),
                define("Enveloped", outside, tag=self._tag, namespace={"code": self._code + 1}),
            )
        return self._tagged

    @cached_property
    def filled(self) -> Callable[[Any, Any], Any]:
        """Gives an event the attributes of its envelope, and returns it."""
        return self._function("e, envelope", [*self._copies(), "return e"])

    @cached_property
    def opened(self) -> Callable[[list[Any]], list[Any]]:
        """The events in these envelopes, filled."""
        steps = [f" {step}" for step in ("e = envelope.data", *self._copies(), "events.append(e)")]
        return self._function(
            "envelopes", ["events = []", "for envelope in envelopes:", *steps, "return events"]
        )

    def _copies(self) -> Iterable[str]:
        for key, name in self._root.attributes.items():
            if key in ENVELOPE and key not in self._root.children:
                aside = f"e.{self._aside[key]} = e.{name}; " if key in self._aside else ""
                yield f"if envelope.{key} is not None: {aside}e.{name} = envelope.{key}"

    def bind(self, value: object) -> str:
        """A name for `value` in this shape's functions."""
        name = f"g{len(self._names)}"
        self._names[name] = value
        return name

    def loop(self, steps: Iterable[str]) -> Callable[[list[Any]], None]:
        """A function that runs `steps` for each event `e` of a list."""
        return self._function("events", ["for e in events:", *(f" {step}" for step in steps)])

    def _function(self, parameters: str, lines: list[str]) -> Callable[..., Any]:
        defined: dict[str, Callable[..., Any]] = {}
        exec("\n ".join([f"def generated({parameters}):", *lines]), self._names, defined)
        return defined["generated"]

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
                if not (rest := path[index + 1 :]):
                    return code
                aside = f"e.{self._aside[step]} or " if node is self._root and step in self._aside else ""
                return f"dig({aside}{code}, {self.bind(rest)})"
            node = node.children[step]
            code = f"({code} or {self.bind(node.struct())})"
        return "None"
