"""Loads the rule files again when they change, or when asked."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from prometheus_client import Gauge

from pipeline.rules.load import RuleSource
from pipeline.rules.model import RuleSet
from pipeline.rules.problems import RuleError

log = logging.getLogger(__name__)

LOOK_SECONDS = 1.0


class Reloader:
    """It compares contents, which also sees a mounted ConfigMap swap its links. Raises RuleError at first."""

    def __init__(self, source: RuleSource, failed: Gauge) -> None:
        self._source, self._failed = source, failed
        self._loaded = self._contents()
        self.rules = source.load()
        self.asked = asyncio.Event()

    def _contents(self) -> dict[str, bytes]:
        contents = {}
        for path in self._source.paths:
            with suppress(OSError):
                # A pipe, as in `--rules <(...)`, can be read only once.
                if Path(path).is_file():
                    contents[path] = Path(path).read_bytes()
        return contents

    async def run(self, adopt: Callable[[RuleSet], None]) -> None:
        seen = self._loaded
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.asked.wait(), LOOK_SECONDS if self._source.paths else None)
            before, seen = seen, self._contents()
            # A file must hold still for a moment: half of one can be valid, and would hide metrics.
            if self.asked.is_set() or before == seen != self._loaded:
                self.asked.clear()
                self._loaded = seen
                try:
                    self.rules = self._source.load()
                except RuleError as error:
                    self._failed.set(1)
                    for fault in str(error).splitlines():
                        log.error("the old rules keep running: %s", fault)
                else:
                    self._failed.set(0)
                    log.info("loaded the rule files again")
                    adopt(self.rules)
