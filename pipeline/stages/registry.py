"""One stage per metric, registered once for the whole group."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from pipeline.rules.model import Metric
from pipeline.stages.changes import Clock
from pipeline.stages.readings import ReadingReduction, ReadingStage, SavedReadings
from pipeline.stages.sums import SavedSums, SumReduction, SumStage

HIDDEN_SECONDS = 7 * 86400.0

Stage = SumStage | ReadingStage
Reduction = SumReduction | ReadingReduction


def reduction_for(metric: Metric) -> Reduction:
    return ReadingReduction(metric) if metric.holds_readings else SumReduction(metric)


def stage_for(metric: Metric) -> Stage:
    return ReadingStage(metric) if metric.holds_readings else SumStage(metric)


class SavedStage(Struct):
    metric: Metric
    series: SavedSums | SavedReadings
    hidden_since: float | None


class Registry:
    """A metric that the rules leave out is hidden, and kept a while in case it comes back."""

    def __init__(self) -> None:
        self.stages: dict[str, Stage] = {}
        self.hidden: dict[str, tuple[Stage, float]] = {}

    def __iter__(self) -> Iterator[Stage]:
        """Hidden stages too."""
        yield from self.stages.values()
        yield from (stage for stage, _ in self.hidden.values())

    def register(self, metrics: Iterable[Metric], clock: Clock) -> None:
        """Registering a metric again is a no-op, unless its layout changed: then it starts from zero."""
        self.hidden |= {name: (stage, clock.age) for name, stage in self.stages.items()}
        self.stages = {}
        for metric in metrics:
            stage, _ = self.hidden.pop(metric.name, (None, 0))
            if stage is None or stage.metric.layout != metric.layout:
                stage = stage_for(metric)
            stage.metric = metric
            self.stages[metric.name] = stage

    def expire(self, clock: Clock) -> None:
        for stage in self.stages.values():
            stage.expire(clock)
        self.hidden = {
            name: held for name, held in self.hidden.items() if held[1] > clock.age - HIDDEN_SECONDS
        }

    def save(self) -> list[SavedStage]:
        held = [*((stage, None) for stage in self.stages.values()), *self.hidden.values()]
        return [SavedStage(stage.metric, stage.save(), since) for stage, since in held]

    def restore(self, saved: list[SavedStage]) -> None:
        for item in saved:
            stage: Any = stage_for(item.metric)
            stage.restore(item.series)
            if item.hidden_since is None:
                self.stages[item.metric.name] = stage
            else:
                self.hidden[item.metric.name] = stage, item.hidden_since
