"""Fetches the owned partitions from their leaders, and feeds one reducer."""

import asyncio
import time
from collections.abc import Callable

from pipeline.events.records import Partition, Records
from pipeline.kafka.batches import read_records
from pipeline.kafka.cluster import Cluster, OutOfRange
from pipeline.kafka.connections import Connections, Node
from pipeline.kafka.errors import Unavailable
from pipeline.ledger.reducer import Reducer
from pipeline.service.retry import Signal, Troubles

# While events trickle in, the broker gathers them for a moment, so that they too are handled in batches.
GATHER_SECONDS = 0.4
GATHER_BYTES = 256 << 10
IDLE_SECONDS = 2.0
REGROUP_SECONDS = 0.5


class Reader:
    """A partition whose offset is out of range is set aside in `lost` for the owner to deal with."""

    def __init__(
        self,
        cluster: Cluster,
        reducer: Reducer,
        troubles: Troubles,
        changed: Signal,
        observer: Callable[[Records, int], None],
    ) -> None:
        self.reducer = reducer
        self.lost: set[Partition] = set()
        # The committed end of each partition at its last fetch.
        self.ends: dict[Partition, int] = {}
        self._cluster, self._troubles, self._changed, self._observer = cluster, troubles, changed, observer
        self._leaders: dict[Partition, Node] = {}
        self._regroup = asyncio.Event()

    async def run(self) -> None:
        """One task per leader, so that a broker that is away holds up only its own partitions."""
        started: set[Node] = set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._regroup.clear()
                await self._troubles.persist("finding the partitions' leaders", self._find_leaders)
                for node in set(self._leaders.values()) - started:
                    started.add(node)
                    tasks.create_task(self._read_from(node))
                self._changed.notify()
                if len(self._leaders) == len(self.reducer.positions):
                    await self._regroup.wait()
                await asyncio.sleep(REGROUP_SECONDS)

    async def _find_leaders(self) -> None:
        partitions = list(self.reducer.positions)
        topics = await self._cluster.describe(partition.topic for partition in partitions)
        leaders = {p: topics[p.topic].leaders.get(p.number) for p in partitions if p.topic in topics}
        self._leaders = {partition: leader for partition, leader in leaders.items() if leader}

    async def _read_from(self, node: Node) -> None:
        connections = Connections(self._cluster.connections.kafka)
        turn, busy = 0, False

        def led() -> list[Partition]:
            return [p for p, leader in self._leaders.items() if leader == node and p not in self.lost]

        async def fetch() -> bool:
            try:
                # The broker fills its answer in the order asked, so each partition gets to be first.
                partitions = led()
                first = turn % (len(partitions) or 1)
                return bool(partitions) and await self._fetch(
                    connections, node, partitions[first:] + partitions[:first], busy
                )
            except Unavailable:
                self._regroup.set()
                raise

        try:
            while True:
                await self._changed.until(led)
                busy = await self._troubles.persist(f"reading events from {node[0]}:{node[1]}", fetch)
                turn += 1
        finally:
            connections.close()

    async def _fetch(
        self, connections: Connections, node: Node, partitions: list[Partition], busy: bool
    ) -> bool:
        """Returns whether anything came."""
        reducer, failure, fed = self.reducer, None, False
        offsets = {partition: reducer.positions[partition].offset for partition in partitions}
        patience = (GATHER_SECONDS, GATHER_BYTES) if busy else (IDLE_SECONDS, 1)
        for fetched in await self._cluster.fetch(connections, node, offsets, *patience):
            partition, expected = fetched.partition, fetched.offset
            if isinstance(fetched.failure, OutOfRange):
                self.lost.add(partition)
            elif fetched.failure:
                failure = fetched.failure
            else:
                self.ends[partition] = fetched.end
            for records in read_records(fetched):
                if reducer.is_full:
                    await self._changed.until(lambda: not reducer.is_full)
                # After a change of leader, two tasks can hold the same records.
                if reducer.positions[partition].offset != expected:
                    break
                self._observer(records, reducer.feed(records, time.time()))
                expected, fed = records.end, True
                if reducer.is_full:
                    self._changed.notify()
                await asyncio.sleep(0)
        self._changed.notify()
        if failure:
            raise failure
        return fed
