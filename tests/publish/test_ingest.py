"""`POST /events`, on a real service."""

import asyncio
import gzip
import json
import os
import signal
from collections import Counter

import aiohttp
import pytest

from pipeline.kafka.producer import EventProducer
from pipeline.kafka.settings import KafkaSettings
from pipeline.rules.load import load_rules
from pipeline.web import ingest
from pipeline.web.app import listening
from tests.support.processes import eventually, free_port
from tests.support.publishers import records
from tests.support.service import Replica
from tests.support.topics import create_topic, unique

TOKEN = "s3cret"
MIB = 1 << 20


@pytest.fixture(scope="module")
def service(kafka, tmp_path_factory):
    folder, topic = (
        tmp_path_factory.mktemp("ingest"),
        create_topic(kafka, 4, config={"max.message.bytes": "200000"}),
    )
    (folder / "token").write_text(TOKEN + "\n")
    (folder / "rules.yaml").write_text("metrics: [{name: a_total, type: counter, help: h, match: {kind: A}}]")
    flags = ["--ingest-token-file", folder / "token", "--rules", folder / "rules.yaml"]
    with Replica(kafka, topic, unique("group"), folder, *flags) as replica:
        replica.folder, replica.written = folder, lambda: len(records(kafka, topic))
        yield replica.ready()
        assert TOKEN not in replica.log
        assert "Traceback" not in replica.log


