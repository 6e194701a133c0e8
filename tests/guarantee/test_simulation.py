import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from pipeline.ledger import frames
from pipeline.ledger.fold import BaseSearch
from pipeline.ledger.frames import Kind
from pipeline.ledger.totals import Totals
from pipeline.service.ledger import Ledger
from tests.guarantee.simulation import faked, simulate, simulate_all

SCHEDULES = int(os.environ.get("SCHEDMETRICS_TEST_SCHEDULES", 2000))
# Their totals depend on where entries end, so only folds can be held against each other.
LIMITED = """\
  - {name: capped_total, type: counter, match: {type: done}, labels: [queue], max_series: 2, expire_after: 2s}
  - {name: capped_depth, type: gauge, match: {type: depth}, labels: [queue], value: depth, max_series: 2,
     expire_after: 2s, remove: {match: {type: retried, retries: 0}, labels: [queue]}}
"""


@pytest.mark.timeout(300 + SCHEDULES)
def test_every_schedule_ends_exact_and_never_dips():
    batches = [range(first, min(first + 50, SCHEDULES)) for first in range(0, SCHEDULES, 50)]
    with ProcessPoolExecutor(min(os.cpu_count(), 8), get_context("spawn")) as pool:
        seen = set().union(*pool.map(simulate_all, batches))
    contested = ("Entry", "Jump", "Rules", "Reset", "Tick", "Start")
    assert seen >= {(record, applied) for record in contested for applied in (True, False)}
    assert seen >= {"deleted", "recreated", "an entry in parts", "a trimmed ledger"}


def test_it_fails_without_the_position_check(monkeypatch):
    monkeypatch.setattr(Totals, "continues", lambda *_: True)
    with pytest.raises(AssertionError, match="wrong totals"):
        simulate_all(range(10))


def test_it_fails_without_the_wait_of_a_scrape(monkeypatch):
    monkeypatch.setattr(Ledger, "current", Ledger.loaded)
    with pytest.raises(AssertionError, match="a dip"):
        simulate_all(range(100))


def test_a_fold_from_any_snapshot_equals_the_fold_from_the_start():
    def held(fold):
        snapshot = frames.frames(Kind.SNAPSHOT, b"", b"", frames.encode(fold.totals.snapshot()))
        return fold.ledger, frames.decode_snapshot(b"".join(frames.parse(part).piece for part in snapshot))

    compared = 0
    with faked():
        for seed in range(60):
            schedule = simulate(seed, LIMITED, ["a", "b", "c", "__overflow__"])
            messages = schedule.kafka.ledger.items
            searches = {}
            for offset, _, message in reversed(messages):
                if (frame := frames.parse(message)).kind == Kind.SNAPSHOT:
                    searches.setdefault(frame.write, BaseSearch(0)).take(offset, message)
            for fold in filter(None, (search.fold() for search in searches.values())):
                for message in messages[fold.offset :]:
                    fold.take(*message)
                assert held(fold) == held(schedule.audit.fold), f"seed {seed}"
                compared += 1
    assert compared > 100
