"""The simulated schedulers keep to what upstream's code can do."""

import json
from collections import Counter
from itertools import pairwise

import pytest

from pipeline.demo.simulation import MISTAKES, Simulation
from pipeline.ledger.local import Local
from pipeline.rules.load import load_rules
from tests.support.service import outcome, samples


@pytest.fixture(scope="module", params=[1, 2, 3])
def events(request):
    return Simulation(request.param).advance(150)


def sound(events, prefix, cluster="east"):
    return [
        event
        for event in events
        if event["cluster"] == cluster and event.get("type", "").startswith(prefix) and not is_mistake(event)
    ]


def is_mistake(event):
    return {name: value for name, value in event.items() if name != "cluster"} in MISTAKES


def test_every_metric_is_fed_in_both_clusters_and_only_the_mistakes_are_rejected(events):
    rules = load_rules()
    engine = Local(rules)
    rejections = engine.feed([json.dumps(event).encode() for event in events])
    for metric in rules.metrics:
        series = "".join(engine.totals.registry.stages[metric.name].view()[0])
        assert 'cluster="east"' in series and 'cluster="west"' in series, metric.name
    assert {events[r.record]["type"] for r in rejections} == {mistake["type"] for mistake in MISTAKES[::2]}
    assert all(is_mistake(events[rejection.record]) for rejection in rejections)
    totals = samples(engine.exposition().decode())
    assert outcome(totals, "duplicate") and outcome(totals, "unmatched")
    # Below the shipped alert's threshold.
    assert outcome(totals, "rejected") < outcome(totals, "counted") / 1000


def test_a_seed_gives_the_same_events_at_any_speed():
    stepped = Simulation(7)
    slowly = [event for tenth in range(201) for event in stepped.advance(tenth / 10)]
    assert sorted(slowly, key=lambda event: event["cluster"]) == Simulation(7).advance(20)
    assert Simulation(8).advance(20) != Simulation(7).advance(20)


def test_karmada_requeues_each_failed_attempt_and_scores_only_after_a_filter(events):
    for before, event in pairwise(sound(events, "karmada.")):
        assert (event.get("event") == "ScheduleAttemptFailure") == (before.get("result") == "error")
        if event.get("schedule_step") == "Select":
            assert before["schedule_step"] == "Score"
        if event.get("result") == "scheduled":
            assert before["schedule_step"] == "AssignReplicas"


def test_a_pod_of_a_job_counts_when_its_finalizer_goes(events):
    held = 0
    for before, event in pairwise(sound(events, "job.")):
        held += {"add": 1, "delete": -1}.get(event.get("event"), 0)
        assert held >= 0
        assert (event["type"] == "job.pods_finished") == (before.get("event") == "delete")


def test_mesos_claims_an_offer_before_declining_it_unless_it_never_stored_it(events):
    free = Counter()
    for before, event in pairwise([{}, *sound(events, "mesos.")]):
        step, host = event["type"].removeprefix("mesos.offer_"), event["hostname"]
        free[host] += {"received": 1, "released": 1, "acquired": -1, "declined": 0}[step]
        assert free[host] >= 0
        if event.get("reason") in ("expired", "rescinded"):
            assert (before["type"], before["hostname"]) == ("mesos.offer_acquired", host)


def test_kube_scheduler_narrows_the_nodes_and_leaves_out_skipped_plugins(events):
    skipped, filtered, scored, preempted = set(), [], False, False
    for event in sound(events, "scheduler."):
        preempted |= event["type"] == "scheduler.preemption_attempt"
        if event["type"] == "scheduler.plugin_evaluated":
            point = event["extension_point"]
            assert (event["plugin"], f"Pre{point}") not in skipped
            skipped |= {(event["plugin"], point)} if event.get("status") == "Skip" else set()
            filtered += [event["count"]] if point == "Filter" else []
            scored |= point == "Score"
        elif event["type"] == "scheduler.attempt":
            assert filtered == sorted(filtered, reverse=True) and filtered[-1] > 0
            assert preempted == (event["result"] == "unschedulable")
            assert not (preempted and scored)
            skipped, filtered, scored, preempted = set(), [], False, False


def test_yunikorn_rolls_resources_up_and_keeps_to_its_limits(events):
    cores = Counter()
    for event in sound(events, "yunikorn.queue_resources"):
        queue, state = event["queue"], event["state"]
        cores[queue, state] = event["resources"].get("vcore", 0)
        assert cores[queue, "allocated"] <= cores[queue, "max"]
        if queue == "root" and state in ("allocated", "pending"):
            assert cores[queue, state] == sum(n for (q, s), n in cores.items() if s == state and q != "root")
    assert cores["root", "allocated"]
