"""Both publishers as programs, and what they leave on a topic."""

import functools
import json
import os
import shutil
import subprocess
import sys

from confluent_kafka import Consumer, KafkaError, TopicPartition

from tests.support.processes import CACHE, ROOT, left_out, spawn

GO_MODULE = ROOT / "clients/go"
LANGUAGES = ["python", "go"]


def go(*arguments, **options):
    if not shutil.which("go"):
        left_out("needs Go")
    done = subprocess.run(
        ["go", *map(str, arguments)], cwd=GO_MODULE, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def go_program(package):
    program = CACHE / "go-programs" / package.replace("/", "-")
    go("build", "-o", program, f"./{package}")
    return program


def exercise_command(language):
    if language == "go":
        return [go_program("internal/exercise")]
    return [sys.executable, ROOT / "tests/publish/exercise.py"]


class Exercise:
    """Runs tests/publish/exercise.py, or its Go twin, with these variables."""

    def __init__(self, language, variables):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = spawn(exercise_command(language), env=os.environ | variables, text=True, **pipes)
        self.log = ""

    def do(self, command, amount=0):
        print(command, amount, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.process.stderr.read()
        return json.loads(answer)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.log = self.process.communicate(timeout=60)[1]


def records(address, topic):
    """Every record on the topic, each partition's in order, as librdkafka reads them."""
    settings = {"group.id": "unused", "enable.partition.eof": True, "enable.auto.commit": False}
    settings |= {"check.crcs": True, "fetch.wait.max.ms": 10, "log_level": 0}
    consumer = Consumer({"bootstrap.servers": address} | settings)
    unfinished = set(consumer.list_topics(topic, 30).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, partition, 0) for partition in unfinished])
    found = []
    while unfinished:
        for record in consumer.consume(10_000, 0.02):
            if not record.error():
                found.append(record)
            elif record.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(record.partition())
    consumer.close()
    return found


def assert_exercised(address, topic, pairs):
    """Each of an `Exercise`'s events is there once, and its readings are in order on one partition."""
    events = [(record.partition(), json.loads(record.value())) for record in records(address, topic)]
    numbers = list(range(1, pairs + 1))
    assert sorted(event["attempts"] for _, event in events if "attempts" in event) == numbers
    assert [event["value"] for _, event in events if "value" in event] == numbers
    assert len({partition for partition, event in events if "value" in event}) == 1
