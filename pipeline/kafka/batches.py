"""From fetched bytes to the values of committed records, through aiokafka's compiled record batches."""

import gzip
import io
import struct
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import chain, islice
from operator import attrgetter
from typing import IO, Any

import lz4.frame
from aiokafka.codec import snappy_decode
from aiokafka.record.default_records import DefaultRecord, DefaultRecordBatch
from aiokafka.record.memory_records import MemoryRecords

from pipeline.events import cloudevents
from pipeline.events.records import Records
from pipeline.kafka.cluster import Fetched
from pipeline.kafka.errors import Unavailable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SLICE_RECORDS = 2048
SLICE_BYTES = 1 << 20
# aiokafka decompresses without a bound. It gets only runs of batches too small to do harm: 1,000 times
# this at worst. zstd has no such worst case.
RUN_BYTES = 32 << 10
WHOLE_BATCH_BYTES = 8 << 20
RECORD_BYTES = 32 << 20

# Base offset, length, magic, attributes, last offset delta, first and last timestamp, producer id.
HEADER = struct.Struct(">qi4xb4xhiqqq")
SIZE = struct.Struct(">8xi4xb4xh")
HEADER_BYTES, ATTRIBUTES_AT = 61, 22
CODEC, ZSTD, APPEND_TIME, TRANSACTIONAL, CONTROL = 7, 4, 8, 16, 32
OPENERS: dict[int, Callable[[io.BytesIO], Any]] = {
    0: lambda stream: stream,
    1: gzip.open,
    2: lambda stream: io.BytesIO(snappy_decode(stream.getvalue())),
    3: lz4.frame.open,
    ZSTD: zstd.open,
}
TOO_LARGE: list[tuple[str, bytes | None]] = [("", None)]
_offset = attrgetter("offset")

# Some records, the offset to read after them, and about how many bytes they hold.
Piece = tuple[list[Any], int, int]


def read_records(fetched: Fetched) -> Iterator[Records]:
    """Slices short enough for other tasks to run between them. Raises Unavailable at a damaged batch."""
    held: list[Any] = []
    end = reported = fetched.offset
    size = 0
    for records, after, piece_size in _pieces(fetched):
        if records and records[0].offset < end:
            del records[: bisect_left(records, end, key=_offset)]
        held += records
        end, size = max(end, after), size + piece_size
        if len(held) >= SLICE_RECORDS // 2 or size >= SLICE_BYTES:
            yield _slice(fetched, held, end)
            held, size, reported = [], 0, end
    if end > reported:
        yield _slice(fetched, held, end)


def _slice(fetched: Fetched, records: list[Any], end: int) -> Records:
    values = [record.value or b"" for record in records]
    gapless = not records or records[-1].offset - records[0].offset == len(records) - 1
    first = records[0].offset if records else end
    offsets = range(first, first + len(records)) if gapless else list(map(_offset, records))
    result = Records(fetched.partition, values, offsets, [record.timestamp for record in records], end)
    if any([record.headers for record in records]):  # noqa: C419 - a list is twice as fast
        for index, record in enumerate(records):
            try:
                if record.headers is TOO_LARGE:
                    result.faults[index] = f"the record is over {RECORD_BYTES:,} bytes"
                elif envelope := cloudevents.from_headers(record.headers):
                    result.envelopes[index] = envelope
            except UnicodeDecodeError:
                result.faults[index] = "a ce_ header is not UTF-8"
    return result


