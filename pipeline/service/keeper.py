"""A replica's duties to the group: its rules, the catch-up after a silence, the lease and snapshots."""

import asyncio
import time

from pipeline.errors import Failure
from pipeline.events.records import Partition
from pipeline.kafka.cluster import EARLIEST, LATEST, Cluster
from pipeline.ledger.fold import Fold
from pipeline.ledger.records import CatchUp, Rules, Tick
from pipeline.ledger.totals import LEASE_SECONDS
from pipeline.rules.model import RuleSet
from pipeline.service.ledger import Ledger
from pipeline.service.retry import Troubles
from pipeline.service.settings import Settings

TICK_SECONDS = 2.5
LOOK_SECONDS = 0.5
REMEASURE_SECONDS = 5.0
# A snapshot is due when start-up would have to fold this much after the last one.
SNAPSHOT_BYTES = 2 << 20
SNAPSHOT_RECORDS = 2000
SNAPSHOT_SIZES = 3
SNAPSHOT_PAUSE = 5.0


class Keeper:
    def __init__(
        self,
        settings: Settings,
        name: str,
        rules: RuleSet,
        ledger: Ledger,
        cluster: Cluster,
        troubles: Troubles,
    ) -> None:
        self._settings, self._name, self._ledger = settings, name, ledger
        self._cluster, self._troubles = cluster, troubles
        self._rules = rules
        self._proposed = True
        self._registered_on = b""

    @property
    def is_registered(self) -> bool:
        """Whether this ledger has had this replica's rules. Later ones from other replicas replace them."""
        return self._ledger.fold is not None and self._ledger.fold.ledger == self._registered_on

    @property
    def holds_lease(self) -> bool:
        return self._ledger.fold is not None and self._ledger.fold.totals.state.holder == self._name

    def propose(self, rules: RuleSet) -> None:
        self._rules, self._proposed = rules, True
        self._ledger.changed.notify()

    async def register(self) -> None:
        ledger = self._ledger
        while True:
            await ledger.changed.until(lambda: ledger.fold and (self._proposed or not self.is_registered))
            fold = await ledger.loaded()
            rules, registering = self._rules, fold.ledger
            if not self._proposed and fold.totals.state.digest:
                # The ledger was started again, and another replica has given it rules.
                rules = fold.totals.state.rules
            proposed = self._rules
            if await ledger.append(Rules.of(rules, fold.totals.state.rule_changes)):
                self._registered_on, self._proposed = registering, self._rules is not proposed
                ledger.changed.notify()

    async def catch_up(self) -> None:
        """It measures again and again, since a topic that is deleted meanwhile never reaches its target."""
        ledger = self._ledger
        while True:
            await ledger.changed.until(lambda: ledger.fold and ledger.fold.totals.state.backlog)
            await ledger.append(await self._troubles.persist("measuring the backlog", self._backlog))
            await ledger.changed.until(
                lambda: ledger.fold and ledger.fold.totals.behind() is None, REMEASURE_SECONDS
            )

    async def _backlog(self) -> CatchUp:
        topics = await self._settings.find_topics(self._cluster)
        partitions = [Partition(name, number) for name, topic in topics.items() for number in topic.leaders]
        starts, ends = (
            await self._cluster.offsets(partitions, EARLIEST),
            await self._cluster.offsets(partitions, LATEST),
        )
        targets = [(partition, end) for partition, end in ends.items() if end > starts[partition]]
        return CatchUp(targets, {name: topic.id for name, topic in topics.items()})

    async def lease(self) -> None:
        ledger = self._ledger
        await ledger.changed.until(lambda: self.is_registered)
        holder = (await ledger.loaded()).totals.state.holder
        restarted = holder.partition("#")[0] == self._name.partition("#")[0]
        await ledger.append(Tick(self._name, succeeds=holder if restarted else ""))
        while True:
            await asyncio.sleep(TICK_SECONDS if self.holds_lease else LOOK_SECONDS)
            state = (await ledger.loaded()).totals.state
            unrenewed = state.clock.age - state.renewed + time.monotonic() - ledger.heard
            if state.holder in ("", self._name) or unrenewed > LEASE_SECONDS:
                await ledger.append(Tick(self._name))

    async def release(self) -> None:
        if self.holds_lease:
            await self._ledger.append(Tick(self._name, release=True))

    async def snapshots(self) -> None:
        ledger = self._ledger
        while True:
            await ledger.changed.until(
                lambda: ledger.fold and self.holds_lease and snapshot_is_due(ledger.fold)
            )
            try:
                await ledger.snapshot()
            except Failure as failure:
                self._troubles.warn(f"{failure}; the ledger grows until that works")
            await asyncio.sleep(SNAPSHOT_PAUSE)


def snapshot_is_due(fold: Fold) -> bool:
    enough_bytes = max(SNAPSHOT_BYTES, SNAPSHOT_SIZES * fold.snapshot_bytes)
    return fold.bytes_since > enough_bytes or fold.records_since > SNAPSHOT_RECORDS
