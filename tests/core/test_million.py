import random
import time

from tests.support import streams
from tests.support.processes import eventually
from tests.support.reference import Reference
from tests.support.service import Replica
from tests.support.topics import create_topic, producer, unique

PARTITIONS = 8
EVENTS = 1_000_000


def test_a_million_mixed_events_equal_the_reference_before_and_after_sigkill(kafka, tmp_path):
    topic, now = create_topic(kafka, PARTITIONS), time.time()
    reference, chance = Reference(now), random.Random(1)
    client = producer(kafka, compression_type="lz4", queue_buffering_max_messages=2 * EVENTS)
    stamp = int(now) - 902
    # Each partition has queues of its own, as records keyed by queue would.
    pools = [[streams.record(chance, now, 0.01, f"p{p}") for _ in range(5000)] for p in range(PARTITIONS)]
    sent = 0
    while sent < EVENTS:
        value, events = chance.choice(pools[partition := chance.randrange(PARTITIONS)])
        client.produce(topic, value, partition=partition, timestamp=stamp * 1000)
        for event in events:
            reference.take(partition, event, stamp)
        sent += len(events)
    assert client.flush(120) == 0

    with Replica(kafka, topic, unique("group"), tmp_path) as replica:
        eventually(lambda: replica.own()["schedmetrics_consumed_events_total"] > EVENTS / 3, interval=0.02)
        replica.kill()
        before = replica.start().totals_at(sent)
        reference.check(before)
        replica.kill()
        assert replica.start().ready().scrape() == before
        assert replica.stop() == 0
