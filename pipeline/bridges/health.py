"""A live bridge's own state, and the endpoints that show it."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pipeline.bridges.backlog import Backlog
from pipeline.errors import Failure
from pipeline.logs import Throttle

log = logging.getLogger(__name__)

PREFIX = "schedmetrics_bridge_"


class Health(Collector):
    """A source is one thing that the bridge reads, such as `pods`."""

    def __init__(self, backlog: Backlog, sources: tuple[str, ...]) -> None:
        self.full_reads = Counter(dict.fromkeys(sources, 0))
        self._backlog = backlog
        self._failures = Counter(dict.fromkeys(sources, 0))
        self._troubles = {source: f"{source} have not been read yet" for source in sources}
        self._throttle = Throttle()

    def is_current(self, source: str) -> bool:
        return source not in self._troubles

    def current(self, source: str) -> None:
        if self._troubles.pop(source, None):
            log.info("%s are up to date", source)

    def failed(self, source: str, cause: Failure) -> None:
        self._failures[source] += 1
        self._troubles[source] = str(cause)
        if self._throttle.allows(source):
            log.warning("%s; still trying", cause)

    def skipped(self, source: str, cause: Exception) -> None:
        self._failures[source] += 1
        if self._throttle.allows((source, "skipped")):
            log.warning("skipped one of the %s: %s", source, cause)

    def troubles(self) -> list[str]:
        publishing = self._backlog.destination.trouble
        return [*self._troubles.values(), *([str(publishing)] if publishing else [])]

    def collect(self) -> Iterator[Metric]:
        backlog = self._backlog
        yield CounterMetricFamily(PREFIX + "events_published", "Events that Kafka has taken.", backlog.sent)
        yield GaugeMetricFamily(PREFIX + "events_waiting", "Events that Kafka has yet to take.", len(backlog))
        yield GaugeMetricFamily(PREFIX + "ready", "1 while reading and publishing work.", not self.troubles())
        for name, text, counts in [
            ("full_reads", "Complete lists or polls of a source.", self.full_reads),
            ("read_failures", "Failed attempts to read a source.", self._failures),
        ]:
            family = CounterMetricFamily(PREFIX + name, text, labels=["source"])
            for source, count in counts.items():
                family.add_metric([source], count)
            yield family


@asynccontextmanager
async def serving(health: Health, host: str, port: int) -> AsyncIterator[None]:
    async def alive(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_request: web.Request) -> web.Response:
        troubles = health.troubles()
        return web.Response(status=503 if troubles else 200, text="\n".join(troubles or ["ok"]) + "\n")

    registry = CollectorRegistry()
    registry.register(health)
    ProcessCollector(registry=registry)
    metrics = make_aiohttp_handler(registry)
    app = web.Application()
    routes = {"/healthz": alive, "/readyz": ready, "/metrics": metrics, "/metrics/self": metrics}
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise Failure(
                f"cannot listen on {host}:{port}: {error.strerror}. Choose another address with --listen"
            ) from None
        yield
    finally:
        await runner.cleanup()
