import asyncio
import json

import pytest

from pipeline.bridges import destinations
from pipeline.bridges.backlog import Backlog
from pipeline.kafka.errors import Refused
from pipeline.kafka.producer import EventProducer
from pipeline.kafka.settings import KafkaSettings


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


async def test_a_refusal_ends_a_bridge_that_has_never_published_and_is_otherwise_waited_out(monkeypatch):
    refusals, written = iter([True, False, True, True, False]), []

    async def send(_producer, values, _key, timeout):
        if next(refusals):
            raise Refused("no permission")
        written.extend(values)

    monkeypatch.setattr(EventProducer, "send", send)
    monkeypatch.setattr(destinations, "REFUSAL_PAUSE", 0)
    topic = destinations.Topic(KafkaSettings("127.0.0.1:1"), "events", patience=None)
    with pytest.raises(Refused):
        await topic.send([b"a"], b"east")
    await topic.send([b"b"], b"east")
    await topic.send([b"c"], b"east")
    assert written == [b"b", b"c"]
