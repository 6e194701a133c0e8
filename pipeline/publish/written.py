"""Kafka keys for events that are already JSON: those in a file or a request body."""

from contextlib import suppress

import msgspec

from pipeline.events.cloudevents import unwrap
from pipeline.events.documents import BOM, UNREADABLE, is_json, split
from pipeline.events.shapes import members, scalar
from pipeline.publish.routing import cluster_key, record_key


class Head(msgspec.Struct, gc=False):
    type: object = None
    cluster: object = None
    id: object = None
    specversion: object = None
    data: msgspec.Raw = msgspec.Raw()


_head = msgspec.json.Decoder(Head).decode


def key_of(value: bytes) -> bytes:
    """Raises one of `UNREADABLE` if `value` is not JSON."""
    try:
        head = _head(value)
        if head.specversion is not None:
            head.cluster = _cluster_in_data(head, value)
    except UNREADABLE:
        # Not an object, a number out of range, a byte-order mark, or two events on one line.
        if not is_json(value.removeprefix(BOM)):
            raise
        first = split(value).values[:1]
        return key_of(first[0]) if first and first != [value] else cluster_key(None)
    kind = head.type.strip() if isinstance(head.type, str) else ""
    # These events share a timestamp, so only the log can order those that a team's own gauge reads.
    return record_key(kind, head.cluster, head.id) or cluster_key(head.cluster) + b"/" + kind.encode()


def _cluster_in_data(head: Head, value: bytes) -> object:
    with suppress(*UNREADABLE):
        return _head(head.data).cluster
    with suppress(*UNREADABLE):
        data = unwrap(members(value) or {})[1]
        return scalar(data["cluster"]) if "cluster" in data else None
    return None
