"""A real Apache Kafka on 127.0.0.1, in KRaft mode, from jars that Maven fetches once."""

import base64
import hashlib
import shutil
import socket
import subprocess
import uuid
from pathlib import Path

from tests.support.processes import CACHE, eventually, free_port, spawn

POM = Path(__file__).with_name("kafka-pom.xml")
QUICK_START = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


def can_run_kafka():
    return bool(shutil.which("java") and shutil.which("mvn"))


def classpath():
    jars = CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not (jars / "complete").exists():
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
        subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", POM, *goal], check=True)
        (jars / "complete").touch()
    return f"{jars}/*"


class Broker:
    """One node. `settings` overrides server properties, and is read again at each start."""

    def __init__(self, folder, settings=None, *, node=1, cluster_id=None, java=QUICK_START, format_flags=()):
        self.folder = Path(folder)
        self.port, self.controller_port = free_port(), free_port()
        self.node, self.java, self.format_flags = node, java, format_flags
        self.cluster_id = cluster_id or base64.urlsafe_b64encode(b"\0" + uuid.uuid4().bytes[1:]).decode()[:22]
        self.settings = settings or {}
        self.process = None

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def properties(self):
        return {
            "process.roles": "broker,controller",
            "node.id": self.node,
            "controller.quorum.voters": f"{self.node}@127.0.0.1:{self.controller_port}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{self.controller_port}",
            "log.dirs": self.folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.cleaner.backoff.ms": 500,
        } | self.settings

    def launch(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        config = self.folder / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in self.properties().items()))
        java = ["java", *self.java, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classpath()]
        if not (self.folder / "data").exists():
            format_ = ["kafka.tools.StorageTool", "format", "-t", self.cluster_id, "-c", config]
            subprocess.run([*java, *format_, *self.format_flags], check=True, stdout=subprocess.DEVNULL)
        self.process = spawn([*java, "kafka.Kafka", config], self.folder / "kafka.log")

    def wait(self):
        def listening():
            if self.process.poll() is not None:
                raise RuntimeError((self.folder / "kafka.log").read_text()[-3000:])
            socket.create_connection(("127.0.0.1", self.port), 1).close()
            return True

        eventually(listening, timeout=180)

    def start(self):
        self.launch()
        self.wait()
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
