"""Random rule files over a few fields, and random records that hold those fields in every written form."""

import base64
import json

TYPES = ["a", "b", "c", "mesos.offer_received"]
WORDS = ["x", "y", "x.y", "x_y", "Gold"]
WORD_PATHS = ["kind", "queue", "hostname", "spec.tier", "spec.deep.name", "items[0]", "data.name", "flag"]
ODD_PATHS = ["type", "id", "source", "source.part", "time", "specversion", "data", "cluster"]
ODD_PATHS += ["spec", "n", "m", "m.x", "code", "f0", '""']
NUMBER_PATHS = ["n", "n", "spec.n", "count", "items[1]", "code", "m.x"]
ODD_VALUES = [None, "", " ", " x ", "GOLD", "e\u0301", "\u00e9", True, False, "True", 0, 1, 1.0, "1", 2.5, -3]
ODD_VALUES += ["0.5", 10**30, [], {}, ["x", 2], {"x": 1}, {"name": "y"}, 'q"\\\n%', "\0", "w" * 200, " a"]
ODD_TEXTS = ["1e999", "9" * 5000, '"\\ud800"', "NaN", "-0", "1E1", '"\\u0078"', "[" * 70 + "]" * 70, "\r1"]


def rule_file(chance, prefix):
    def path(usual):
        return chance.choice(usual if chance.random() < 0.85 else ODD_PATHS)

    def paths(usual):
        return path(usual) if chance.random() < 0.8 else [path(usual), path(usual)]

    def conditions():
        field = path([*WORD_PATHS, "flag", "code"])
        usual = {"flag": [True, False, None], "code": [0, 1, 2.0, None], "type": TYPES}
        return {field: chance.sample(usual.get(field, [*WORDS, None]), chance.choice([1, 2, 3]))}

    def selector():
        match = {"type": chance.sample(TYPES, chance.choice([1, 2]))} if chance.random() < 0.7 else {}
        match |= conditions() if chance.random() < 0.4 or not match else {}
        return {"match": match, "unless": [conditions() for _ in range(chance.choice([0, 0, 1]))]}

    def metric(name):
        names = chance.sample(["p", "q", "r", "cluster"], chance.randrange(4))
        labels = {label: paths(WORD_PATHS) for label in names}
        defaults = {label: chance.choice([None, "3"]) for label in names if chance.random() < 0.5}
        value, key = {"value": paths(NUMBER_PATHS)}, {"key": paths(["key", "queue", "n"])}
        removal = {"remove": [selector() | {"labels": dict([*labels.items()][:size])} for size in (1, 3)]}
        rule = {"name": name, "labels": labels, "defaults": defaults, **selector()} | chance.choice(
            [
                {"type": "counter"},
                {"type": "counter", "scale": 0.5, "also_from": [selector()]},
                {"type": "counter", **value, **key},
                {"type": "histogram", "buckets": [1, 2], **value},
                {"type": "histogram", "buckets": [1, 2], "since": selector(), **key},
                {"type": "gauge", "mode": "add", **value, "also_from": [selector() | {"mode": "subtract"}]},
                {"type": "gauge", **value, **removal},
                {"type": "gauge", "value": "m", "each": "member", **removal},
            ]
        )
        if isinstance(rule.get("value"), str) and chance.random() < 0.4:
            defaults[rule["value"]] = None if "each" in rule else chance.choice([None, 2])
        if "key" in rule:
            rule["defaults"] = dict.fromkeys(defaults)
        if "p" in labels and rule["type"] == "counter" and chance.random() < 0.5:
            rule |= {"values": {"p": ["x", "Gold"]}, "start_at_zero": ["p"]}
        if "q" in labels and "each" not in rule and chance.random() < 0.3:
            rule["also_named"] = f"{name}_{{q}}_named"
        if "each" not in rule and chance.random() < 0.3:
            # Readings are merged before the fold knows that a removal voids one, which then asks for no room.
            rule.pop("remove", None)
            rule["max_series"] = chance.choice([1, 4])
        return rule

    meanings = chance.sample(["id", "source", "time", "count", "key", "watching_since"], chance.randrange(7))
    fields = {name: name if name == "watching_since" else paths([name]) for name in meanings}
    fields |= {"cluster": chance.choice([None, "queue"])} if chance.random() < 0.3 else {}
    return {"fields": fields, "metrics": [metric(f"{prefix}{n}") for n in range(chance.randint(1, 4))]}


