"""Tells the log what the totals cannot: why events failed, which are unmatched, which limits were hit."""

import logging

from pipeline.events.records import Rejection
from pipeline.events.unmatched import near_miss
from pipeline.ledger import tallies
from pipeline.ledger.fold import Folded
from pipeline.ledger.records import Entry, Reset, Rules, Tick
from pipeline.ledger.totals import Totals
from pipeline.logs import Throttle

log = logging.getLogger(__name__)

MAX_KINDS_NAMED = 1000
KINDS_PER_LINE = 5


class Reports:
    """However many events are bad, each kind of line comes at most every few seconds."""

    def __init__(self, period: float = 10.0) -> None:
        self._throttle = Throttle(period)
        self._unreported = 0
        self._last: Rejection | None = None
        self._named: set[str] = set()
        self._overflows: dict[str, float] = {}
        self._digest = ""

    def failed(self, failures: list[tuple[Rejection, bytes]]) -> None:
        if failures:
            self._unreported, self._last = self._unreported + len(failures), failures[-1][0]
            self._failures()

    def _failures(self) -> None:
        if (last := self._last) and self._throttle.allows("failed"):
            verdict = "was counted, but one rule file failed" if last.counted else "was rejected"
            more = self._unreported - 1
            others = f" ({more:,} more failed since the last such line)" if more else ""
            origin = f"{last.partition} offset {last.record}"
            log.warning("the event at %s %s: %s%s", origin, verdict, last.reason, others)
            self._unreported, self._last = 0, None

    def folded(self, folded: Folded, totals: Totals) -> None:
        state = totals.state
        if not folded.applied:
            return
        if isinstance(folded.record, Rules) and state.digest != self._digest:
            self._digest = state.digest
            files = ", ".join(file.name for file in state.rules.files) or "no file"
            log.info("the group runs %d rules, from %s", len(totals.registry.stages), files)
        elif isinstance(folded.record, Reset):
            log.warning(
                "totals were reset: metric %s, labels %s",
                folded.record.metric or "any",
                folded.record.labels or "any",
            )
        elif isinstance(folded.record, Entry | Tick):
            # Ticks go on when events stop, so what the throttle held back is still told.
            self._failures()
            self._unmatched(totals)
            self._overflowing(totals)

    def _unmatched(self, totals: Totals) -> None:
        new = [kind for kind in totals.state.unmatched if kind not in self._named]
        if new and len(self._named) < MAX_KINDS_NAMED and self._throttle.allows("unmatched"):
            hints = {kind: near_miss(kind, totals.state.rules) for kind in new}
            for kind in sorted(new, key=lambda kind: not hints[kind])[:KINDS_PER_LINE]:
                self._named.add(kind)
                level = logging.WARNING if hints[kind].endswith("?") else logging.INFO
                log.log(level, "no rule matches the events with %s%s", kind, hints[kind])

    def _overflowing(self, totals: Totals) -> None:
        counts = totals.tallies[tallies.OVERFLOWS]
        if counts != self._overflows and self._throttle.allows("overflow"):
            names = ", ".join(name for name, count in counts.items() if count != self._overflows.get(name))
            self._overflows = dict(counts)
            if names:
                log.warning("at the series limit: %s; raise max_series, or drop a label", names)
