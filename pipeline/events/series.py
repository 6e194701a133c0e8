"""A series is known by its labels as the exposition spells them: `a="1",b="2"`, sorted, none empty."""

import re
from collections.abc import Mapping

_PAIR = re.compile(r'(\w+)="([^"\\]*(?:\\.[^"\\]*)*)"')
_ESCAPED = re.compile(r"\\(.)")


def series_of(labels: Mapping[str, str]) -> str:
    return ",".join([f'{name}="{_escape(value)}"' for name, value in sorted(labels.items()) if value])


def labels_of(series: str) -> dict[str, str]:
    labels = dict(_PAIR.findall(series))
    if "\\" in series:
        return {name: _ESCAPED.sub(_unescape, value) for name, value in labels.items()}
    return labels


def _escape(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _unescape(found: re.Match[str]) -> str:
    return "\n" if found[1] == "n" else found[1]
