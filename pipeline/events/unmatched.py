"""Names the kinds of event that no rule matches, and what may have been meant."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from pipeline.events.shapes import Paths
from pipeline.events.taps import TYPE, Part
from pipeline.events.values import BadValue, text_of
from pipeline.rules.model import Condition, RuleSet
from pipeline.rules.paths import spell_field, spell_path
from pipeline.rules.problems import did_you_mean

MAX_KIND_FIELDS = 3
MAX_KIND_LENGTH = 80
NO_KIND = "no type"


def kind_fields(matches: Iterable[tuple[Condition, ...]]) -> list[Paths]:
    """`type`, what other rules match on first, and the usual wrong spellings of their keys."""
    firsts = Counter(match[0].field.paths for match in matches if match)
    fields = [TYPE, *(paths for paths, _ in firsts.most_common(MAX_KIND_FIELDS))]
    keys = [str(paths[0][0]) for paths in fields if len(paths[0]) == 1]
    misspelled = [((spell(key),),) for key in keys for spell in (str.capitalize, str.upper, str.lower)]
    return list(dict.fromkeys([*fields, *misspelled]))


def kind_of(values: Mapping[Part, object]) -> str:
    """Such as `type=job.Synced`."""
    pairs = []
    for paths, value in values.items():
        with suppress(BadValue):
            if text := text_of(value):
                pairs.append(f"{spell_path(paths[0])}={text[:MAX_KIND_LENGTH]}")  # type: ignore[arg-type]
    return ", ".join(pairs) or NO_KIND


def near_miss(kind: str, rules: RuleSet) -> str:
    """A clause to append to `kind`, or nothing when it looks like no rule's event."""
    wanted: dict[str, set[str]] = {}
    for condition in (c for metric in rules.metrics for feed in metric.feeds for c in feed.match):
        wanted.setdefault(spell_field(condition.field), set()).update(condition.values)
    for key, _, value in (pair.partition("=") for pair in kind.split(", ") if "=" in pair):
        if key not in wanted:
            hint = did_you_mean(key, wanted).replace("mean", "mean the key", 1)
        elif value in wanted[key]:
            hint = "; rules know it, but their other conditions left these out"
        else:
            hint = did_you_mean(value, wanted[key])
        if hint:
            return hint
    return ""
