"""From fetched bytes to committed records: checksums, transactions, and decompression within a bound."""

import gzip
import io
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any

import lz4.frame
import numpy as np
from aiokafka.codec import snappy_decode
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c
from isal import igzip

from pipeline.events import cloudevents
from pipeline.events.records import Records
from pipeline.kafka.cluster import Fetched
from pipeline.kafka.errors import Unavailable
from pipeline.kafka.framing import Framed, next_record

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SLICE_BYTES = 768 << 10
SLICE_RECORDS = 8192
WHOLE_BATCH_BYTES = 8 << 20
RECORD_BYTES = 32 << 20

# Base offset, length, magic, checksum, attributes, last offset delta, first and last time, producer, count.
HEADER = struct.Struct(">qi4xbIhiqqq6xi")
MAGIC_AT, CHECKED_FROM = 16, 21
CODEC, APPEND_TIME, TRANSACTIONAL, CONTROL = 7, 8, 16, 32

# By codec: how to decompress at once, how many times larger that can make a batch, and how to stream it.
CODECS: list[tuple[Callable[[bytes], Any], int, Callable[[io.BytesIO], Any]]] = [
    (bytes, 1, lambda stream: stream),
    (igzip.decompress, 1032, gzip.open),
    (snappy_decode, 32, lambda stream: io.BytesIO(snappy_decode(stream.getvalue()))),
    (lz4.frame.decompress, 256, lz4.frame.open),
    (zstd.decompress, 32768, zstd.open),
]

# Records end to end; how many; the offset and time that theirs are relative to; whether their times count;
# whether they still have their values; and the offset to read after the batch, or -1 if more of it follows.
# A plain tuple, because a producer that does not batch makes one for every event.
Piece = tuple[bytes, int, int, int, bool, bool, int]


def read_records(fetched: Fetched) -> Iterator[Records]:
    """Slices short enough for other tasks to run between them. Raises Unavailable at a damaged batch."""
    held: list[Piece] = []
    start, size, count = fetched.offset, 0, 0
    try:
        for piece in _pieces(fetched.batches, fetched.aborted):
            held.append(piece)
            size, count = size + len(piece[0]), count + piece[1]
            if size >= SLICE_BYTES or count >= SLICE_RECORDS:
                if (records := _slice(fetched, held, start)).end > start:
                    yield records
                held, start, size, count = [], records.end, 0, 0
        if held and (records := _slice(fetched, held, start)).end > start:
            yield records
    except (IndexError, OSError, EOFError, RuntimeError, zstd.ZstdError) as error:
        raise Unavailable(
            f"a batch of {fetched.partition} at or after offset {start} is damaged: {error}"
        ) from None


def _slice(fetched: Fetched, pieces: list[Piece], start: int) -> Records:
    """The records from the offset `start` on. A batch can begin before it."""
    bodies, counts, bases, times, timed, whole, afters = zip(*pieces, strict=True)
    end, count = max(start, *afters), sum(counts)
    if not count:
        return Records(fetched.partition, [], [], [], end)
    framed = Framed(bodies, count)
    offsets = np.repeat(bases, counts) + framed.offset_deltas
    timestamps = np.repeat(times, counts) + framed.time_deltas * np.repeat(timed, counts)
    first, last = int(offsets.searchsorted(start)), int(offsets[-1])
    if first == count:
        return Records(fetched.partition, [], [], [], end)
    headers = framed.headers(cloudevents.HEADERS) if framed.may_have_header(cloudevents.HEADERS[0]) else []
    gapless = range(int(offsets[first]), last + 1)
    records = Records(
        fetched.partition,
        framed.values(first),
        gapless if len(gapless) == count - first else offsets[first:].tolist(),
        timestamps[first:].data,
        max(end, last + 1),
    )
    if headers:
        records.envelopes, records.faults = cloudevents.from_header_columns([h[first:] for h in headers])
    if not all(whole):
        for index in np.flatnonzero(~np.repeat(whole, counts)[first:]).tolist():
            records.faults[index] = f"the record is over {RECORD_BYTES:,} bytes"
    return records


def _pieces(data: bytes, aborted: list[tuple[int, int]]) -> Iterator[Piece]:
    aborts = sorted(aborted, key=lambda abort: -abort[1])
    aborting: set[int] = set()
    end = 0
    while (at := end) + MAGIC_AT < len(data):
        if data[at + MAGIC_AT] < 2:
            end = at + 12 + int.from_bytes(data[at + 8 : at + 12])
            yield from _pieces(_upgraded(data[at:end]), [])
            continue
        if at + HEADER.size > len(data):
            return
        base, length, _, checksum, flags, last_delta, time, last_time, producer, count = HEADER.unpack_from(
            data, at
        )
        end, after = at + 12 + length, base + last_delta + 1
        if end > len(data):
            return
        if calc_crc32c(data[at + CHECKED_FROM : end]) != checksum:
            raise IndexError("it fails its checksum")
        if flags & TRANSACTIONAL:
            while aborts and aborts[-1][1] < after:
                aborting.add(aborts.pop()[0])
            if flags & CONTROL:
                aborting.discard(producer)
        if flags & CONTROL or (flags & TRANSACTIONAL and producer in aborting) or not count:
            yield b"", 0, base, time, True, True, after
            continue
        timed = not flags & APPEND_TIME
        time, packed = time if timed else last_time, data[at + HEADER.size : end]
        at_once, growth, as_stream = CODECS[flags & CODEC]
        bounded = length * growth < WHOLE_BATCH_BYTES
        body = at_once(packed) if bounded else as_stream(io.BytesIO(packed)).read(WHOLE_BATCH_BYTES)
        if len(body) < WHOLE_BATCH_BYTES:
            yield body, count, base, time, timed, True, after
            continue
        stream = as_stream(io.BytesIO(packed))
        for left in reversed(range(count)):
            record, whole = next_record(stream, RECORD_BYTES)
            yield record, 1, base, time, timed, whole, -1 if left else after


def _upgraded(data: bytes) -> bytes:
    """A message set in a format from before Kafka 0.11, as a batch in today's. Empty if it is cut off."""
    if (old := MemoryRecords(data).next_batch()) is None:
        return b""
    if not old.validate_crc():
        raise IndexError("it fails its checksum")
    records, batch = list(old), DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 2**31 - 1)
    for record in records:
        batch.append(record.offset - records[0].offset, record.timestamp or 0, None, record.value, [])
    return records[0].offset.to_bytes(8) + bytes(batch.build()[8:])  # type: ignore[no-any-return]
