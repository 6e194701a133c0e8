"""How to reach Kafka."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class KafkaSettings:
    bootstrap_servers: str

    def options(self) -> dict[str, Any]:
        """The security keywords that every aiokafka client and connection takes."""
        return {}
