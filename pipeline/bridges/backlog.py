"""Events on their way to a destination, in order."""

import asyncio
from collections import deque
from collections.abc import Iterable
from itertools import islice

from msgspec.json import encode

from pipeline.bridges import Event
from pipeline.bridges.destinations import Destination

CAPACITY = 100_000
BATCH = 2000


class Backlog:
    """Lets a bridge keep watching through an outage. When it is full the bridge waits, and drops nothing."""

    def __init__(self, destination: Destination, cluster: str | None, capacity: int = CAPACITY) -> None:
        self.destination = destination
        self.sent = 0
        self._cluster = {"cluster": cluster} if cluster else {}
        # One record key keeps a cluster's events in one partition, and so in order.
        self._key = (cluster or "bridge").encode()
        self._capacity = capacity
        self._values: deque[bytes] = deque()
        self._changed = asyncio.Condition()

    def __len__(self) -> int:
        return len(self._values)

    async def put(self, events: Iterable[Event]) -> None:
        # Queue first and wait afterwards: a repeat that overtook the first report of a fact would hide it.
        self._values.extend(encode(event | self._cluster) for event in events)
        await self._wait_until_below(self._capacity)
        # A source with data at hand never waits, and must still let the sender and the probes run.
        await asyncio.sleep(0)

    async def drain(self) -> None:
        await self._wait_until_below(1)

    async def send_forever(self) -> None:
        while True:
            async with self._changed:
                self._changed.notify_all()
                await self._changed.wait_for(lambda: self._values)
            batch = list(islice(self._values, BATCH))
            await self.destination.send(batch, self._key)
            for _ in batch:
                self._values.popleft()
            self.sent += len(batch)

    async def _wait_until_below(self, size: int) -> None:
        async with self._changed:
            self._changed.notify_all()
            await self._changed.wait_for(lambda: len(self._values) < size)
