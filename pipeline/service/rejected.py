"""Fetches the bytes of rejected events from the event topics. The ledger holds only where they are."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence

from pipeline.events.cloudevents import structured
from pipeline.events.documents import Crowded, parts_of
from pipeline.events.records import Partition, Records, Rejection
from pipeline.kafka.batches import read_records
from pipeline.kafka.cluster import Cluster, OutOfRange
from pipeline.kafka.settings import KafkaSettings
from pipeline.rules.model import Limits


async def fetch_rejected(
    kafka: KafkaSettings, rejections: Sequence[Rejection], limits: Limits
) -> list[bytes | None]:
    """Each event by itself, a binary CloudEvent in structured form, or None if Kafka no longer has it.

    An event past the size limit comes cut short, but still past the limit. Raises Failure.
    """
    wanted: dict[Partition, dict[int, list[Rejection]]] = {}
    for rejection in rejections:
        wanted.setdefault(rejection.partition, {}).setdefault(rejection.record, []).append(rejection)
    found: dict[tuple[Partition, int, int, int], bytes] = {}
    cluster = Cluster(kafka)
    try:
        topics = await cluster.describe({partition.topic for partition in wanted}) if wanted else {}
        for partition, by_offset in wanted.items():
            if partition.topic not in topics or partition.number not in topics[partition.topic].leaders:
                continue
            async for records, index in _records_at(cluster, partition, sorted(by_offset)):
                offset, events = records.offsets[index], _events_of(records, index)
                for part in {r.part for r in by_offset[offset] if r.part < len(events)}:
                    event = events[part][: limits.event_bytes + 1]
                    found[partition, offset, part, records.timestamps[index]] = event
    finally:
        cluster.close()
    # The timestamp tells the record from one at the same offset of a topic that was created again.
    return [found.get((r.partition, r.record, r.part, r.timestamp)) for r in rejections]


async def _records_at(
    cluster: Cluster, partition: Partition, offsets: list[int]
) -> AsyncIterator[tuple[Records, int]]:
    """Those of the rising `offsets` that still hold a record."""
    leader, waiting = await cluster.leader(partition), deque(offsets)
    while waiting:
        first = waiting[0]
        [fetched] = await cluster.fetch(cluster.connections, leader, {partition: first})
        if fetched.failure and not isinstance(fetched.failure, OutOfRange):
            raise fetched.failure
        for records in read_records(fetched):
            while waiting and waiting[0] < records.end:
                if (offset := waiting.popleft()) in records.offsets:
                    yield records, records.offsets.index(offset)
            if not waiting:
                break
            await asyncio.sleep(0)
        if waiting and waiting[0] == first:
            waiting.popleft()


def _events_of(records: Records, index: int) -> list[bytes]:
    value = records.values[index]
    if envelope := records.envelopes.get(index):
        return [structured(envelope, value)]
    if index in records.faults:
        return [value] if value else []
    try:
        return parts_of(value) or [value]
    except Crowded:
        return [value]
