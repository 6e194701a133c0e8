"""Log lines on stderr, plain or JSON. One message is always one line."""

import json
import logging
import time
from datetime import UTC, datetime


def printable(text: str) -> str:
    """Spells out line breaks and terminal escapes, so that a publisher's text cannot forge output."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class PlainFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        moment = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return f"{moment} {record.levelname:<7} {printable(record.message)}"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(log_format: str = "plain", log_level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else PlainFormatter())
    logging.basicConfig(level=log_level.upper(), handlers=[handler], force=True)
    # aiokafka logs every retry, and at debug level the bytes of a SASL exchange. We report causes ourselves.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


class Throttle:
    """Lets each kind of message through once per period. Callers keep the number of kinds small."""

    def __init__(self, period: float = 30.0) -> None:
        self._period = period
        self._next: dict[object, float] = {}

    def allows(self, kind: object = None) -> bool:
        now = time.monotonic()
        if now < self._next.get(kind, now):
            return False
        self._next = {k: due for k, due in self._next.items() if due > now} | {kind: now + self._period}
        return True
