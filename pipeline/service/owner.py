"""Turns the owned partitions' events into entries, one in flight at a time, and mends their positions."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection
from functools import partial

from pipeline.events.records import Partition, Rejection
from pipeline.kafka.cluster import EARLIEST, Cluster, Topic
from pipeline.ledger.records import Cause, Jump, Open, Position
from pipeline.ledger.reducer import Reducer
from pipeline.ledger.totals import Totals
from pipeline.service.ledger import Ledger
from pipeline.service.meters import Meters
from pipeline.service.reader import Reader
from pipeline.service.retry import Signal, Troubles

log = logging.getLogger(__name__)

ENTRY_SECONDS = 0.2
# Far behind, nobody is waiting for the next event, and fewer entries cost less.
BEHIND_ENTRY_SECONDS = 2.0
BEHIND_OFFSETS = 50_000
LOOK_SECONDS = 1.0
FAILED_PAUSE = 0.2

JUMP_MESSAGES: dict[Cause, str] = {
    "deleted": "Kafka deleted offsets {start} to {offset} of {partition} before they were read",
    "recreated": "the topic of {partition} was created again; reading the new one from its start",
    "truncated": "{partition} was cut back from offset {start} to {offset}; going on from there",
}


class Owner:
    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        troubles: Troubles,
        meters: Meters,
        report: Callable[[list[tuple[Rejection, bytes]]], None],
    ) -> None:
        self._cluster, self._ledger, self._troubles = cluster, ledger, troubles
        self._meters, self._report = meters, report
        self.changed = Signal()
        self.reader: Reader | None = None
        self.stopping = False

    async def run(self, assigned: Callable[[], frozenset[Partition] | None]) -> None:
        """Returns after a last entry once `stopping` is set."""
        while not self.stopping:
            await self.changed.until(lambda: self.stopping or assigned(), LOOK_SECONDS)
            if partitions := assigned():
                await self._own(partitions, assigned)

    async def _own(
        self, partitions: frozenset[Partition], assigned: Callable[[], frozenset[Partition] | None]
    ) -> None:
        """Starts where the totals stand, and goes on for as long as its entries apply."""
        mended = await self._troubles.persist(
            "finding where to read from", partial(self._mend, partitions, ())
        )
        if not mended or (fold := self._ledger.fold) is None or not fold.totals.state.digest:
            await asyncio.sleep(FAILED_PAUSE)
            return
        totals = fold.totals
        reducer = Reducer(
            totals, [partition for partition in partitions if partition in totals.state.positions]
        )
        reader = Reader(self._cluster, reducer, self._troubles, self.changed, self._meters.consumed)
        # A partition that had no leader could not be opened, and is tried again then.
        reopen = math.inf if len(reducer.positions) == len(partitions) else time.monotonic() + LOOK_SECONDS

        def must_end() -> bool:
            # During a rebalance it goes on. If another replica has begun too, the ledger keeps one.
            # After one it starts again even with the same partitions, since their topic may be another.
            rebalanced = assigned() is not None and assigned() is not partitions
            return self.stopping or bool(reader.lost) or rebalanced or time.monotonic() > reopen

        async with asyncio.TaskGroup() as tasks:
            self.reader, reading = reader, tasks.create_task(reader.run())
            try:
                await self._write_entries(reader, totals, must_end)
            finally:
                self.reader = None
                reading.cancel()
        if reader.lost:
            await self._troubles.persist(
                "finding where to read from", partial(self._mend, partitions, reader.lost)
            )
            await asyncio.sleep(FAILED_PAUSE)

    async def _write_entries(self, reader: Reader, totals: Totals, must_end: Callable[[], bool]) -> None:
        reducer, began, ending = reader.reducer, -math.inf, False

        def is_urgent() -> bool:
            return reducer.is_full or must_end()

        def is_wanted() -> bool:
            lag = sum(end - reducer.positions[partition].offset for partition, end in reader.ends.items())
            return lag <= BEHIND_OFFSETS or is_urgent()

        while not ending:
            await self.changed.until(lambda: reducer.has_work or must_end(), LOOK_SECONDS)
            await self.changed.until(is_urgent, max(began + ENTRY_SECONDS - time.monotonic(), 0))
            await self.changed.until(is_wanted, max(began + BEHIND_ENTRY_SECONDS - time.monotonic(), 0))
            ending, began, fold = must_end(), time.monotonic(), self._ledger.fold
            if not (fold and fold.totals is totals and reducer.follows(totals)):
                return
            if reducer.has_work and not await self._write(reducer):
                return

    async def _write(self, reducer: Reducer) -> bool:
        entry, rejected = reducer.take_entry(time.time())
        self.changed.notify()
        # Asked after the reading, so an unchanged id shows that these events are from the same topic.
        names = {span.partition.topic for span in entry.spans}
        topics = await self._troubles.persist("checking the topics", partial(self._cluster.describe, names))
        if any(_is_another(topics.get(span.partition.topic), span.start) for span in entry.spans):
            return False
        with self._meters.append_seconds.time():
            applied = await self._ledger.append(entry)
        if applied:
            self._report(rejected)
        else:
            self._meters.passed_over.inc()
        return applied

    async def _mend(self, partitions: Collection[Partition], lost: Collection[Partition]) -> bool:
        """Gives every partition a position that can be read from. False if the ledger did not take it."""
        # A copy from before the question, so that no answer is older than the position it is held against.
        positions = dict((await self._ledger.loaded()).totals.state.positions)
        topics = await self._cluster.describe(partition.topic for partition in partitions)
        present = [p for p in partitions if p.topic in topics and topics[p.topic].leaders.get(p.number)]
        new = [partition for partition in present if partition not in positions]
        starts = await self._cluster.offsets(new, EARLIEST)
        opened = [
            (partition, Position(0, starts[partition], 0, topics[partition.topic].id)) for partition in new
        ]
        jumps = [
            await self._jump(p, positions[p], topics[p.topic], p in lost) for p in present if p not in starts
        ]
        if opened and not await self._ledger.append(Open(opened)):
            return False
        for jump in filter(None, jumps):
            if not await self._ledger.append(jump):
                return False
            if message := JUMP_MESSAGES.get(jump.cause):
                log.error(
                    message.format(partition=jump.partition, start=jump.start.offset, offset=jump.offset)
                )
        return bool(present)

    async def _jump(
        self, partition: Partition, position: Position, topic: Topic, is_lost: bool
    ) -> Jump | None:
        jump = partial(Jump, partition, position)
        if not (is_lost or _is_another(topic, position)):
            # A broker from before topic ids has been upgraded.
            return (
                jump(position.offset, topic.id, "identified") if topic.id and not position.topic_id else None
            )
        first = (await self._cluster.offsets([partition], EARLIEST))[partition]
        end = await self._cluster.confirmed_end(partition)
        if _is_another(topic, position) or (position.offset > end and not topic.id):
            return jump(first, topic.id, "recreated")
        if position.offset < first:
            return jump(first, position.topic_id, "deleted")
        return jump(end, position.topic_id, "truncated") if position.offset > end else None


def _is_another(topic: Topic | None, position: Position) -> bool:
    known = ("", position.topic_id, position.former_topic_id)
    return topic is not None and bool(position.topic_id) and topic.id not in known
