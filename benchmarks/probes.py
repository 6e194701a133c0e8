"""Numbered events on every partition, and how long each takes to show in a scrape."""

import contextlib
import itertools
import json
import random
import time

from tests.guarantee.group import repeating
from tests.support.topics import producer

PER_SECOND = 40


def delays(group, replica, meanwhile):
    """Seconds from each publish to the end of the first scrape of `replica` that held it."""
    client, turns, found = producer(group.kafka), itertools.count(), []
    name = f"probe{random.getrandbits(32)}"
    sent, seen = [[] for _ in range(group.partitions)], [0] * group.partitions

    def publish():
        partition = next(turns) % group.partitions
        sent[partition].append(time.monotonic())
        event = {"type": "done", "queue": f"{name}-{partition}", "seconds": 1}
        client.produce(group.topic, json.dumps(event), partition=partition)

    def scrape():
        with contextlib.suppress(AssertionError):
            totals, now = replica.scrape(), time.monotonic()
            for partition, times in enumerate(sent):
                count = int(totals.get(f'done_total{{queue="{name}-{partition}"}}', 0))
                found.extend(now - moment for moment in times[seen[partition] : count])
                seen[partition] = count

    with repeating(scrape, lambda: 0.02):
        with repeating(publish, lambda: random.expovariate(PER_SECOND)):
            meanwhile()
        deadline = time.monotonic() + 60
        while len(found) < sum(map(len, sent)):
            if time.monotonic() > deadline:
                raise RuntimeError("some events never showed")
            time.sleep(0.1)
    return sorted(found)
