"""CloudEvents: the attributes come from the envelope and all other fields from the data."""

import base64
from collections.abc import Iterable

import msgspec

from pipeline.events.documents import BOM
from pipeline.events.records import Envelope
from pipeline.events.shapes import ENVELOPE, members, scalar

HEADERS = (b"ce_type", b"ce_id", b"ce_source", b"ce_time", b"content-type")

Members = dict[str, msgspec.Raw]


class Structured(Envelope, kw_only=True, gc=False):
    """The usual structured form, for the fast lane."""

    specversion: str
    data: msgspec.Raw
    data_base64: None = None


def from_headers(headers: Iterable[tuple[str, bytes | None]]) -> Envelope | None:
    """The envelope of a message in binary mode. Raises UnicodeDecodeError."""
    named = {name.lower().encode(): value for name, value in headers}
    return _envelope(*(named.get(name) or b"" for name in HEADERS))


def from_header_columns(columns: list[list[bytes]]) -> tuple[dict[int, Envelope], dict[int, str]]:
    """From each of HEADERS for many records: by index, their envelopes, and why some have none."""
    envelopes, faults = {}, {}
    for index, values in enumerate(zip(*columns, strict=True)):
        try:
            if envelope := _envelope(*values):
                envelopes[index] = envelope
        except UnicodeDecodeError:
            faults[index] = "a ce_ header is not UTF-8"
    return envelopes, faults


def _envelope(kind: bytes, name: bytes, source: bytes, time: bytes, content_type: bytes) -> Envelope | None:
    # A structured record may repeat its attributes as headers.
    if not kind or content_type[:23].lower() == b"application/cloudevents":
        return None
    return Envelope(kind.decode(), name.decode() or None, source.decode() or None, time.decode() or None)


def unwrap(found: Members) -> tuple[Envelope, Members]:
    """Opens any structured CloudEvent. Raises what msgspec raises when data in text or base64 is not JSON."""
    envelope = Envelope(*(scalar(found[name]) if name in found else None for name in ENVELOPE))
    data: bytes | msgspec.Raw = found.get("data", b"null")
    if isinstance(encoded := scalar(found["data_base64"]) if "data_base64" in found else None, str):
        try:
            data = base64.b64decode(encoded)
        except ValueError:
            raise msgspec.DecodeError("data_base64 is not base64") from None
    elif isinstance(text := scalar(msgspec.Raw(data)), str):
        data = text.encode()
    body = bytes(data).removeprefix(BOM).lstrip()
    return envelope, (members(body) or {}) if body.startswith(b"{") else {}


def structured(envelope: Envelope, data: bytes) -> bytes:
    """A record in binary mode as one JSON object, so that it can stand in a file."""
    attributes = {name: value for name in ENVELOPE if (value := getattr(envelope, name)) is not None}
    payload = msgspec.Raw(data.removeprefix(BOM).strip() or b"null")
    return msgspec.json.encode({"specversion": "1.0", **attributes, "data": payload})