def _pieces(fetched: Fetched) -> Iterator[Piece]:
    data, at, run = fetched.batches, 0, 0
    aborts = sorted(fetched.aborted, key=lambda abort: -abort[1])
    aborting: set[int] = set()
    while at + SIZE.size <= len(data):
        length, magic, attributes = SIZE.unpack_from(data, at)
        end = at + 12 + length
        if end > len(data):
            break
        # Batches in the formats before Kafka 0.11 have no transactions and no zstd.
        plain = magic < 2 or (attributes & ~APPEND_TIME < ZSTD and length < RUN_BYTES)
        if not plain or end - run > RUN_BYTES:
            yield from _run(data[run:at], fetched)
            run = at if plain else end
        if not plain:
            base, _, _, _, last_delta, _, _, producer = HEADER.unpack_from(data, at)
            while aborts and aborts[-1][1] <= base + last_delta:
                aborting.add(aborts.pop()[0])
            if attributes & CONTROL:
                aborting.discard(producer)
            if attributes & CONTROL or (attributes & TRANSACTIONAL and producer in aborting):
                yield [], base + last_delta + 1, 0
            else:
                yield from _batch(data[at:end], fetched)
        at = end
    yield from _run(data[run:at], fetched)


def _run(data: bytes, fetched: Fetched) -> Iterator[Piece]:
    batches = list(iter(MemoryRecords(data).next_batch, None))
    _check(all([batch.validate_crc() for batch in batches]), fetched)  # noqa: C419
    try:
        records = list(chain.from_iterable(batches))
    except UnicodeDecodeError:
        at = 0
        while at < len(data):
            start, at = at, at + 12 + SIZE.unpack_from(data, at)[0]
            yield from _streamed(data[start:at])
        return
    if batches:
        yield records, batches[-1].next_offset, 8 * len(data)


def _batch(data: bytes, fetched: Fetched) -> Iterator[Piece]:
    batch = DefaultRecordBatch(data)
    _check(batch.validate_crc(), fetched)
    size = len(data)
    if batch.compression_type:
        body = _open(data).read(WHOLE_BATCH_BYTES)
        if (size := len(body)) == WHOLE_BATCH_BYTES:
            yield from _streamed(data)
            return
        header = bytearray(data[:HEADER_BYTES])
        header[ATTRIBUTES_AT] &= ~CODEC
        batch = DefaultRecordBatch(bytes(header) + body)
    try:
        rest = chain(batch)  # A batch refuses a second `iter`, which each `islice` would call.
        while len(records := list(islice(rest, SLICE_RECORDS))) == SLICE_RECORDS:
            yield records, records[-1].offset + 1, size
        yield records, batch.next_offset, size
    except UnicodeDecodeError:
        yield from _streamed(data)


def _streamed(data: bytes) -> Iterator[Piece]:
    """A record at a time, for a batch that is huge or has a header key that aiokafka raises on."""
    base, _, _, attributes, last_delta, first_time, last_time, _ = HEADER.unpack_from(data)
    stream = _open(data)
    for _ in range(int.from_bytes(data[HEADER_BYTES - 4 : HEADER_BYTES])):
        length = _varint(stream)
        start = stream.tell()
        stream.read(1)
        time_delta, offset = _varint(stream), base + _varint(stream)
        value, headers = None, TOO_LARGE
        if length <= RECORD_BYTES:
            _, value = _bytes(stream), _bytes(stream)
            headers = [
                ((_bytes(stream) or b"").decode(errors="replace"), _bytes(stream))
                for _ in range(_varint(stream))
            ]
        stream.seek(start + length)
        timestamp = last_time if attributes & APPEND_TIME else first_time + time_delta
        yield [DefaultRecord(offset, timestamp, 0, None, value, headers)], offset + 1, length
    yield [], base + last_delta + 1, 0


def _open(data: bytes) -> IO[bytes]:
    stream: IO[bytes] = OPENERS[data[ATTRIBUTES_AT] & CODEC](io.BytesIO(data[HEADER_BYTES:]))
    return stream


def _varint(stream: IO[bytes]) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) & 128:
        number, shift = number | (byte & 127) << shift, shift + 7
    number |= byte << shift
    return (number >> 1) ^ -(number & 1)


def _bytes(stream: IO[bytes]) -> bytes | None:
    return stream.read(length) if (length := _varint(stream)) >= 0 else None


def _check(intact: bool, fetched: Fetched) -> None:
    if not intact:
        raise Unavailable(
            f"a batch of {fetched.partition} at or after offset {fetched.offset} fails its checksum"
        )
