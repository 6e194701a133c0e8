import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from msgspec.structs import replace

from pipeline.ledger import frames
from pipeline.ledger.fold import BaseSearch, Fold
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
    assert seen >= {"deleted", "recreated", "an entry in parts", "a trimmed ledger", "an outage"}


def test_it_fails_without_the_position_check(monkeypatch):
    monkeypatch.setattr(Totals, "continues", lambda *_: True)
    with pytest.raises(AssertionError, match="wrong totals"):
        simulate_all(range(10))


def test_it_fails_without_the_wait_of_a_scrape(monkeypatch):
    monkeypatch.setattr(Ledger, "current", Ledger.loaded)
    with pytest.raises(AssertionError, match="a dip"):
        simulate_all(range(100))


def test_a_fold_from_any_snapshot_equals_the_fold_from_the_start_at_every_later_offset():
    def held(fold):
        """As bytes, since the order of keys decides what is forgotten first."""
        snapshot = fold.totals.snapshot()
        return frames.encode(replace(snapshot, tallies={})), snapshot.tallies

    compared = 0
    with faked():
        for seed in range(40):
            messages = simulate(seed, LIMITED, ["a", "b", "c", "__overflow__"]).kafka.ledger.items
            searches = {}
            for offset, _, message in reversed(messages):
                if (frame := frames.parse(message)).kind == Kind.SNAPSHOT:
                    searches.setdefault(frame.write, BaseSearch(0)).take(offset, message)
            whole, others = Fold(b"", Totals(), 0), [search.fold() for search in searches.values()]
            for message in messages:
                whole.take(*message)
                for fold in (fold for fold in others if fold and fold.offset == message[0]):
                    fold.take(*message)
                    assert held(fold) == held(whole), f"seed {seed}, offset {message[0]}"
                    compared += 1
    assert compared > 1000
