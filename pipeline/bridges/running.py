"""Runs a bridge: over saved files to their end, or live until a signal."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from pipeline.bridges import Event
from pipeline.bridges.backlog import Backlog
from pipeline.bridges.health import Health, serving
from pipeline.errors import Failure

log = logging.getLogger(__name__)

Work = Coroutine[Any, Any, object]

# Within the 30 seconds that Kubernetes gives a pod between SIGTERM and SIGKILL.
FLUSH_SECONDS = 20


async def until_first_ends(*works: Work) -> None:
    """Cancels the others, and raises what the first raised, with no exception group round it."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def run_saved(batches: Iterable[list[Event]], backlog: Backlog) -> None:
    async def feed() -> None:
        for events in batches:
            await backlog.put(events)
            # The next read may block on a pipe, and the sender with it.
            await backlog.drain()

    # asyncio answers Ctrl-C at the next await, which a blocked read never reaches.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    async with backlog.destination:
        await until_first_ends(feed(), backlog.send_forever())


async def run_live(
    follow: Callable[[], Work], backlog: Backlog, health: Health, listen: tuple[str, int]
) -> None:
    signals = asyncio.Queue[int]()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)

    async def follow_then_flush() -> None:
        await until_first_ends(follow(), signals.get())
        log.info("stopping, with %d events left to publish", len(backlog))
        await until_first_ends(backlog.drain(), asyncio.sleep(FLUSH_SECONDS), signals.get())
        if len(backlog):
            cause = backlog.destination.trouble or "Kafka did not answer"
            raise Failure(f"stopped with {len(backlog)} events unpublished: {cause}")

    async with serving(health, *listen), backlog.destination:
        log.info("health and metrics are on %s:%d", *listen)
        await until_first_ends(follow_then_flush(), backlog.send_forever())
