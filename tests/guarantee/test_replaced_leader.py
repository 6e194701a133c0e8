"""`make chaos` pauses a real leader. Here its stale answers are certain to be met."""

from types import SimpleNamespace

import pytest

from pipeline.events.records import Partition
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.errors import Unavailable
from pipeline.kafka.metadata import Metadata
from pipeline.kafka.settings import KafkaSettings

LEDGER = Partition("ledger", 0)


async def test_the_end_that_a_replaced_leader_reports_is_not_believed():
    cluster = Cluster(KafkaSettings("127.0.0.1:1"))
    # By broker, whose port is its id.
    leader_known_to, ends = {1: 1, 2: 1, 3: 1}, {1: 100}

    async def ask(node, request, _doing):
        if not isinstance(request, Metadata):
            return SimpleNamespace(topics=[("ledger", [(0, 0, -1, ends[node[1]])])])
        leader = leader_known_to[node[1]]
        topic = (0, "ledger", False, [(0, 0, leader, [1, 2, 3], [1, 2, 3] if leader == 1 else [2, 3])])
        return SimpleNamespace(
            brokers=[(n, "127.0.0.1", n) for n in (1, 2, 3)], controller_id=1, topics=[topic]
        )

    cluster.connections.ask = ask
    assert await cluster.confirmed_end(LEDGER) == 100
    leader_known_to[2] = leader_known_to[3] = 2
    ends[2] = 150
    with pytest.raises(Unavailable, match="changing its leader"):
        await cluster.confirmed_end(LEDGER)
    assert await cluster.confirmed_end(LEDGER) == 150
