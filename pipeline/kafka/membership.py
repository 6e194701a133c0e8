"""Membership of the consumer group. It only shares out the partitions: nothing is read through it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors

from pipeline.events.records import Partition
from pipeline.kafka.errors import CLIENT_ERRORS, Unavailable, explain
from pipeline.kafka.settings import KafkaSettings

SESSION_MS = 7000
HEARTBEAT_MS = 1000
CALL_SECONDS = 10.0
LEAVE_SECONDS = 2.0
NEVER_MS = 2**31 - 1

# aiokafka shields a commit from our deadline. When it fails later, asyncio would log that with a traceback.
logging.getLogger("asyncio").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], errors.KafkaError))
)


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """`topics` gives their numbers of partitions; for others, make a new member.

    `assigned` is None during a rebalance, and another object after each.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        group: str,
        topics: Mapping[str, int],
        name: str,
        changed: Callable[[], None],
    ) -> None:
        self.assigned: frozenset[Partition] | None = None
        self._doing = f"join consumer group {group}"
        self._topics, self._changed = topics, changed
        try:
            options = kafka.options()
        except CLIENT_ERRORS as error:
            raise explain(error, self._doing) from error
        self._consumer = AIOKafkaConsumer(
            bootstrap_servers=kafka.bootstrap_servers,
            client_id=name,
            group_id=group,
            enable_auto_commit=False,
            session_timeout_ms=SESSION_MS,
            heartbeat_interval_ms=HEARTBEAT_MS,
            rebalance_timeout_ms=SESSION_MS,
            request_timeout_ms=2 * SESSION_MS,
            max_poll_interval_ms=NEVER_MS,
            consumer_timeout_ms=NEVER_MS,
            # Its metadata requests would create a topic again that someone has just deleted.
            metadata_max_age_ms=NEVER_MS,
            retry_backoff_ms=250,
            **options,
        )
        self._consumer.subscribe(list(topics), listener=self)

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.assigned = None

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._consumer.pause(*assigned)
        self.assigned = frozenset(Partition(item.topic, item.partition) for item in assigned)
        self._changed()

    async def join(self) -> None:
        try:
            async with asyncio.timeout(2 * CALL_SECONDS):
                await self._consumer.start()
        except CLIENT_ERRORS as error:
            raise explain(error, self._doing) from error
        # This member may be the one that shares out the partitions, and it does not look at them again.
        if any(len(self._consumer.partitions_for_topic(t) or ()) < n for t, n in self._topics.items()):
            raise Unavailable(f"cannot {self._doing}: a broker does not know all partitions yet")

    async def commit(self, offsets: Mapping[Partition, int]) -> None:
        """For lag tools; the offsets are never read. Raises what has gone wrong in the background."""
        owned = {
            TopicPartition(p.topic, p.number): n for p, n in offsets.items() if p in (self.assigned or ())
        }
        try:
            async with asyncio.timeout(CALL_SECONDS):
                await self._consumer.getmany()
                if owned:
                    await self._consumer.commit(owned)
        except (errors.CommitFailedError, errors.IllegalStateError):
            pass  # A rebalance has begun.
        except CLIENT_ERRORS as error:
            raise explain(error, self._doing) from error

    async def leave(self) -> None:
        """aiokafka's `stop` can hang, or raise even CancelledError, so it gets a deadline and no say."""
        consumer = self._consumer
        try:
            await _attempt(consumer.stop())
        finally:
            for name in ("_coordination_task", "_heartbeat_task", "_commit_refresh_task"):
                if task := getattr(consumer._coordinator, name, None):
                    task.cancel()
            await _attempt(
                consumer._client.close(), *[consumer._fetcher.close()] if consumer._fetcher else []
            )


async def _attempt(*calls: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        await asyncio.wait(tasks, timeout=LEAVE_SECONDS)
    finally:
        for task in tasks:
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            task.cancel()
