"""Seeded blocks of Kafka records with their true totals. A benchmark sends one block many times over.

`python -m benchmarks.workloads` lists them, and `python -m benchmarks.workloads NAME` prints one's values.
"""

import functools
import itertools
import sys
import zlib
from dataclasses import dataclass, field, replace
from random import Random

from msgspec.json import encode

from benchmarks import events
from benchmarks.truth import Truth

# Stands in ids and times for the round, so that ids stay unique and times move on. See `stamped`.
ROUND = "@@:@@"


def stamped(data, round_):
    if round_ >= 24 * 60:
        raise ValueError("A block with ids can be sent 1,440 times at most. Ask for fewer or shorter runs.")
    return data.replace(ROUND.encode(), b"%02d:%02d" % divmod(round_, 60))


def plain(event, _random, _progress):
    return event if isinstance(event, bytes) else encode(event), []


def _id(random):
    return f"{ROUND}-{random.getrandbits(120):030x}"


def with_id(event, random, _progress):
    return encode(event | {"id": _id(random)}), []


def _envelope(event, random, progress):
    time = f"2026-03-01T{ROUND}:{progress * 59:09.6f}Z"
    source = f"/schedulers/{event['cluster']}"
    return {
        "specversion": "1.0",
        "id": _id(random),
        "source": source,
        "type": event.pop("type"),
        "time": time,
    }


def structured(event, random, progress):
    envelope = _envelope(event, random, progress)
    return encode(envelope | {"data": event}), [("content-type", b"application/cloudevents+json")]


def binary(event, random, progress):
    headers = [(f"ce_{name}", text.encode()) for name, text in _envelope(event, random, progress).items()]
    return encode(event), [*headers, ("content-type", b"application/json")]


def _blend(other, share):
    def stream(random, truth):
        ours, others = events.pack_events(random, truth), other(random, truth)
        while True:
            yield next(others if random.random() < share else ours)

    return stream


@dataclass(frozen=True)
class Block:
    """`partitions[p]` lists the (value, headers) of partition p's records."""

    partitions: list
    truth: Truth
    event_bytes: int

    @property
    def values(self):
        return (value for records in self.partitions for value, _ in records)


@dataclass(frozen=True)
class Workload:
    stream: object = events.pack_events
    events: int = 100_000
    wrap: object = plain
    # How the events of one record are joined: (how many, opening, separator, closing).
    join: tuple = (1, b"", b"", b"")
    partitions: int = 8
    codec: str = "lz4"
    # About what a busy Java producer fits in a batch of its default size, after compression.
    batch_records: int = 500
    rules: dict | None = field(default=None, compare=False)

    @functools.cached_property
    def block(self):
        random, truth = Random(1), Truth()
        partitions = [[] for _ in range(self.partitions)]
        for index, event in enumerate(itertools.islice(self.stream(random, truth), self.events)):
            # A queue's readings keep to one partition, as a key would make them, so they have an order.
            queue = isinstance(event, dict) and event.get("queue")
            place = zlib.crc32(f"{queue}{event['cluster']}".encode()) if queue else index
            partitions[place % self.partitions].append(self.wrap(event, random, index / self.events))
        size = sum(len(value) for records in partitions for value, _ in records)
        return Block([self._joined(records) for records in partitions], truth, size)

    def _joined(self, records):
        count, opening, separator, closing = self.join
        if count == 1:
            return records
        groups = (records[start : start + count] for start in range(0, len(records), count))
        return [(opening + separator.join(value for value, _ in group) + closing, []) for group in groups]


def _packs(**settings):
    return functools.partial(events.pack_events, **settings)


def _tasks(rules):
    stream = functools.partial(events.task_events, rules=rules)
    return Workload(stream, events=30_000, batch_records=100, rules=events.task_rules(rules))


MAIN = Workload()
GAUGE_HEAVY = events.MIX | {"yunikorn.queue_resources": 336, "yunikorn.queue_max_running_apps": 48}
# Leaves out the metrics that have two names, so that every contender prints the same samples.
ONE_NAME = {kind: share for kind, share in events.MIX.items() if not kind.startswith(("yunikorn", "job.syn"))}

WORKLOADS = {
    "main": MAIN,
    "series-10k": Workload(_packs(clusters=20)),
    "series-100k": Workload(_packs(clusters=197), events=300_000),
    "samples-100k": Workload(_packs(clusters=153, mix=ONE_NAME), events=200_000),
    "partitions-80": replace(MAIN, partitions=80),
    "arrays": replace(MAIN, join=(100, b"[", b",", b"]"), batch_records=5),
    "json-lines": replace(MAIN, join=(100, b"", b"\n", b"\n"), batch_records=5),
    "one-per-batch": replace(MAIN, events=25_000, batch_records=1),
    "uncompressed": replace(MAIN, codec="none"),
    "zstd": replace(MAIN, codec="zstd"),
    "gauge-heavy": Workload(_packs(mix=GAUGE_HEAVY)),
    "user-rules": _tasks(20),
    "user-rules-200": _tasks(200),
    "unmatched": Workload(_blend(events.foreign_events, 0.9)),
    "bad": Workload(_blend(events.bad_events, 0.01)),
    "ids": replace(MAIN, wrap=with_id),
    "cloudevents-structured": replace(MAIN, wrap=structured),
    "cloudevents-binary": replace(MAIN, wrap=binary),
}


def main(name=None):
    if name:
        sys.stdout.buffer.writelines(stamped(value, 0) + b"\n" for value in WORKLOADS[name].block.values)
        return
    for name, workload in WORKLOADS.items():
        block = workload.block
        print(
            f"{name:24}{workload.events:8,} events of {block.event_bytes / workload.events:5,.0f} bytes, "
            f"{block.truth.series:7,} series, {len(block.truth.after(1)):7,} samples"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
