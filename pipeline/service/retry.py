"""Keeps a replica's tasks going through Kafka's outages, and keeps track of what is wrong."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from pipeline.errors import Failure
from pipeline.kafka.errors import Unavailable
from pipeline.logs import Throttle

log = logging.getLogger(__name__)
T = TypeVar("T")

LONGEST_PAUSE = 1.0
# A moved leader or a topic being created mends itself in less than this, and is not worth a line.
QUIET_SECONDS = 1.0


class Troubles:
    def __init__(self) -> None:
        # By task: why its last attempt failed.
        self.current: dict[str, str] = {}
        self._throttle = Throttle()

    async def persist(self, task: str, attempt: Callable[[], Awaitable[T]]) -> T:
        """Calls `attempt` until it does not raise Failure."""
        pause, began, warned = 0.025, None, False
        try:
            while True:
                try:
                    result = await attempt()
                except Failure as failure:
                    began = began or time.monotonic()
                    self.current[task] = str(failure)
                    if not isinstance(failure, Unavailable) or time.monotonic() - began > QUIET_SECONDS:
                        warned |= self.warn(f"{failure}; still trying")
                    await asyncio.sleep(pause := min(2 * pause, LONGEST_PAUSE))
                else:
                    if warned:
                        log.info("%s works again", task)
                    return result
        finally:
            self.current.pop(task, None)

    def warn(self, message: str) -> bool:
        """Logs it, unless it was logged a moment ago."""
        if allowed := self._throttle.allows(message):
            log.warning("%s", message)
        return allowed


class Signal:
    """Wakes the tasks that wait for some state to change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event.clear()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._event.wait()
        return bool(condition())
