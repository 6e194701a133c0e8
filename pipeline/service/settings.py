"""What one replica is told at its start."""

import secrets
import socket
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from pipeline.kafka.cluster import Cluster, Topic
from pipeline.kafka.ledger_topic import SUFFIX
from pipeline.kafka.settings import KafkaSettings
from pipeline.rules.load import RuleSource


@dataclass(frozen=True)
class Settings:
    kafka: KafkaSettings
    topics: tuple[str, ...]
    group: str
    rule_source: RuleSource = field(default_factory=RuleSource)
    dead_letter_topic: str = ""
    # Unread events and no progress for this long mean that the client is stuck.
    stall_seconds: float = 30.0

    async def find_topics(self, cluster: Cluster) -> dict[str, Topic]:
        """The event topics that exist now. A `*` never matches a ledger, dead letters or Kafka's own."""
        if not any("*" in pattern for pattern in self.topics):
            return await cluster.describe(self.topics)

        def is_wanted(name: str) -> bool:
            special = name.startswith("__") or name.endswith(SUFFIX) or name == self.dead_letter_topic
            return name in self.topics or (not special and any(fnmatchcase(name, p) for p in self.topics))

        return {name: topic for name, topic in (await cluster.describe(None)).items() if is_wanted(name)}


def replica_name(port: int) -> str:
    """Unique to this process. The part before `#` is the same after a restart."""
    return f"{socket.gethostname()}:{port}#{secrets.token_hex(4)}"
