"""`make chaos`: faults on real Kafka under steady load, with a scraper that watches for dips."""

import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

import click
from confluent_kafka import KafkaException

from pipeline.kafka.membership import SESSION_MS
from tests.guarantee.group import Group, Scraper, repeating
from tests.guarantee.model import modelled
from tests.support.broker import Broker
from tests.support.processes import eventually
from tests.support.relay import Relay
from tests.support.topics import admin

EVENTS_PER_SECOND = 1000
PAUSE_SECONDS = SESSION_MS / 1000 + 2
# A killed broker is replaced, and may register again, only when its session has run out.
SHORT_SESSION = {"broker.session.timeout.ms": 4000, "broker.heartbeat.interval.ms": 500}
SHARES = {
    "kill": 24,
    "pause": 16,
    "scale_up": 16,
    "scale_down": 16,
    "cut": 16,
    "silence": 6,
    "restart_broker": 6,
}


@dataclass
class Report:
    faults: Counter
    events: int
    lost: int
    doubled: int
    wrong_samples: int
    served: int
    withheld: int
    dips: int
    # Replicas that ended by themselves, did not stop cleanly, or logged a traceback.
    crashes: int

    @property
    def is_clean(self):
        return not (self.lost or self.doubled or self.wrong_samples or self.dips or self.crashes)

    def __str__(self):
        faults = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in self.faults.most_common())
        return (
            f"{self.faults.total()} faults: {faults}\n"
            f"{self.events:,} events: {self.lost} lost, {self.doubled} counted twice, "
            f"{self.wrong_samples} wrong samples\n"
            f"{self.served:,} scrapes served, {self.withheld:,} withheld or unanswered: {self.dips} dips\n"
            f"{self.crashes} crashes or tracebacks"
        )


