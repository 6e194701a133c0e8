"""Copies rejected events to a topic, as far as that can be done without holding up the good ones."""

from pipeline.errors import Failure
from pipeline.events.records import Rejection
from pipeline.kafka.errors import RecordRefused
from pipeline.kafka.producer import EventProducer
from pipeline.kafka.settings import KafkaSettings
from pipeline.service.meters import Meters
from pipeline.service.retry import Signal, Troubles

WAITING_BYTES = 32 << 20
EVENT_OVERHEAD = 300


class DeadLetters:
    def __init__(self, kafka: KafkaSettings, topic: str, troubles: Troubles, meters: Meters) -> None:
        self._producer = EventProducer(kafka, topic, outlast_refusals=True)
        self._troubles = troubles
        self._written, self._dropped = (
            meters.dead_letters.labels(result) for result in ("written", "dropped")
        )
        self._waiting: list[tuple[Rejection, bytes]] = []
        self._bytes = 0
        self._changed = Signal()

    def add(self, failures: list[tuple[Rejection, bytes]]) -> None:
        for rejection, value in failures:
            if rejection.counted:
                continue
            if self._bytes > WAITING_BYTES:
                self._dropped.inc()
            else:
                self._waiting.append((rejection, value))
                self._bytes += len(value) + EVENT_OVERHEAD
        if self._bytes > WAITING_BYTES:
            self._troubles.warn(
                f"topic {self._producer.topic} is not keeping up, so dead letters are dropped"
            )
        self._changed.notify()

    async def flush(self) -> None:
        await self._changed.until(lambda: not self._bytes)

    async def run(self) -> None:
        try:
            async with self._producer:
                while True:
                    await self._changed.until(lambda: self._waiting)
                    letters, self._waiting = self._waiting, []
                    await self._send(letters)
                    self._bytes -= sum(len(value) + EVENT_OVERHEAD for _, value in letters)
                    self._changed.notify()
        finally:
            if self._bytes:
                self._troubles.warn(
                    f"stopping with dead letters not written to topic {self._producer.topic}; "
                    "`schedmetrics rejected` can still fetch the most recent"
                )

    async def _send(self, letters: list[tuple[Rejection, bytes]]) -> None:
        headers = [_headers(rejection) for rejection, _ in letters]
        keys = [str(rejection.partition).encode() for rejection, _ in letters]
        dropped = 0
        try:
            await self._producer.send([value for _, value in letters], keys, headers=headers, timeout=None)
        except Failure as failure:
            dropped = len(failure.reasons if isinstance(failure, RecordRefused) else letters)
            self._troubles.warn(f"dead letters were dropped: {failure}")
        self._dropped.inc(dropped)
        self._written.inc(len(letters) - dropped)


def _headers(rejection: Rejection) -> list[tuple[str, bytes | None]]:
    facts = {
        "reason": rejection.reason,
        "topic": rejection.partition.topic,
        "partition": rejection.partition.number,
        "offset": rejection.record,
        "part": rejection.part,
    }
    return [(f"schedmetrics_{name}", str(value).encode()) for name, value in facts.items()]
