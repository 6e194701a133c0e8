"""Seeded streams of the packs' events, written the many ways that people write them."""

import json

from tests.support.reference import EVENTS, FAILURES, LISTED, QUEUE_EVENTS, SUCCESSES, Bad

FREE = {
    "hostname": ["n1", "n2", "1", "true", 'odd "name"\\\n%s', "узел"],
    "plugin": ["NodeName", "TaintToleration"],
    "profile": ["default", "0"],
}
ODD_LABELS = [None, "", " ", [], {"a": 1}, 1, 1.0, True, False, 0, 2.5, "unlisted", "x" * 1025]
ODD_NUMBERS = [None, "0.25", " 3 ", 3.0, 0, -1, 1.5, True, "fast", "NaN", 1e300, 10**30, [1]]
TYPES = [*EVENTS, *QUEUE_EVENTS, "yunikorn.queue_resources"]


def event(random, now, mess, queue_prefix=""):
    """`mess` is the chance that any one value is written oddly, or is bad."""

    def label(choices):
        if random.random() >= mess:
            return random.choice(choices)
        word = random.choice(choices)
        return random.choice([word.upper(), f" {word}\t", random.choice(ODD_LABELS)])

    def amount(clean):
        return random.choice(ODD_NUMBERS) if random.random() < mess else clean

    kind = random.choice(TYPES)
    made = {"type": kind, "note": {"unknown": [1, 2]}} if random.random() < 0.1 else {"type": kind}
    if random.random() < 0.7:
        made["cluster"] = random.choice(["eu", "us", " eu", ""])
    if random.random() < 0.2:
        made |= {
            "id": random.choice([random.randrange(30), str(random.randrange(30))]),
            "source": label(["a", "b"]),
        }
    if kind in QUEUE_EVENTS:
        made |= {
            "queue": f"root.{queue_prefix}{random.choice('ab')}",
            "state": label(LISTED["state"].split()[:2]),
        }
        names = random.sample(["vcore", "memory", "gpu"], random.randrange(4))
        made["resources"] = amount({name: amount(random.randrange(99)) for name in names})
        made["value"] = amount(random.randrange(9))
        if random.random() < 0.8:
            made["time"] = random.choice([*(int(now) - 900 - age for age in range(8)), 4070908800])
        return made
    names, zeros, _, histogram = EVENTS[kind]
    listed = {name: words.split() for name, words in (LISTED | dict([zeros] if zeros else [])).items()} | FREE
    made |= {name: label(listed[name]) for name in names.split()}
    if kind == "job.finished" and random.random() < 0.8:
        made["reason"] = label(f"{SUCCESSES} {FAILURES}".split())
    if kind == "scheduler.plugin_evaluated":
        made["extension_point"] = random.choice([*listed["extension_point"], "Bind", "score", None])
        made["status"] = random.choice(["Success", "Skip", "SKIP", "Error", None])
    if histogram and random.random() < 0.9:
        made["duration_seconds"] = amount(random.choice([round(random.expovariate(5), 6), 0.512, 40]))
    if random.random() < 0.3:
        made["count"] = amount(random.randrange(12))
    if random.random() < 0.2:
        made["key"] = label(["k1", "k2", "1"])
    return made


def record(random, now, mess, queue_prefix=""):
    """A record's value, and the events that are in it."""

    def one():
        if random.random() < mess / 2:
            return random.choice([{"type": "theirs"}, {"kind": 1}, {"type": 7}, {"type": ["job.synced"]}])
        return event(random, now, mess, queue_prefix)

    def written(item, **layout):
        if random.random() < mess:
            envelope = {name: item[name] for name in ("type", "id", "source", "time") if name in item}
            data = {name: value for name, value in item.items() if name not in envelope}
            item = {"specversion": "1.0", **envelope, "data": data}
        return json.dumps(item, ensure_ascii=random.random() < 0.5, **layout).encode()

    if random.random() >= mess:
        return written(single := one()), [single]
    several = [one() for _ in range(random.randint(1, 4))]
    lines = [written(item) for item in several]
    return random.choice(
        [
            (b"[" + b", ".join(lines) + b"]", several),
            (b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines) + b"\r\n", several),
            (b"\n".join([lines[0][:-1], *lines]), [Bad, *several]),
            (b"\n".join(written(item, indent=2) for item in several), several),
            (b"[" + b",".join(lines), [Bad]),
            (b"", [None]),
            (b"\xff\n\x00", [Bad]),
        ]
    )