def event(chance, now, mess):
    def value(usual):
        if chance.random() >= mess:
            return usual
        return chance.choice(ODD_VALUES) if chance.random() < 0.9 else f"@{chance.randrange(len(ODD_TEXTS))}"

    def word():
        return value(chance.choice(WORDS))

    def number():
        return value(chance.randrange(12) / 4 if chance.random() < 0.2 else chance.randrange(4))

    def moment():
        return value(now + chance.choice([-9, -8, -7, -6, -1, 9000]))

    usual = {"type": value(chance.choice(TYPES if mess < 0.01 else [*TYPES, "other"]))}
    usual |= {name: word() for name in ("kind", "queue", "hostname", "f0", "")}
    usual |= {
        "spec": value({"tier": word(), "n": number(), "deep": value({"name": word()})}),
        "items": value([word(), number()]),
        "data": value({"name": word()}),
        "m": value({name: number() for name in chance.sample(WORDS, chance.randrange(3))}),
        "n": number(),
        "code": number(),
    }
    rare = {
        "flag": value(chance.random() < 0.5),
        "id": value(chance.randrange(30)),
        "source": value(chance.choice(["s", "t", {"part": "x"}])),
        "cluster": value(chance.choice(["east", "west"])),
        "count": number(),
        "key": word(),
        "time": moment(),
        "watching_since": now - 7,
    }
    items = [item for item in usual.items() if chance.random() >= mess]
    items += [item for item in rare.items() if chance.random() < 0.5]
    items += [("specversion", word())] if chance.random() < mess / 4 else []
    return dict(chance.sample(items, len(items)))


def text(chance, item, **layout):
    written = json.dumps(item, ensure_ascii=chance.random() < 0.5, **layout)
    for index, odd in enumerate(ODD_TEXTS) if "@" in written else ():
        written = written.replace(f'"@{index}"', odd)
    return written.encode()


FORMS = ["plain", "structured", "binary", "array", "lines", "laid out", "encoded", "broken"]


def record(chance, now, mess, form):
    """A value and its headers."""
    item = event(chance, now, mess)
    outside = {name: item[name] for name in ("type", "id", "source", "time") if name in item}
    data = item if chance.random() < 0.3 else {k: v for k, v in item.items() if k not in outside}
    envelope, plain = {"specversion": "1.0", **outside, "data": data}, text(chance, item)
    if form == "binary":
        spell = chance.choice([str.lower, str.upper])
        return text(chance, data), [(spell(f"ce_{k}"), str(v).encode()) for k, v in outside.items()]
    if form in ("array", "lines"):
        events = [record(chance, now, mess, "plain")[0] for _ in range(chance.randrange(4))]
        return b"[%b]" % b",".join(events) if form == "array" else b"\n".join(events), []
    if form == "encoded":
        hidden = {"data_base64": base64.b64encode(text(chance, event(chance, now, mess))).decode()}
        return text(chance, envelope | chance.choice([hidden, {"data": plain.decode()}])), []
    choices = {
        "plain": [plain],
        "structured": [text(chance, envelope)],
        "laid out": [b"\xef\xbb\xbf" + plain, plain + b"\r\n", text(chance, item, indent=1), plain * 2],
        "broken": [None, b"null", b"{}", b"7", plain[:-1], plain[:20] + b"}", plain.replace(b"x", b"\xff")],
    }
    return chance.choice(choices[form]), []
