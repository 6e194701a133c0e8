"""Topics and records through librdkafka, a client that shares no code with the product."""

import json
import uuid

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.processes import eventually


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def admin(address):
    return AdminClient({"bootstrap.servers": address, "log_level": 0})


def create_topic(address, partitions=1, *, name=None, replicas=1, config=None):
    name = name or unique("events")
    client = admin(address)
    client.create_topics([NewTopic(name, partitions, replicas, config=config or {})])[name].result(60)
    eventually(lambda: len(client.list_topics(timeout=30).topics.get(name, _Absent).partitions) == partitions)
    return name


def delete_topic(address, name):
    client = admin(address)
    client.delete_topics([name])[name].result(60)
    eventually(lambda: name not in client.list_topics(timeout=30).topics)


def delete_records(address, topic, below):
    """Of partition 0."""
    client = admin(address)
    for future in client.delete_records([TopicPartition(topic, 0, below)]).values():
        future.result(60)


class _Absent:
    partitions = ()


def producer(address, **settings):
    defaults = {"bootstrap.servers": address, "enable.idempotence": True, "log_level": 0}
    return Producer(defaults | {key.replace("_", "."): value for key, value in settings.items()})


def produce(address, topic, events, *, partitions=1, **settings):
    """Sends dicts as JSON, and bytes or None as they are, round the partitions. Returns once all are in."""
    client, failures = producer(address, delivery_report_only_error=True, **settings), []
    for index, event in enumerate(events):
        value = json.dumps(event).encode() if isinstance(event, dict | list) else event
        client.produce(
            topic, value, partition=index % partitions, on_delivery=lambda e, _: failures.append(e)
        )
        if index % 50_000 == 49_999:
            client.flush(120)
    assert client.flush(120) == 0
    assert not any(failures), failures[:3]
