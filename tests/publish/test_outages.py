"""Lost answers and a broker restart, on a broker of these tests' own."""

import asyncio
from contextlib import ExitStack

import pytest

from pipeline.kafka.errors import Unavailable
from pipeline.kafka.producer import EventProducer
from pipeline.kafka.settings import KafkaSettings
from tests.support.lossy import LossyBroker
from tests.support.processes import eventually, run
from tests.support.publishers import LANGUAGES, Exercise, assert_exercised, records
from tests.support.service import Replica, outcome
from tests.support.topics import create_topic


@pytest.fixture(scope="module")
def broker(java, tmp_path_factory):
    with LossyBroker(tmp_path_factory.mktemp("lossy")) as broker:
        yield broker


async def test_a_send_that_gave_up_neither_comes_back_nor_swallows_the_next(broker):
    topic = create_topic(broker.address)
    async with EventProducer(KafkaSettings(broker.relayed), topic) as producer:
        await producer.send([b"first"])
        broker.losing, broker.lost = True, 0
        doubtful = asyncio.create_task(producer.send([b"written, but never confirmed"], timeout=None))
        await asyncio.to_thread(eventually, lambda: broker.lost > 1)
        with pytest.raises(Unavailable):
            await producer.send([b"withdrawn"], timeout=0.1)
        doubtful.cancel()
        await asyncio.wait([doubtful])
        broker.losing = False
        await producer.send([b"last"])
    found = [record.value() for record in records(broker.address, topic)]
    assert found == [b"first", b"written, but never confirmed", b"last"]


def test_publish_names_the_lines_in_doubt_and_its_retries_wrote_them_once(broker):
    topic = create_topic(broker.address)
    broker.losing, broker.lost = True, 0
    flags = ["--bootstrap-servers", broker.relayed, "--topic", topic, "--timeout", "3s"]
    done = run("publish", "-", *flags, stdin="\n{}\n{}\n")
    broker.losing = False
    assert done.returncode == 1
    assert "Lines 2 to 3 of stdin may be partly published" in done.stderr
    assert broker.lost > 1
    assert len(records(broker.address, topic)) == 2


def test_both_publishers_are_exact_through_lost_answers_and_a_killed_broker(broker, tmp_path):
    topics = {language: create_topic(broker.address, 4, name=f"from-{language}") for language in LANGUAGES}
    with ExitStack() as stack:
        service = stack.enter_context(Replica(broker.address, "from-*", "group", tmp_path))
        programs = {}
        for language, topic in topics.items():
            variables = {"SCHEDMETRICS_BOOTSTRAP_SERVERS": broker.relayed, "SCHEDMETRICS_TOPIC": topic}
            variables["SCHEDMETRICS_CLUSTER"] = language
            programs[language] = stack.enter_context(Exercise(language, variables))

        def each(*command):
            return [program.do(*command) for program in programs.values()]

        each("publish", 10_000)
        each("flush", 120)
        broker.losing = True
        each("publish", 10_000)
        for topic in topics.values():
            eventually(lambda topic=topic: len(records(broker.address, topic)) > 20_000)
        broker.kill()
        broker.losing = False
        each("publish", 10_000)
        eventually(lambda: all(stats["problem"] and stats["buffered"] for stats in each("stats")))
        broker.start()
        each("publish", 10_000)
        for stats in each("flush", 120):
            assert (stats["delivered"], stats["dropped"], stats["problem"] or None) == (80_000, {}, None)
        totals = service.totals_at(160_000)
    assert outcome(totals, "counted") == 160_000
    for language, topic in topics.items():
        labels = f'cluster="{language}"'
        assert totals[f"scheduler_pod_scheduling_attempts_count{{{labels}}}"] == 40_000
        assert totals[f"scheduler_pod_scheduling_attempts_sum{{{labels}}}"] == sum(range(40_001))
        assert totals[f'scheduler_pending_pods{{{labels},queue="active"}}'] == 40_000
        assert_exercised(broker.address, topic, 40_000)
