"""What holds for the Python and the Go publisher alike."""

import json
import os
import shutil
import time

import pytest

from clients import generate
from pipeline.publish import Publisher
from pipeline.rules.load import load_rules
from tests.support.processes import ROOT, left_out, run
from tests.support.publishers import GO_MODULE, LANGUAGES, Exercise, assert_exercised, go, records
from tests.support.topics import create_topic


def vectors(name):
    return [json.loads(line) for line in (GO_MODULE / "testdata" / name).read_text().splitlines()]


@pytest.mark.parametrize("path", generate.OUTPUTS)
def test_generated_code_matches_the_packs(path):
    if path.endswith(".go") and not shutil.which("gofmt"):
        left_out("needs Go")
    fresh = generate.OUTPUTS[path](generate.calls(load_rules()))
    assert (ROOT / path).read_text() == fresh, "run: python -m clients.generate"


def test_the_go_module_passes_its_own_checks():
    go("vet", "./...")
    assert "--- PASS: TestVectors" in go("test", "-v", ".", env=os.environ | {"SCHEDMETRICS_CLUSTER": ""})


def test_python_matches_the_vectors(kafka):
    topic, before = create_topic(kafka), time.time()
    cases = vectors("generated.jsonl") + vectors("edges.jsonl")
    for cluster, source in dict.fromkeys(map(identity, cases)):
        with Publisher(kafka, topic=topic, cluster=cluster, source=source) as events:
            for case in (case for case in cases if identity(case) == (cluster, source)):
                if "call" in case:
                    fields = {k.replace("Limit", "_limit"): v for k, v in case["fields"].items()}
                    getattr(events, case["call"].replace(".", "_"))(**fields)
                else:
                    events.send(case["fields"])
            assert events.flush(60)

    def canonical(event, key):
        if isinstance(event.get("time"), float) and before <= event["time"] <= time.time():
            event["time"] = "now"
        return json.dumps([json.loads(json.dumps(event), parse_int=float), key], sort_keys=True)

    sent = [canonical(json.loads(r.value()), r.key() and r.key().decode()) for r in records(kafka, topic)]
    assert sorted(sent) == sorted(canonical(case["event"], case["key"]) for case in cases)


def test_the_service_counts_every_generated_vector():
    events = [case["event"] | {"time": 1} for case in vectors("generated.jsonl")]
    done = run("replay", "-", stdin="\n".join(map(json.dumps, events)))
    assert f"{len(events)} events: {len(events)} counted" in done.stderr


def identity(case):
    return case.get("cluster", ""), case.get("source", "")


@pytest.mark.parametrize("language", LANGUAGES)
def test_an_event_that_kafka_will_never_take_is_reported_and_costs_no_neighbour(kafka, language):
    topic = create_topic(kafka, 2, config={"max.message.bytes": "20000"})
    with Exercise(
        language, {"SCHEDMETRICS_BOOTSTRAP_SERVERS": kafka, "SCHEDMETRICS_TOPIC": topic}
    ) as program:
        for size in (100_000, 3_000_000):
            program.do("publish", 2000)
            program.do("large", size)
        program.do("publish", 2000)
        stats = program.do("flush", 120)
    assert (stats["delivered"], stats["dropped"]) == (12_000, {"refused": 2})
    assert "dropped" in program.log
    assert_exercised(kafka, topic, 6000)
