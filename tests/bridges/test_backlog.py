import asyncio
import json

from pipeline.bridges.backlog import Backlog


class Gate:
    """A destination that takes nothing until it is opened."""

    def __init__(self):
        self.open, self.taken = asyncio.Event(), []

    async def send(self, values, key):
        await self.open.wait()
        self.taken += [(key, json.loads(value)) for value in values]


async def test_a_full_backlog_holds_its_source_back_and_keeps_every_event_in_order():
    gate = Gate()
    backlog = Backlog(gate, "east", capacity=10)

    async def source():
        for number in range(100):
            await backlog.put([{"n": number}])
        await backlog.drain()

    sender, feeder = asyncio.create_task(backlog.send_forever()), asyncio.create_task(source())
    for _ in range(1000):
        await asyncio.sleep(0)
    assert (len(backlog), feeder.done()) == (10, False)
    gate.open.set()
    await feeder
    sender.cancel()
    assert gate.taken == [(b"east", {"n": number, "cluster": "east"}) for number in range(100)]
