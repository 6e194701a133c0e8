"""Metadata with topic ids, which tell a re-created topic from the old one. aiokafka stops short of them."""

from io import BytesIO
from typing import Any, NamedTuple

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v1, MetadataRequest_v4
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema

NO_ID = bytes(16)
TEXT = CompactString("utf-8")


class _Uuid:
    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(16)


_NUMBERS = CompactArray(Int32)
_PARTITIONS = CompactArray(
    *[("error_code", Int16), ("partition", Int32), ("leader", Int32), ("leader_epoch", Int32)],
    *[("replicas", _NUMBERS), ("isr", _NUMBERS), ("offline_replicas", _NUMBERS)],
    tagged_fields=(),
)
_TOPICS = CompactArray(
    *[("error_code", Int16), ("topic", TEXT), ("topic_id", _Uuid), ("is_internal", Boolean)],
    *[("partitions", _PARTITIONS), ("authorized_operations", Int32)],
    tagged_fields=(),
)
_BROKERS = CompactArray(("node_id", Int32), ("host", TEXT), ("port", Int32), ("rack", TEXT), tagged_fields=())


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 11
    SCHEMA = Schema(
        *[("throttle_time_ms", Int32), ("brokers", _BROKERS), ("cluster_id", TEXT), ("controller_id", Int32)],
        ("topics", _TOPICS),
        tagged_fields=(),
    )


class _WithIds(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE, FLEXIBLE_VERSION = 3, 11, _Answer, True
    SCHEMA = Schema(
        ("topics", CompactArray(("topic_id", _Uuid), ("name", TEXT), tagged_fields=())),
        *[("allow_auto_topic_creation", Boolean), ("include_topic_authorized_operations", Boolean)],
        tagged_fields=(),
    )


class Metadata(Request[MetadataRequest_v1 | MetadataRequest_v4 | _WithIds]):  # type: ignore[misc]
    """Asks about `topics` (None: all), and creates none where the broker can be told so."""

    API_KEY = 3

    def __init__(self, topics: list[str] | None) -> None:
        self._topics = topics

    def build(self, version: Any) -> Any:
        if version is _WithIds:
            return version(self._topics and [(NO_ID, topic) for topic in self._topics], False, False)
        return version(self._topics, False) if version is MetadataRequest_v4 else version(self._topics)


class PartitionInfo(NamedTuple):
    """Brokers are given by id."""

    number: int
    leader: int
    replicas: list[int]
    in_sync: list[int]


def topics_in(answer: Any) -> list[tuple[int, str, str, list[PartitionInfo]]]:
    """Each topic's error code, name, id (empty before Kafka 2.8) and partitions."""
    if isinstance(answer, _Answer):
        return [
            (code, name, "" if id_ == NO_ID else id_.hex(), [PartitionInfo(*p[1:3], *p[4:6]) for p in parts])
            for code, name, id_, _, parts, *_ in answer.topics
        ]
    return [
        (code, name, "", [PartitionInfo(*p[1:5]) for p in parts]) for code, name, _, parts in answer.topics
    ]