async def post(url, body, token=TOKEN, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    if isinstance(body, dict | list):
        body = json.dumps(body)
    async with aiohttp.request("POST", f"{url}/events", data=body, headers=headers) as answer:
        is_json = answer.content_type == "application/json"
        return answer.status, await (answer.json() if is_json else answer.text())


def offer(hostname, **fields):
    return {"type": "mesos.offer_received", "hostname": hostname, **fields}


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()


def offers(service, hostname):
    return service.totals_at(service.written()).get(f'mesos_offers_received{{hostname="{hostname}"}}')


async def test_every_form_counts(service):
    event = offer("forms")
    envelope = {"specversion": "1.0", "type": event["type"], "source": "/s", "data": {"hostname": "forms"}}
    binary = {"ce_specversion": "1.0", "Ce_Type": event["type"], "ce_source": "/s"}
    requests = [
        (1, event, {}),
        (2, json.dumps([event] * 2, indent=2), {}),
        (3, b"\xef\xbb\xbf" + lines([event] * 3).replace(b"\n", b"\r\n\r\n"), {}),
        (4, gzip.compress(lines([event] * 2)) * 2, {"Content_Encoding": "gzip"}),
        (10_000, gzip.compress(lines([event] * 10_000)), {}),
        (1, envelope | {"id": "é 1"}, {"Content_Type": "application/cloudevents+json", **binary}),
        (2, [envelope | {"id": n} for n in "23"], {"Content_Type": "application/cloudevents-batch+json"}),
        (1, {"hostname": "forms"}, binary | {"ce_id": "4"}),
        (0, [], {}),
    ]
    for count, body, headers in requests:
        assert await post(service.url, body, **headers) == (202, {"accepted": count, "unmatched": 0})
    for repeat in ("%C3%A9%201", '"2"'):
        assert (await post(service.url, {"hostname": "forms"}, **binary, ce_id=repeat))[0] == 202
    assert offers(service, "forms") == sum(count for count, *_ in requests)


async def test_a_misspelt_type_is_accepted_and_pointed_out(service):
    answer = await post(service.url, [offer("typo"), offer("typo", type="mesos.offer_recieved")])
    assert answer == (202, {"accepted": 2, "unmatched": 1})


async def test_a_bad_event_publishes_nothing_and_can_be_mended(service):
    before, good = service.written(), [offer("mended", id=number) for number in range(5000)]
    body = lines(good) + b'\n{"type": "job\n' + lines([offer(None, id=1), offer("x", count=-1)])
    status, answer = await post(service.url, body)
    assert (status, answer["error"]) == (400, "3 of 5,003 events rejected; nothing was published")
    assert [(bad["index"], bad["line"]) for bad in answer["rejected"]] == [
        (5000, 5002),
        (5001, 5003),
        (5002, 5004),
    ]
    for bad, cause in zip(answer["rejected"], ["not valid JSON", "hostname", "count"], strict=True):
        assert cause in bad["reason"]
    assert service.written() == before
    for _ in range(2):
        assert (await post(service.url, good))[0] == 202
    assert offers(service, "mended") == 5000


async def chunks(count):
    for _ in range(count):
        yield b" " * MIB


async def test_requests_that_are_refused_publish_nothing(service):
    before, event, packed = service.written(), offer("refused"), {"Content_Encoding": "gzip"}
    whole = gzip.compress(lines([event]))
    requests = [
        (401, "bearer token", event, {"token": None}),
        (401, "bearer token", event, {"token": TOKEN + "x"}),
        (400, "empty", b" \n", {}),
        (400, "not complete gzip", whole[:-4], packed),
        (400, "not complete gzip", event, packed),
        (400, "not UTF-8", lines([event]).decode().encode("utf-16"), {}),
        (400, "over 1,000 of 100,000", b"{x}\n" * 100_000, {}),
        (400, "nested over 64 deep", b"[" * 100_000, {}),
        (400, "data is not valid JSON", b'{}, "type": "other"', {"ce_type": "mesos.offer_received"}),
        (400, "header is not UTF-8", b"{}", {"ce_type": "%FF"}),
        (413, "8,388,608 bytes", chunks(9), {}),
        (413, "8,388,608 bytes", gzip.compress(b" " * 10 * MIB) * 500, packed),
        (415, "gzip", event, {"Content_Encoding": "br"}),
    ]
    for status, cause, body, headers in requests:
        answer = await post(service.url, body, **headers)
        assert (answer[0], cause in str(answer[1])) == (status, True), answer
    assert service.written() == before


async def test_an_event_too_large_for_the_topic_is_named(service):
    status, answer = await post(
        service.url, [offer("large"), offer("large", noise=os.urandom(300_000).hex())]
    )
    assert (status, [bad["index"] for bad in answer["rejected"]]) == (422, [1])
    assert offers(service, "large") == 1


async def test_concurrent_requests_each_get_their_own_verdict(service):
    bodies = [[offer("busy")] * 50 + [offer(None)] * (number % 2) for number in range(60)]
    answers = await asyncio.gather(*(post(service.url, body) for body in bodies))
    assert [status for status, _ in answers] == [202, 400] * 30
    assert offers(service, "busy") == 1500


def test_events_are_checked_by_the_current_rules(service):
    def status(event):
        return asyncio.run(post(service.url, event))[0]

    assert status({"kind": "A"}) == 202
    rule = "{name: a_total, type: counter, help: h, match: {%s}, labels: [queue]}"
    rules = [rule % "kind: A", rule.replace("a_total", "b_total") % "type: mesos.offer_received"]
    (service.folder / "rules.yaml").write_text(f"metrics: [{', '.join(rules)}]")
    service.signal(signal.SIGHUP)
    eventually(lambda: status({"kind": "A"}) == 400)
    assert status(offer("a user's rule costs a pack no event")) == 202


async def test_it_is_off_without_a_token(tmp_path):
    with Replica(f"127.0.0.1:{free_port()}", "events", "group", tmp_path) as replica:
        eventually(lambda: replica.get("/metrics/self"))
        status, answer = await post(replica.url, offer("n1"), token=None)
    assert (status, "SCHEDMETRICS_INGEST_TOKEN" in answer) == (404, True)


async def test_with_kafka_away_it_answers_503_and_holds_little(monkeypatch):
    async def stalled():
        yield b"{"
        await asyncio.sleep(60)

    monkeypatch.setattr(ingest, "KAFKA_SECONDS", 2)
    rules, app, body = load_rules(), aiohttp.web.Application(), lines([offer("n1")])
    async with EventProducer(KafkaSettings(f"127.0.0.1:{free_port()}"), "events") as producer:
        app.router.add_post("/events", ingest.Ingest(lambda: rules, producer, TOKEN, len(body)).handle)
        async with listening(app, "127.0.0.1", 0) as port:
            url = f"http://127.0.0.1:{port}"
            answers = await asyncio.gather(*(post(url, body) for _ in range(10)))
            assert (await post(url, body + b" "))[0] == 413
            monkeypatch.setattr(ingest, "BODY_SECONDS", 0.1)
            assert (await post(url, stalled()))[0] == 408
    causes = Counter((status, answer["error"].split()[-1]) for status, answer in answers)
    assert causes == {(503, "refused"): ingest.BODIES_HELD, (503, "published"): 2}
