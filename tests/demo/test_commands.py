"""`demo`, `simulate`, and `serve` on the embedded broker. None needs Java."""

import os
import random
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition

from pipeline.demo.broker import embedded_broker
from pipeline.demo.simulation import Simulation
from tests.support.demo import Demo
from tests.support.processes import eventually, free_port, run
from tests.support.service import Replica, outcome
from tests.support.topics import produce


def test_the_printed_line_publishes_an_event_and_ctrl_c_stops_the_demo(tmp_path):
    with Demo(tmp_path, program=[Path(sys.executable).with_name("schedmetrics")]) as demo:
        line = eventually(lambda: re.search(r"echo .*\n", demo.log))[0]
        assert f"Open     {demo.url}/\n" in demo.log
        # As after `make demo`: another shell, with the command not on its PATH.
        subprocess.run(line, shell=True, check=True, cwd=tmp_path, env={"PATH": os.defpath})
        eventually(lambda: demo.scrape("/metrics").get('mesos_offers_received{hostname="my-host"}') == 1)
        demo.signal(signal.SIGINT)
        assert demo.process.wait(60) == 0
        assert "Traceback" not in demo.log and "ERROR" not in demo.log


def test_without_the_extra_the_demo_says_what_to_install(tmp_path):
    (tmp_path / "confluent_kafka.py").write_text("raise ModuleNotFoundError")
    result = run("demo", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 2
    assert "pip install" in result.stderr and "Traceback" not in result.stderr


def test_a_port_in_use_gives_the_cause_and_no_url():
    with socket.create_server(("127.0.0.1", port := free_port())):
        result = run("demo", "--listen", f"127.0.0.1:{port}")
    assert (result.returncode, result.stdout) == (1, "")
    assert "Address already in use" in result.stderr


def test_simulate_publishes_the_events_of_its_duration_and_ends():
    with embedded_broker("trial") as broker:
        pace = ["--seed=4", "--speed=100", "--duration=20s"]
        assert run("simulate", "--bootstrap-servers", broker, "--topic=trial", *pace).returncode == 0
        watcher = Consumer({"bootstrap.servers": broker, "group.id": "watcher"})
        ends = [watcher.get_watermark_offsets(TopicPartition("trial", n), timeout=30)[1] for n in range(4)]
        watcher.close()
    assert sum(ends) == len(Simulation(4).advance(20))


def test_serve_stays_exact_while_the_embedded_broker_forgets_old_records(tmp_path):
    hosts = [random.Random(seed).randbytes(500).hex() for seed in range(1000)]
    with embedded_broker("events") as broker, Replica(broker, "events", "g", tmp_path) as replica:
        watcher, rounds = Consumer({"bootstrap.servers": broker, "group.id": "watcher"}), 0

        def has_forgotten(topic):
            return watcher.get_watermark_offsets(TopicPartition(topic, 0), timeout=30)[0] > 0

        replica.ready()
        while rounds < 3 or not (has_forgotten("events") and has_forgotten("g.ledger")):
            produce(broker, "events", [{"type": "mesos.offer_received", "hostname": host} for host in hosts])
            totals = replica.totals_at(len(hosts) * (rounds := rounds + 1))
        watcher.close()
        assert outcome(totals, "counted") == len(hosts) * rounds
        assert {totals[f'mesos_offers_received{{hostname="{host}"}}'] for host in hosts} == {rounds}
        assert "WARNING" not in replica.log and "ERROR" not in replica.log