class Chaos:
    """Each public method but `run` is a fault. With one broker, each replica reaches it through a relay."""

    def __init__(self, brokers, group, seed):
        self._brokers, self._group, self._random = brokers, group, Random(seed)
        self._running, self._stopped, self._relays, self._resumes = [], [], {}, {}
        self._crashes = 0

    def run(self, faults):
        group = self._group
        for _ in range(3):
            self._add()
        with Scraper(self._running) as scraper:
            with repeating(lambda: group.publish(EVENTS_PER_SECOND // 20, flush=False), lambda: 0.05):
                for number, fault in enumerate(faults, 1):
                    # The totals must move between any two faults, though a rebalance may still be going on.
                    eventually(lambda before=scraper.events: scraper.events > before, timeout=180)
                    time.sleep(self._random.uniform(0, 3))
                    print(f"{time.strftime('%T')} fault {number}: {fault}, at {scraper.events:,.0f} events")
                    getattr(self, fault)()
            group.publish(0)
            with suppress(AssertionError):
                eventually(lambda: scraper.events >= group.published, timeout=180)
            # Time for anything to be counted once more.
            time.sleep(2)
            shown = [modelled(eventually(replica.scrape)) for replica in self._running]
        expected = group.model.expected()
        seen = [sum(n for s, n in totals.items() if s.startswith("schedmetrics_events")) for totals in shown]
        self._crashes += sum(replica.process.wait(60) != 0 for replica in self._stopped)
        self._crashes += sum("Traceback" in replica.log for replica in self._running + self._stopped)
        return Report(
            faults=Counter(faults),
            events=group.published,
            lost=int(max(group.published - min(seen), 0)),
            doubled=int(max(max(seen) - group.published, 0)),
            wrong_samples=max(len(dict(totals.items() ^ expected.items())) for totals in shown),
            served=scraper.served,
            withheld=scraper.withheld,
            dips=len(scraper.dips),
            crashes=self._crashes,
        )

    def _add(self):
        relay = self._group.enter_context(Relay(self._group.kafka)) if len(self._brokers) == 1 else None
        replica = self._group.replica(via=relay and relay.address)
        self._relays[replica] = relay
        self._running.append(replica)

    def _any(self):
        """A replica that is up and not paused."""

        def awake():
            return [
                one for one in self._running if not (one in self._resumes and self._resumes[one].is_alive())
            ]

        replica = self._random.choice(eventually(awake))
        eventually(lambda: replica.process.poll() is not None or replica.get("/healthz"))
        return replica

    def kill(self):
        replica = self._any()
        self._crashes += replica.process.poll() is not None
        replica.kill()
        replica.start()

    def pause(self):
        replica = self._any()
        replica.signal(signal.SIGSTOP)
        self._resumes[replica] = threading.Timer(PAUSE_SECONDS, replica.signal, [signal.SIGCONT])
        self._resumes[replica].start()

    def scale_up(self):
        self._add()

    def scale_down(self):
        self._running.remove(replica := self._any())
        self._stopped.append(replica)
        replica.signal(signal.SIGTERM)

    def cut(self):
        self._relays[self._any()].cut()

    def silence(self):
        self._relays[self._any()].freeze()

    def restart_broker(self):
        [broker] = self._brokers
        self._random.choice([broker.kill, broker.stop])()
        broker.start()

    def kill_leader(self):
        self._lose_leader(Broker.kill, Broker.start)

    def stop_leader(self):
        self._lose_leader(Broker.stop, Broker.start)

    def pause_leader(self):
        """It wakes believing that it still leads."""
        self._lose_leader(
            lambda broker: broker.process.send_signal(signal.SIGSTOP),
            lambda broker: broker.process.send_signal(signal.SIGCONT),
        )

    def _lose_leader(self, take_away, bring_back):
        def ledger(brokers):
            client = admin(",".join(broker.address for broker in brokers))
            with suppress(KafkaException):
                return client.list_topics(timeout=5).topics[self._group.ledger].partitions[0]
            raise OSError("no metadata")

        whole = eventually(lambda: len((found := ledger(self._brokers)).isrs) == 3 and found, 180, 1)
        others = [broker for broker in self._brokers if broker.node != whole.leader]
        [leader] = set(self._brokers) - set(others)
        take_away(leader)
        eventually(lambda: ledger(others).leader in (broker.node for broker in others), 180, 1)
        # The group must go on without that broker.
        published = self._group.published
        eventually(lambda: self._random.choice(self._running).totals_at(published), 180)
        bring_back(leader)


def one_broker(folder, faults, seed):
    with Broker(folder / "kafka", SHORT_SESSION) as broker, Group(broker.address, folder, 6) as group:
        return Chaos([broker], group, seed).run(faults)


def three_brokers(folder, faults, seed):
    brokers = [Broker(folder / "kafka-1")]
    brokers += [Broker(folder / f"kafka-{n}", node=n, cluster_id=brokers[0].cluster_id) for n in (2, 3)]
    settings = SHORT_SESSION | {
        "controller.quorum.voters": ",".join(f"{b.node}@127.0.0.1:{b.controller_port}" for b in brokers),
        "offsets.topic.replication.factor": 3,
    }
    with ExitStack() as stack:
        for broker in brokers:
            broker.settings = settings
            broker.launch()
            stack.callback(broker.kill)
        for broker in brokers:
            broker.wait()
        addresses = ",".join(broker.address for broker in brokers)
        client = admin(addresses)
        eventually(lambda: len(client.list_topics(timeout=120).brokers) == 3)
        group = stack.enter_context(
            Group(addresses, folder, 6, replicas=3, config={"min.insync.replicas": 2})
        )
        return Chaos(brokers, group, seed).run(faults)


def dealt(count, seed):
    """Faults in their shares and in a seeded order, in which there are always two to four replicas."""
    random, deck = Random(seed), []
    while len(deck) < count:
        deck += random.sample(list(Counter(SHARES).elements()), sum(SHARES.values()))
    scaling = iter(["scale_up", "scale_down", "scale_down", "scale_up"] * count)
    return [next(scaling) if fault.startswith("scale") else fault for fault in deck[:count]]


@click.command()
@click.option("--faults", default=100, show_default=True, help="Faults in the run on one broker.")
@click.option("--leaders", default=3, show_default=True, help="Leaders to lose in the run on three brokers.")
@click.option("--seed", default=1, show_default=True)
@click.option("--keep", type=click.Path(file_okay=False, path_type=Path), help="A new folder for the logs.")
def main(faults, leaders, seed, keep):
    """Exits with 1 if an event was lost or counted twice, or a scrape dipped."""
    losses = (["kill_leader", "pause_leader", "stop_leader"] * leaders)[:leaders]
    reports = {}
    with tempfile.TemporaryDirectory(prefix="schedmetrics-chaos-") as scratch:
        for run, plan in ((one_broker, dealt(faults, seed)), (three_brokers, losses)):
            if plan:
                (folder := (keep or Path(scratch)) / run.__name__).mkdir(parents=True)
                reports[run.__name__] = run(folder, plan, seed)
    for name, report in reports.items():
        print(f"\n== {name.replace('_', ' ')}\n{report}")
    sys.exit(not all(report.is_clean for report in reports.values()))


if __name__ == "__main__":
    main()
