"""CloudEvents: the attributes come from the envelope and all other fields from the data."""

import base64
from collections.abc import Iterable

import msgspec

from pipeline.events.documents import BOM
from pipeline.events.records import Envelope
from pipeline.events.shapes import ENVELOPE, members, scalar

Members = dict[str, msgspec.Raw]


class Structured(Envelope, kw_only=True, gc=False):
    """The usual structured form, for the fast lane."""

    specversion: str
    data: msgspec.Raw


def from_headers(headers: Iterable[tuple[str, bytes | None]]) -> Envelope | None:
    """The envelope of a record in binary mode. Raises UnicodeDecodeError."""
    named = dict(headers)
    content_type = named.get("content-type") or named.get("Content-Type") or b""
    # A structured record may repeat its attributes as headers.
    if not (kind := named.get("ce_type")) or content_type.lower().startswith(b"application/cloudevents"):
        return None
    name, source, time = named.get("ce_id"), named.get("ce_source"), named.get("ce_time")
    return Envelope(
        kind.decode(),
        name.decode() if name else None,
        source.decode() if source else None,
        time.decode() if time else None,
    )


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
