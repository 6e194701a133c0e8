"""From YAML to the structs of `spec`, remembering the line of everything."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec
import yaml
from msgspec import inspect

from pipeline.rules import spec
from pipeline.rules.problems import Place, Problem, RuleError, did_you_mean

MAX_NODES = 1_000_000
MERGE = "tag:yaml.org,2002:merge"
NULL = "tag:yaml.org,2002:null"
TYPE_WORDS = {
    "object": "a mapping",
    "array": "a list",
    "str": "text",
    "float": "a number",
    "int": "a whole number",
}


class Document:
    """One rule file. Raises RuleError unless it has the form that `spec.File` describes."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self._lines: dict[Place, int] = {}
        self._problems: list[Problem] = []
        try:
            root = yaml.compose(content, yaml.CSafeLoader)
            data = {} if root is None else self._read(root, ())
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise RuleError(f"{name}:{line}: not valid YAML: {error.context or ''} {error.problem}") from None
        except yaml.YAMLError:
            raise RuleError(f"{name}:1: not UTF-8 text; save it as UTF-8") from None
        except RecursionError:
            raise RuleError(f"{name}:1: nested too deep, or an alias holds itself") from None
        self._check_keys(data, inspect.type_info(spec.File), ())
        if self._problems:
            raise RuleError("\n".join(map(self.describe, self._problems)))
        try:
            self.file = msgspec.convert(data, spec.File, strict=False)
        except msgspec.ValidationError as error:
            raise RuleError(self.describe(_problem_of(error))) from None

    def where(self, place: Place) -> str:
        """`file:line` of the place, or of the nearest one round it that is written out."""
        while place and place not in self._lines:
            place = place[:-1]
        return f"{self.name}:{self._lines.get(place, 1)}"

    def describe(self, problem: Problem, within: Place = ()) -> str:
        return f"{self.where(within + problem.place)}: {problem}"

    def _read(self, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if len(self._lines) > MAX_NODES:
            raise RuleError(f"{self.name}:1: its aliases expand to more than {MAX_NODES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, place)
        if node.tag == NULL:
            return None
        # Scalars stay as written, since YAML would read `no` as false and `1.10` as 1.1. Events are JSON.
        if not node.style and place[:1] == ("tests",) and place[2:3] == ("events",):  # type: ignore[attr-defined]
            with suppress(ValueError):
                return json.loads(node.value)
        return node.value

    def _read_mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if key.tag == MERGE and isinstance(value, yaml.MappingNode):
                merged |= self._read_mapping(value, place)
                continue
            name = str(key.value)
            self._lines[*place, name] = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                self._problems.append(Problem("a key must be text; put it in quotes", *place, name))
            elif name in own:
                self._problems.append(Problem(f'"{name}" is given twice', *place, name))
            own[name] = self._read(value, (*place, name))
        return merged | own

    def _check_keys(self, data: Any, info: inspect.Type, place: Place) -> None:
        """Finds every unknown key, where msgspec would stop at the first and suggest nothing."""
        if isinstance(info, inspect.Metadata):
            self._check_keys(data, info.type, place)
        elif isinstance(info, inspect.UnionType):
            for choice in info.types:
                self._check_keys(data, choice, place)
        elif isinstance(info, inspect.ListType) and isinstance(data, list):
            for index, item in enumerate(data):
                self._check_keys(item, info.item_type, (*place, index))
        elif isinstance(info, inspect.DictType) and isinstance(data, dict):
            for key, item in data.items():
                self._check_keys(item, info.value_type, (*place, key))
        elif isinstance(info, inspect.LiteralType) and data not in info.values:
            words = list(map(str, info.values))
            cause = f"{place[-1]} must be one of {', '.join(words)}{did_you_mean(str(data), words)}"
            self._problems.append(Problem(cause, *place))
        elif isinstance(info, inspect.StructType) and isinstance(data, dict):
            known = {field.name: field.type for field in info.fields}
            for key, item in data.items():
                if key in known:
                    self._check_keys(item, known[key], (*place, key))
                else:
                    hint = did_you_mean(key, known) or f"; the keys here are {', '.join(known)}"
                    self._problems.append(Problem(f'unknown key "{key}"{hint}', *place, key))


def _problem_of(error: msgspec.ValidationError) -> Problem:
    cause, _, path = str(error).partition(" - at `$")
    place = [
        int(index) if index else key
        for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path.split("[...]")[0])
    ]
    cause = re.sub(r"Object missing required field `(\w+)`", r'"\1" is missing', cause)
    cause = re.sub(
        r"`([^`]*)`", lambda m: " or ".join(TYPE_WORDS.get(w, w) for w in m[1].split(" | ")), cause
    )
    subject = next((step for step in reversed(place) if isinstance(step, str)), "the file")
    return Problem(f"{subject}: {cause[0].lower()}{cause[1:]}", *place)
