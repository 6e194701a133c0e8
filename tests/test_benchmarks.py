"""The benchmarks' true totals agree with the engine, and their check notices when they do not."""

import json
from dataclasses import replace

import pytest

from benchmarks import truth
from benchmarks.workloads import MAIN, WORKLOADS, stamped
from pipeline.events.documents import split
from pipeline.ledger.local import Local
from pipeline.rules.load import load_rules

# Binary CloudEvents need Kafka's headers, and the others here differ from a smaller workload only in size.
LEFT_TO_THE_BENCHMARKS = {"cloudevents-binary", "series-100k", "samples-100k", "user-rules-200"}


def consume(workload, rounds, paths=()):
    engine = Local(load_rules(paths))
    for round_ in rounds:
        engine.feed(
            [event for value in workload.block.values for event in split(stamped(value, round_)).values]
        )
    return truth.parse(engine.exposition())


@pytest.mark.parametrize("name", sorted(WORKLOADS.keys() - LEFT_TO_THE_BENCHMARKS))
def test_two_rounds_of_a_workload_give_its_true_totals(name, tmp_path):
    workload, rules = replace(WORKLOADS[name], events=2000), tmp_path / "rules.yaml"
    rules.write_text(json.dumps(workload.rules))
    scraped = consume(workload, [0, 1], [rules] if workload.rules else [])
    assert list(truth.differences(scraped, workload.block.truth.after(2))) == []


def test_a_lost_and_a_repeated_round_are_measured():
    workload = replace(MAIN, events=2000)
    expected = workload.block.truth.after(2)
    assert truth.distance(consume(workload, [0]), expected) == (0.5, 0)
    assert truth.distance(consume(workload, [0, 1, 2]), expected) == (0, 0.5)


def test_wrong_missing_and_surplus_samples_are_differences():
    expected = truth.parse(b'a{x="1",y="1"} 5\na{x="2"} 5\na{x="3"} 0\n')
    scraped = truth.parse(b'a{y="1",x="1"} 5\na{x="2"} 6\na{x="4"} 1\na{x="5"} 0\nother 9\n')
    assert {(labels, got) for (_, labels), got, _ in truth.differences(scraped, expected)} == {
        ((("x", "2"),), 6),
        ((("x", "3"),), None),
        ((("x", "4"),), 1),
    }
