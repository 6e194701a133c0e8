"""Under any rule files, an event means the same whichever lane, slice or entry takes it.

Set SCHEDMETRICS_TEST_SEEDS to try more than the usual few.
"""

import os
import random

import pytest

from pipeline.events import decoder, lanes, router, vocabulary
from pipeline.kafka import batches
from pipeline.ledger import reducer
from tests.support import random_rules
from tests.support.fetches import NOW, rules_of, run


class NoLanes(lanes.Lanes):
    def _build(self):
        self._lanes, self._several, self.current = [self.binary], [], self.binary

    def take_joined(self, _values, at, _end):
        return at

    def try_others(self, _value):
        return False

    def binary(self, values, _envelopes=None):
        next(values)
        raise TypeError


@pytest.mark.parametrize("seed", range(int(os.environ.get("SCHEDMETRICS_TEST_SEEDS", "20"))))
def test_the_lanes_give_what_one_record_at_a_time_gives(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    files = [random_rules.rule_file(chance, name) for name in "uvw"[: chance.randint(1, 3)]]
    rules = rules_of(tmp_path, files, chance.choice([(), ("mesos",)]))
    fetches = []
    for _ in range(6):
        mess = chance.choice([0, 0, 0.01, 0.1])
        forms = chance.choice([["plain"], ["structured"], random_rules.FORMS, random_rules.FORMS[:5]])
        size = chance.choice([3, 20, 50])
        fetches.append([random_rules.record(chance, NOW, mess, chance.choice(forms)) for _ in range(size)])

    with monkeypatch.context() as patch:
        patch.setattr(decoder, "Lanes", NoLanes)
        lines, rejections = run(rules, [[record] for records in fetches for record in records])
    monkeypatch.setattr(lanes, "MISSES_TO_LEARN", -10_000)
    monkeypatch.setattr(vocabulary, "MAX_WORDS", chance.choice([4, 4096, 4096]))
    monkeypatch.setattr(router, "SPARE_ROUTES", chance.choice([-100, 256]))
    monkeypatch.setattr(batches, "SLICE_RECORDS", chance.choice([16, 8192, 8192]))
    monkeypatch.setattr(reducer, "SETTLE_EVENTS", chance.choice([1, 10_000]))
    monkeypatch.setattr(reducer, "REMEMBERED_BYTES", chance.choice([60_000, 1 << 30, 1 << 30]))
    quick_lines, quick_rejections = run(rules, fetches, lambda: chance.random() < 0.3)
    assert quick_rejections == rejections
    assert quick_lines == lines
