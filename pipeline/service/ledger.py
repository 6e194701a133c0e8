"""A replica's view of the group's ledger: it follows the topic, and appends to it."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.errors import Failure
from pipeline.kafka.cluster import OutOfRange
from pipeline.kafka.errors import Unavailable
from pipeline.kafka.ledger_topic import LedgerTopic
from pipeline.ledger import frames
from pipeline.ledger.fold import BaseSearch, Fold, Folded
from pipeline.ledger.frames import Kind, UnreadableLedger
from pipeline.ledger.records import Marker, Record
from pipeline.service.retry import Signal, Troubles

log = logging.getLogger(__name__)

POLL_SECONDS = 3.0
READ_BACK_SECONDS = 5.0
# Compressing more than this would hold up heartbeats and scrapes, so a thread does it.
THREAD_BYTES = 1 << 20


class NoLedger(Failure):
    pass


async def load(topic: LedgerTopic) -> Fold:
    """Folds the ledger up to its present end, from its newest snapshot."""
    first, end = await topic.start(), await topic.end()
    search, searched, fold = BaseSearch(first), end, None
    while fold is None and searched > first:
        below, searched = searched, max(first, searched - max(end - searched, 16))
        async for offset, _, message in topic.read(searched, below):
            search.take(offset, message)
        fold = search.fold()
    if fold is None and first > 0:
        raise UnreadableLedger(
            f"topic {topic.name} has lost its start and holds no snapshot, so its totals cannot be rebuilt. "
            + frames.WAY_OUT
        )
    if fold is None:
        raise NoLedger(f"topic {topic.name} holds no ledger")
    async for item in topic.read(fold.offset, end):
        fold.take(*item)
        await asyncio.sleep(0)
    fold.foreign = -1
    return fold


async def begin(topic: LedgerTopic, at: int) -> bool:
    """Starts a new ledger, if no other message gets to the offset `at` first."""
    [frame] = frames.frames(Kind.START, os.urandom(8), os.urandom(8), at=at)
    return await topic.append(frame) == at


@dataclass
class _Write:
    applied: bool | None = None
    # For a marker: its offset, and the totals there.
    snapshot: tuple[int, bytes] | None = None


class Ledger:
    """`fold` is None until the ledger is loaded, and again while it is reloaded."""

    def __init__(
        self, topic: LedgerTopic, troubles: Troubles, observer: Callable[[Folded], None] | None = None
    ) -> None:
        self.topic = topic
        self.fold: Fold | None = None
        self.changed = Signal()
        # When the last record was folded as it arrived.
        self.heard = -float("inf")
        self._troubles = troubles
        self._observer = observer
        self._writes: dict[bytes, _Write] = {}

    async def loaded(self) -> Fold:
        await self.changed.until(lambda: self.fold)
        assert self.fold is not None
        return self.fold

    async def follow(self) -> None:
        while True:
            await self._troubles.persist("reading the ledger", self._step)

    async def _step(self) -> None:
        fold = self.fold = self.fold or await self._open()
        self.changed.notify()
        try:
            async for offset, timestamp, message in self.topic.poll(fold.offset, POLL_SECONDS):
                if folded := fold.take(offset, timestamp, message):
                    self._note(fold, folded)
                if fold.foreign >= 0:
                    raise OutOfRange
                self.changed.notify()
                await asyncio.sleep(0)
        except OutOfRange:
            log.warning(
                "topic %s does not go on from where this replica was; loading it again", self.topic.name
            )
            self.fold = None
            raise Unavailable("the ledger is being loaded again") from None
        except UnreadableLedger:
            self.fold = None
            raise
        except Unavailable:
            if not await self.topic.exists():
                log.error(
                    "topic %s was deleted, and the totals with it; counting starts again", self.topic.name
                )
                self.fold = None
            raise
        finally:
            self.changed.notify()

    async def _open(self) -> Fold:
        await self.topic.ensure()
        while True:
            end = await self.topic.end()
            try:
                return await load(self.topic)
            except NoLedger:
                await begin(self.topic, end)

    def _note(self, fold: Fold, folded: Folded) -> None:
        self.heard = time.monotonic()
        write = self._writes.get(folded.write)
        if write and write.applied is None:
            write.applied = folded.applied
            if isinstance(folded.record, Marker):
                write.snapshot = fold.offset - 1, frames.encode(fold.totals.snapshot())
        if self._observer:
            self._observer(folded)

    async def current(self) -> Fold:
        """The fold, once it holds all that was in the ledger when this was called. Raises Failure."""
        if (fold := self.fold) is None:
            raise Unavailable(self._troubles.current.get("reading the ledger", "the ledger is being loaded"))
        folded = fold.offset
        try:
            end = await self.topic.end()
        except Unavailable:
            # A leader that has moved or a connection that has expired costs no scrape.
            end = await self.topic.end()
        if end < folded:
            raise Unavailable("the ledger's leader is behind what this replica has read")
        await self.changed.until(lambda: self.fold is not fold or fold.offset >= end)
        if self.fold is not fold:
            raise Unavailable("the ledger is being loaded again")
        return fold

    async def append(self, record: Record) -> bool:
        """Sends the record until it is read back. False if it was passed over, or the ledger was reloaded."""
        return bool((await self._append(record)).applied)

    async def _append(self, record: Record) -> _Write:
        if (fold := self.fold) is None:
            return _Write()
        ledger, name, write = fold.ledger, os.urandom(8), _Write()

        def is_over() -> bool:
            return write.applied is not None or self.fold is not fold or fold.ledger != ledger

        async def send() -> None:
            for part in parts:
                if is_over():
                    return
                last = await self.topic.append(part)
            # Read past and still not whole: a marker came between the parts.
            await self.changed.until(lambda: is_over() or fold.offset > last, READ_BACK_SECONDS)

        self._writes[name] = write
        try:
            parts = await _frames(Kind.RECORD, ledger, name, frames.encode(record))
            while not is_over():
                await self._troubles.persist("writing to the ledger", send)
            return write
        finally:
            del self._writes[name]

    async def snapshot(self) -> None:
        """Writes one and, once it is read back, deletes what lies below the one before. Raises Failure."""
        fold = await self.loaded()
        ledger, marker = fold.ledger, await self._append(Marker())
        if marker.snapshot is None:
            return
        at, encoded = marker.snapshot
        for part in await _frames(Kind.SNAPSHOT, ledger, os.urandom(8), encoded, at):
            if self.fold is not fold:
                return
            await self.topic.append(part)
        if await self.changed.until(lambda: fold.bases[-1] == at, READ_BACK_SECONDS) and self.fold is fold:
            await self.topic.trim(fold.bases[0])


async def _frames(kind: Kind, ledger: bytes, write: bytes, encoded: bytes, at: int = 0) -> list[bytes]:
    if len(encoded) > THREAD_BYTES:
        return await asyncio.to_thread(frames.frames, kind, ledger, write, encoded, at)
    return frames.frames(kind, ledger, write, encoded, at)
