"""Records and snapshots as Kafka messages: a fixed header, then a piece of zstd-compressed msgpack."""

import struct
import sys
from enum import IntEnum
from typing import NamedTuple, TypeVar

import msgspec

from pipeline.errors import Failure
from pipeline.ledger.records import Record
from pipeline.ledger.totals import Snapshot

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMAT = 1
MAGIC = b"SMLG"
PART_BYTES = 512 << 10
HEADER = struct.Struct(">4sBB8s8sqII")
WAY_OUT = "To count again from the oldest events that Kafka has, run `schedmetrics reset --recount`"

T = TypeVar("T")

_records: msgspec.msgpack.Decoder[Record] = msgspec.msgpack.Decoder(Record)
_snapshots = msgspec.msgpack.Decoder(Snapshot)


class UnreadableLedger(Failure):
    pass


class Kind(IntEnum):
    # Begins a ledger if it lands at the offset `at`, so a second copy does nothing. All before it is void.
    START = 0
    RECORD = 1
    # The totals as they were after the marker at the offset `at`.
    SNAPSHOT = 2


class Frame(NamedTuple):
    """Part `part` of the `parts` of one write to the ledger with the id `ledger`."""

    kind: int
    ledger: bytes
    write: bytes
    at: int
    part: int
    parts: int
    piece: bytes


def encode(item: Record | Snapshot) -> bytes:
    return msgspec.msgpack.encode(item)


def frames(kind: Kind, ledger: bytes, write: bytes, encoded: bytes = b"", at: int = 0) -> list[bytes]:
    packed = zstd.compress(encoded, 1)
    pieces = [packed[start : start + PART_BYTES] for start in range(0, len(packed), PART_BYTES)]
    return [
        HEADER.pack(MAGIC, FORMAT, kind, ledger, write, at, part, len(pieces)) + piece
        for part, piece in enumerate(pieces)
    ]


def parse(message: bytes) -> Frame | None:
    """None for something that a stranger wrote to the topic."""
    if len(message) < HEADER.size or not message.startswith(MAGIC):
        return None
    _, version, *fields = HEADER.unpack_from(message)
    if version > FORMAT:
        raise UnreadableLedger(
            f"the ledger is in format {version}, and this release reads {FORMAT}; upgrade it"
        )
    return Frame(*fields, message[HEADER.size :])  # type: ignore[call-arg]


def decode_record(packed: bytes) -> Record:
    return _decode(_records, packed)


def decode_snapshot(packed: bytes) -> Snapshot:
    return _decode(_snapshots, packed)


def _decode(decoder: msgspec.msgpack.Decoder[T], packed: bytes) -> T:
    try:
        return decoder.decode(zstd.decompress(packed))
    except (zstd.ZstdError, msgspec.DecodeError) as error:
        raise UnreadableLedger(f"the ledger holds a damaged record ({error}). {WAY_OUT}") from None


class Assembler:
    """Puts the parts of writes together, whatever their order and however often they come."""

    def __init__(self) -> None:
        self._pieces: dict[bytes, dict[int, bytes]] = {}

    def add(self, frame: Frame) -> bytes | None:
        """The whole write, if this part completes it."""
        pieces = self._pieces.setdefault(frame.write, {})
        pieces[frame.part] = frame.piece
        if len(pieces) < frame.parts:
            return None
        del self._pieces[frame.write]
        return b"".join(piece for _, piece in sorted(pieces.items()))
