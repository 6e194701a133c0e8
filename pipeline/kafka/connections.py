"""Connections to brokers, made when needed and dropped at the first failure. Every call has a deadline."""

import asyncio
from collections import defaultdict
from typing import Any

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn

from pipeline.kafka.errors import CLIENT_ERRORS, Refused, Unavailable, explain
from pipeline.kafka.settings import KafkaSettings

Node = tuple[str, int]


class Unsupported(Refused):
    """The broker does not have this request. The demo's broker and some hosted services lack a few."""


class Connections:
    """A broker answers one connection's requests in order, so a long poll needs `Connections` of its own."""

    def __init__(self, kafka: KafkaSettings, timeout: float = 10.0) -> None:
        self.kafka = kafka
        self.timeout = timeout
        # From the latest metadata, by id.
        self.brokers: dict[int, Node] = {}
        self._open: dict[Node, Any] = {}
        self._opening: defaultdict[Node, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def ask(self, node: Node, request: Any, doing: str) -> Any:
        """Raises Unavailable or Refused. `doing` completes "cannot ...", as in "read topic x"."""
        try:
            async with asyncio.timeout(self.timeout):
                return await (await self._connection(node)).send(request)
        except (errors.IncompatibleBrokerVersion, NotImplementedError):
            raise Unsupported(f"cannot {doing}: the broker does not support it") from None
        except CLIENT_ERRORS as error:
            if node in self._open:
                self._open.pop(node).close()
            raise explain(error, f"{doing} at {node[0]}:{node[1]}") from error

    async def ask_any(self, request: Any, doing: str) -> Any:
        """Tries open connections, then the bootstrap list, since every broker may have a new address."""
        connected = [node for node, connection in self._open.items() if connection.connected()]
        bootstrap = [(host, port) for host, port, _ in collect_hosts(self.kafka.bootstrap_servers)]
        failures = []
        for node in dict.fromkeys([*connected, *bootstrap, *self.brokers.values()]):
            try:
                return await self.ask(node, request, doing)
            except Unavailable as failure:
                failures.append(failure)
        raise failures[0]

    async def _connection(self, node: Node) -> Any:
        async with self._opening[node]:
            if node not in self._open or not self._open[node].connected():
                self._open[node] = await create_conn(*node, client_id="schedmetrics", **self.kafka.options())
            return self._open[node]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def failure_of(code: int, doing: str) -> Unavailable | Refused:
    """For an error code in an answer."""
    return explain(errors.for_code(code)(), doing)
