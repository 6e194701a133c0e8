"""Seeded events for rules.yaml, and what they come to, worked out one at a time with no product code."""

import itertools
import math
from collections import Counter
from pathlib import Path

RULES = Path(__file__).with_name("rules.yaml")
EPOCH = 1_700_000_000
BUCKETS = (1, 4)
OUTCOMES = ("counted", "unmatched", "duplicate", "rejected")


def events(random, partitions, queues="ab"):
    """Pairs of a partition and an event, without end. Sums of their numbers are exact in any order."""
    recent, waiting = [], []
    for number in itertools.count():
        partition, queue, kind = random.randrange(partitions), random.choice(queues), random.random()
        if kind < 0.15 and recent:
            partition, event = random.choice(recent)
        elif kind < 0.5:
            event = {"type": "done", "id": number, "queue": queue, "seconds": random.randrange(24) / 4}
            recent = [*recent[-7:], (partition, event)]
        elif kind < 0.65:
            task = number // 40 + random.randrange(2)
            event = {"type": "retried", "queue": queue, "task": task, "retries": random.randrange(9)}
        elif kind < 0.75:
            time = EPOCH - random.randrange(1000) + number / 2**21
            event = {"type": "depth", "queue": queue, "depth": random.randrange(99), "time": time}
        elif kind < 0.85 or not waiting:
            event = {"type": "queued", "task": number, "time": EPOCH - 9}
            waiting.append(number)
        elif kind < 0.95:
            event = {"type": "started", "queue": queue, "task": waiting.pop(), "time": EPOCH - number % 8}
        else:
            event = random.choice([{"type": "other"}, {"type": "done", "seconds": 1}])
        yield partition, event


class Model:
    def __init__(self, id_window=100_000):
        self.samples = {}
        self.buckets, self.counts_extra = BUCKETS, False
        self._id_window = id_window
        self._places, self._ids, self._marks, self._ends, self._times = Counter(), {}, {}, {}, {}

    def add(self, partition, event):
        self._places[partition] += 1
        self._increase(f'schedmetrics_events_total{{outcome="{self._count(partition, event)}"}}', 1)

    def drop(self, matches):
        self.samples = {series: value for series, value in self.samples.items() if not matches(series)}
        self._times = {series: time for series, time in self._times.items() if not matches(series)}

    def expected(self):
        zeros = {f'schedmetrics_events_total{{outcome="{outcome}"}}': 0 for outcome in OUTCOMES}
        return zeros | {s: n for s, n in self.samples.items() if self.counts_extra or "extra" not in s}

    def _count(self, partition, event):
        labels = f'queue="{event.get("queue")}"'
        match event:
            case {"type": "done", "id": id_, "seconds": seconds}:
                before = self._ids.get((partition, id_), -math.inf)
                self._ids[partition, id_] = place = self._places[partition]
                if place - before <= self._id_window:
                    return "duplicate"
                self._increase(f"done_total{{{labels}}}", 1)
                self._observe("done_seconds", labels, seconds, self.buckets)
                if self.counts_extra:
                    self._increase(f"extra_total{{{labels}}}", 1)
            case {"type": "done"}:
                return "rejected"
            case {"type": "retried", "task": task, "retries": retries}:
                mark = self._marks.get((labels, task), 0)
                self._marks[labels, task] = max(mark, retries)
                self._increase(f"retries_total{{{labels}}}", max(retries - mark, 0))
            case {"type": "depth", "time": time, "depth": depth}:
                if time >= self._times.get(series := f"depth{{{labels}}}", 0):
                    self._times[series], self.samples[series] = time, depth
            case {"type": "queued" | "started", "task": task}:
                if other := self._ends.pop(task, None):
                    start, end = sorted([event, other], key=lambda end: end["type"])
                    self._observe(
                        "wait_seconds", f'queue="{end["queue"]}"', end["time"] - start["time"], BUCKETS
                    )
                else:
                    self._ends[task] = event
            case _:
                return "unmatched"
        return "counted"

    def _increase(self, series, amount):
        self.samples[series] = self.samples.get(series, 0) + amount

    def _observe(self, name, labels, value, buckets):
        for bound in (*buckets, "+Inf"):
            self._increase(f'{name}_bucket{{{labels},le="{bound}"}}', int(value <= float(bound)))
        self._increase(f"{name}_sum{{{labels}}}", value)
        self._increase(f"{name}_count{{{labels}}}", 1)


def modelled(totals):
    """The part of a scrape that the model speaks of."""
    names = ("done_", "retries_", "depth", "wait_", "extra_", "schedmetrics_events_total")
    return {series: value for series, value in totals.items() if series.startswith(names)}


def dips(earlier, later):
    """The series that only rise, and yet are lower or gone in the later scrape."""
    rising = (series for series in modelled(earlier) if not series.startswith("depth"))
    return [series for series in rising if later.get(series, -1) < earlier[series]]
