"""The bridge against a real control plane, with that control plane's own metrics as the truth."""

import threading
import time
from contextlib import suppress
from http.client import HTTPException

import pytest

from tests.bridges.support import get, named, samples, totals
from tests.bridges.workload import JOBS, PODS, Workload
from tests.support.broker import Broker
from tests.support.control_plane import ControlPlane
from tests.support.processes import eventually, run
from tests.support.topics import create_topic, unique

EXACT = (
    "job_controller_jobs_finished_total",
    "job_controller_job_pods_finished_total",
    "job_controller_job_finished_indexes_total",
    "job_controller_terminated_pods_tracking_finalizer_total",
    "job_controller_jobs_by_external_controller_total",
    'scheduler_schedule_attempts_total{profile="default-scheduler",result="scheduled"}',
)
OLD_NAME = "job_controller_job_finished_total"
FINALIZERS = "job_controller_terminated_pods_tracking_finalizer_total"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        yield plane


@pytest.fixture(scope="module")
def workload(plane):
    return Workload(plane)


@pytest.fixture
def bridge(plane, start):
    flags = ["--cluster=test", f"--kubeconfig={plane.kubeconfig}", "--interval=0.5"]
    return lambda *more: start("bridge", "kubernetes", *flags, *more)


@pytest.fixture
def native(plane):
    """Returns how much the control plane's own counters have grown since the test began."""
    before = samples(plane.metrics())

    def growth():
        return named({name: n - before.get(name, 0) for name, n in samples(plane.metrics()).items()}, *EXACT)

    return growth


def agree(ours, native, *, apart_from=()):
    """Waits until both sides are equal and at rest."""

    def counts(found):
        return {name: n for name, n in named(found, *EXACT).items() if not name.startswith(apart_from)}

    def equal():
        expected = counts(native())
        time.sleep(0.3)
        assert counts(ours()) == expected == counts(native())
        return expected

    return eventually(equal)


def scrape(service):
    status, text = get(service.port, "/metrics/totals")
    assert status == 200, text
    return samples(text)


def record(plane, collection, path):
    """Saves a watch as `kubectl get --raw` would, until the control plane stops."""
    version = plane.call(collection)["metadata"]["resourceVersion"]
    response = plane.open(f"{collection}?watch=true&resourceVersion={version}")

    def copy():
        with response, path.open("wb", buffering=0) as file, suppress(OSError, HTTPException):
            file.writelines(response)

    threading.Thread(target=copy, daemon=True).start()
    return path


def test_our_series_equal_the_control_planes_own(plane, workload, native, bridge, start, kafka, tmp_path):
    topic = create_topic(kafka, 3)
    route = [f"--bootstrap-servers={kafka}", f"--topic={topic}"]
    service = start("serve", *route, f"--group={unique('group')}")
    doomed, survivor = bridge(*route), bridge(*route)
    recordings = [record(plane, JOBS, tmp_path / "jobs.jsonl"), record(plane, PODS, tmp_path / "pods.jsonl")]
    doomed.ready(), survivor.ready()

    workload.first_half()
    doomed.kill()
    successor = bridge(*route).ready()
    workload.second_half()

    # A last bridge lists all that is left, and that must add nothing.
    latecomer = bridge(*route).ready()
    assert [each.stop() for each in (latecomer, successor)] == [0, 0]
    eventually(lambda: scrape(service).get("kubernetes_bridge_starts_total") == 4)
    expected = agree(lambda: scrape(service), native)

    reasons = {name.partition('reason="')[2].partition('"')[0] for name in expected} - {""}
    assert len(reasons) == 7
    assert all(named(expected, name) for name in EXACT)
    ours = scrape(service)
    assert ours.get('schedmetrics_events_total{outcome="rejected"}', 0) == 0
    upstream = [name for name in ours if not name.startswith(("schedmetrics_", "kubernetes_bridge_"))]
    assert [name for name in upstream if not name.startswith((*EXACT, OLD_NAME))] == []
    waiting = {
        'kubernetes_bridge_waiting_pods{profile="default-scheduler",state="unschedulable"}': 1,
        'kubernetes_bridge_waiting_pods{profile="default-scheduler",state="gated"}': 1,
        'kubernetes_bridge_waiting_pods{profile="other",state="new"}': 1,
    }
    eventually(lambda: named(scrape(service), "kubernetes_bridge_waiting_pods") == waiting)
    assert len(named(scrape(service), "kubernetes_bridge_oldest_waiting_pod_age_seconds")) == 3

    # The same numbers come from the saved watches, also with every line twice and a file given twice.
    for path in recordings:
        path.with_suffix(".twice").write_bytes(b"".join(2 * line for line in path.open("rb")))
    for paths in recordings, [path.with_suffix(".twice") for path in recordings] + recordings:
        events = run("bridge", "kubernetes", *(f"--from={path}" for path in paths), "--stdout", check=True)
        replayed = samples(run("replay", "-", stdin=events.stdout, check=True).stdout)
        assert named(replayed, *EXACT) == expected
        assert named(replayed, "kubernetes_bridge_waiting_pods") == waiting


def test_old_jobs_are_no_burst_and_those_that_end_during_a_restart_count(workload, bridge, request):
    workload.job("old", [0, 0])
    workload.job("half-done", [0, 0, None, None], completionMode="Indexed")
    workload.finish("old")
    workload.until("half-done", succeeded=2)
    # Kubernetes stamps whole seconds, and a Job that ended in the second of the first start counts.
    time.sleep(1)
    native = request.getfixturevalue("native")

    first = bridge("--stdout").ready()
    assert first.stop() == 0
    assert any(event["type"] == "job.finished" for event in first.events())
    assert named(totals(first.events()), *EXACT) == {}

    workload.plans["half-done"] = [0]
    workload.job("unseen", [0, 1], backoffLimit=0)
    workload.pod("unseen-by-hand", nodeName="node")
    workload.finish("half-done", "unseen")
    second = bridge("--stdout").ready()
    # A finalizer that came and went while no bridge watched leaves no trace.
    expected = agree(lambda: totals(first.events() + second.events()), native, apart_from=FINALIZERS)
    assert sum(named(expected, "job_controller_jobs_finished_total").values()) == 2


def test_nothing_is_lost_while_kafka_is_away(java, workload, native, bridge, start, tmp_path):
    time.sleep(1)
    broker = Broker(tmp_path / "kafka")
    route = [f"--bootstrap-servers={broker.address}", "--topic=events"]
    waiting = bridge(*route)
    eventually(lambda: waiting.log().count("are up to date") == 2)
    workload.job("fleeting", [0, 0, 0], ttlSecondsAfterFinished=0)
    workload.finish("fleeting")

    eventually(lambda: "cannot write to topic events" in get(waiting.port, "/readyz")[1])
    assert [get(waiting.port, path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
    assert waiting.metrics()["schedmetrics_bridge_events_waiting"] > 0
    with broker:
        waiting.ready()
        service = start("serve", *route)
        assert agree(lambda: scrape(service), native)[FINALIZERS + '{event="delete"}'] == 3
        assert waiting.metrics()["schedmetrics_bridge_events_published_total"] > 0
