import asyncio
import os
from collections import defaultdict
from random import Random

import pytest
from aiokafka.partitioner import murmur2
from hypothesis import given
from hypothesis import strategies as st

from pipeline.kafka.errors import RecordRefused, Refused, Unavailable
from pipeline.kafka.placement import partitions_of
from pipeline.kafka.producer import EventProducer
from pipeline.kafka.settings import KafkaSettings
from tests.support.processes import free_port
from tests.support.publishers import records
from tests.support.topics import admin, create_topic, producer


@given(st.sets(st.binary(max_size=40)), st.integers(1, 1000))
def test_keys_hash_as_in_aiokafka(keys, partitions):
    assert dict(partitions_of(keys, partitions)) == {k: (murmur2(k) & 0x7FFFFFFF) % partitions for k in keys}


async def test_a_key_lands_where_a_java_style_client_puts_it(kafka):
    topic, keys = create_topic(kafka, 7), [f"kéy{'x' * n}".encode() for n in range(40)]
    other = producer(kafka, partitioner="murmur2")
    for key in keys:
        other.produce(topic, b"theirs", key)
    assert other.flush(60) == 0
    async with EventProducer(KafkaSettings(kafka), topic) as ours:
        await ours.send([b"ours"] * len(keys), keys)
    places = defaultdict(dict)
    for record in records(kafka, topic):
        places[record.value()][record.key()] = record.partition()
    assert places[b"ours"] == places[b"theirs"]
    assert len(places[b"ours"]) == len(keys)


async def test_concurrent_sends_keep_each_keys_order_and_spread_the_rest(kafka):
    topic, random, sends, expected = create_topic(kafka, 4), Random(1), [], defaultdict(list)
    for call in range(60):
        keys = random.choices([None, b"", b"a", b"b", b"c"], k=random.choice([0, 1, 10, 5000]))
        values = [b"%d/%d" % (call, index) + b" " * 100 for index in range(len(keys))]
        sends.append((values, keys))
        for value, key in zip(values, keys, strict=True):
            expected[key].append(value)
    async with EventProducer(KafkaSettings(kafka), topic) as ours:
        await asyncio.gather(*(ours.send(*send) for send in sends))
    found, keyless = defaultdict(list), set()
    for record in records(kafka, topic):
        found[record.key()].append(record.value())
        if record.key() is None:
            keyless.add(record.partition())
    assert sorted(found.pop(None)) == sorted(expected.pop(None))
    assert found == expected
    assert keyless == {0, 1, 2, 3}


async def test_headers_go_with_their_record(kafka):
    topic = create_topic(kafka)
    async with EventProducer(KafkaSettings(kafka), topic) as ours:
        await ours.send([b"1", b""], headers=[[("why", b"bad"), ("none", None)], []])
    found = [(record.value(), record.headers()) for record in records(kafka, topic)]
    assert found == [(b"1", [("why", b"bad"), ("none", None)]), (b"", None)]


async def test_a_record_too_large_for_the_topic_costs_no_neighbour(kafka):
    topic = create_topic(kafka, config={"max.message.bytes": "5000"})
    values = [os.urandom(6000 if index in (7, 150) else 100) for index in range(200)]
    async with EventProducer(KafkaSettings(kafka), topic) as ours:
        with pytest.raises(RecordRefused, match=r"max\.message\.bytes") as refusal:
            await ours.send(values, b"key")
    assert list(refusal.value.reasons) == [7, 150]
    assert [record.value() for record in records(kafka, topic)] == [v for v in values if len(v) == 100]


async def test_a_topic_made_again_with_fewer_partitions_is_written_to(kafka):
    topic, keys = create_topic(kafka, 4), [b"%d" % number for number in range(50)]
    async with EventProducer(KafkaSettings(kafka), topic) as ours:
        await ours.send(keys, keys)
        client = admin(kafka)
        client.delete_topics([topic])[topic].result(60)
        create_topic(kafka, 1, name=topic)
        await ours.send(keys, keys)
    assert sorted(record.value() for record in records(kafka, topic)) == sorted(keys)


async def test_with_no_broker_a_send_names_the_address_and_the_cause():
    address = f"127.0.0.1:{free_port()}"
    async with EventProducer(KafkaSettings(address), "events") as ours:
        with pytest.raises(Unavailable, match=f"topic events at {address}: connection refused"):
            await ours.send([b"{}"], timeout=0.5)
        waiting = asyncio.create_task(ours.send([b"{}"], timeout=None))
        await asyncio.sleep(0)
    with pytest.raises(Unavailable, match="has stopped"):
        await waiting


async def test_a_dead_bootstrap_server_is_passed_over_and_a_bad_topic_name_is_refused(kafka):
    async with EventProducer(KafkaSettings(f"127.0.0.1:{free_port()}, {kafka}"), "no spaces") as ours:
        with pytest.raises(Refused, match="topic name"):
            await ours.send([b"{}"])
