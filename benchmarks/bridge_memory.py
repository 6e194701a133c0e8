"""The Kubernetes bridge's peak memory with 100,000 pods on a real API server.

Kafka is away at first, so the peak includes a full backlog. `python -m benchmarks.bridge_memory [PODS]`
"""

import base64
import json
import re
import sys
import tempfile
import urllib.request
import uuid
from pathlib import Path

from benchmarks.machine import cpu_seconds, peak_megabytes
from pipeline.bridges.backlog import CAPACITY
from tests.bridges.support import Bridge
from tests.bridges.workload import PODS, pod_spec
from tests.support.broker import Broker
from tests.support.control_plane import ControlPlane
from tests.support.processes import eventually

TARGET_PODS, TARGET_MB = 100_000, 300
WRITES_PER_TRANSACTION = 125


def running_pod(plane):
    """A pod as the API server stores it once it has been bound and a kubelet has reported on it."""
    spec = pod_spec()
    spec["containers"][0]["env"] = [{"name": f"SETTING_{n}", "value": "x" * 30} for n in range(20)]
    metadata = {"name": "model", "labels": {f"example.com/label-{n}": "value" for n in range(8)}}
    plane.call(PODS, "POST", {"metadata": metadata, "spec": spec})
    plane.call(f"{PODS}/model/binding", "POST", {"metadata": {"name": "model"}, "target": {"name": "node"}})
    conditions = plane.call(f"{PODS}/model")["status"]["conditions"]
    conditions += [conditions[0] | {"type": kind} for kind in ("Initialized", "Ready", "ContainersReady")]
    pod = plane.call(
        f"{PODS}/model/status", "PATCH", {"status": {"phase": "Running", "conditions": conditions}}
    )
    del pod["metadata"]["resourceVersion"]
    return pod


def copy_into_etcd(plane, pod, copies):
    """Through the API server this would take many minutes."""

    def put(number):
        name = f"pod-{number}"
        copy = pod | {"metadata": pod["metadata"] | {"name": name, "uid": str(uuid.uuid4())}}
        pair = {"key": f"/registry/pods/default/{name}", "value": json.dumps(copy)}
        return {"requestPut": {part: base64.b64encode(text.encode()).decode() for part, text in pair.items()}}

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for first in range(0, copies, WRITES_PER_TRANSACTION):
        writes = [put(number) for number in range(first, min(first + WRITES_PER_TRANSACTION, copies))]
        url = f"http://127.0.0.1:{plane.ports['etcd']}/v3/kv/txn"
        opener.open(url, json.dumps({"success": writes}).encode(), timeout=120).close()


def main(pods):
    with (
        tempfile.TemporaryDirectory() as name,
        ControlPlane(name, controllers=False, api_flags=["--watch-cache=false"]) as plane,
    ):
        folder, pod = Path(name), running_pod(plane)
        copy_into_etcd(plane, pod, pods - 1)
        broker = Broker(folder / "kafka")
        flags = [
            "--cluster=bench",
            f"--kubeconfig={plane.kubeconfig}",
            f"--bootstrap-servers={broker.address}",
        ]
        bridge = Bridge(folder, "bridge", "kubernetes", *flags)

        def reaches(metric, least):
            eventually(lambda: bridge.metrics()[f"schedmetrics_bridge_{metric}"] >= least, 600, 1)

        try:
            reaches("events_waiting", min(pods, CAPACITY))
            with broker:
                reaches("events_published_total", pods)
                bridge.ready()
                cpu, peak = cpu_seconds(bridge.process.pid), peak_megabytes(bridge.process.pid)
        finally:
            bridge.kill()
        held = int(re.search(r"listed (\d+) pods", bridge.log())[1])
    print(f"pods held    {held:,}, of {len(json.dumps(pod)):,} bytes each")
    print(f"peak memory  {peak:.0f} MB (target: under {TARGET_MB} MB with {TARGET_PODS:,} pods)")
    print(f"CPU          {cpu:.1f} s to start, list and publish")
    return held == pods and peak < TARGET_MB


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if len(sys.argv) > 1 else TARGET_PODS))
