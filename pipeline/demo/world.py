"""One simulated cluster: its clock, its luck, and the events that its schedulers publish."""

import heapq
import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from pipeline.publish.calls import Calls

Event = dict[str, Any]
# The life of one thing, such as a pod. It yields the seconds to wait before its next step.
Life = Iterator[float]

TIDE_SECONDS = 150.0


class World(Calls):
    """`size` scales how much work arrives. The same seed gives the same events."""

    def __init__(self, cluster: str, size: float, seed: int) -> None:
        self.cluster, self.size = cluster, size
        self.random = random.Random(f"{seed} {cluster}")
        self.now = 0.0
        self._due: list[tuple[float, int, Life]] = []
        self._order = itertools.count()
        self._events: list[Event] = []

    def _publish(self, event: Event) -> None:
        self.send(event)

    def send(self, event: Event) -> None:
        self._events.append(event | {"cluster": self.cluster})

    def advance(self, until: float) -> list[Event]:
        while self._due and self._due[0][0] <= until:
            self.now, _, life = heapq.heappop(self._due)
            if (pause := next(life, None)) is not None:
                self.start(life, pause)
        events, self._events = self._events, []
        return events

    def start(self, life: Life, after: float = 0.0) -> None:
        heapq.heappush(self._due, (self.now + after, next(self._order), life))

    def arrivals(self, per_second: float, begin: Callable[[], Life]) -> None:
        """Starts lives at random moments, at a rate that rises and falls."""

        def arrive() -> Life:
            while True:
                self.start(begin())
                tide = 1 + 0.4 * math.sin(2 * math.pi * self.now / TIDE_SECONDS)
                yield self.random.expovariate(per_second * self.size * tide)

        self.start(arrive())

    def every(self, seconds: float, act: Callable[[], None]) -> None:
        def repeat() -> Life:
            while True:
                act()
                yield seconds

        self.start(repeat())

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def about(self, median: float) -> float:
        """A duration with a long tail."""
        return round(self.random.lognormvariate(math.log(median), 0.7), 6)

    def pick(self, **weights: float) -> str:
        return self.random.choices(list(weights), list(weights.values()))[0]


def stay(places: Counter[str], place: str, seconds: float) -> Life:
    """Counts a life as being in `place` for a while."""
    places[place] += 1
    yield seconds
    places[place] -= 1
