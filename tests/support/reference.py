"""The main built-in metrics, one event at a time, in plain Python. It shares no code with the product."""

import functools
import json
import math
import re
from collections import Counter

import pytest

LISTED = {
    "schedule_type": "ReconcileSchedule ScaleSchedule FirstSchedule FailoverSchedule",
    "schedule_step": "Filter Score Select AssignReplicas",
    "completion_mode": "Indexed NonIndexed",
    "action": "reconciling tracking pods_created pods_deleted",
    "extension_point": "PreFilter Filter PreScore Score",
    "state": "guaranteed max allocated pending preempting",
}
KARMADA_EVENTS = (
    "BindingAdd BindingUpdate ScheduleAttemptFailure PolicyChanged ClusterNotReady ClusterChanged"
)
SUCCESSES = "CompletionsReached SuccessPolicy"
FAILURES = "BackoffLimitExceeded DeadlineExceeded PodFailurePolicy FailedIndexes MaxFailedIndexesExceeded"
BOUNDS = [f"{0.001 * 2**power:g}" for power in range(15)]

# By type: its labels; the label whose values start at zero, and those values; its counters; its histogram.
EVENTS = {
    "karmada.schedule_attempt": (
        "result schedule_type",
        ("result", "scheduled error"),
        "karmada_scheduler_schedule_attempts_total",
        "karmada_scheduler_e2e_scheduling_duration_seconds",
    ),
    "karmada.schedule_step": (
        "schedule_step",
        None,
        "",
        "karmada_scheduler_scheduling_algorithm_duration_seconds",
    ),
    "karmada.binding_queued": (
        "event",
        ("event", KARMADA_EVENTS),
        "karmada_scheduler_queue_incoming_bindings_total",
        "",
    ),
    "job.synced": (
        "completion_mode result action",
        ("result", "success error"),
        "job_controller_job_sync_total job_controller_job_syncs_total",
        "job_controller_job_sync_duration_seconds",
    ),
    "job.finished": (
        "completion_mode result",
        ("result", "succeeded failed"),
        "job_controller_job_finished_total",
        "",
    ),
    "job.pods_finished": (
        "completion_mode result",
        ("result", "succeeded failed"),
        "job_controller_job_pods_finished_total",
        "",
    ),
    "job.tracking_finalizer": (
        "event",
        ("event", "add delete"),
        "job_controller_terminated_pods_tracking_finalizer_total",
        "",
    ),
    "mesos.offer_received": ("hostname", None, "mesos_offers_received", ""),
    "mesos.offer_acquired": ("hostname", None, "mesos_offers_acquired", ""),
    "mesos.offer_released": ("hostname", None, "mesos_offers_released", ""),
    "mesos.offer_declined": (
        "hostname reason",
        ("reason", "expired rescinded compat"),
        "mesos_offers_declined",
        "",
    ),
    "scheduler.plugin_evaluated": (
        "plugin extension_point profile",
        None,
        "scheduler_plugin_evaluation_total",
        "",
    ),
    "scheduler.attempt": (
        "result profile",
        ("result", "scheduled unschedulable error"),
        "scheduler_schedule_attempts_total",
        "scheduler_scheduling_attempt_duration_seconds",
    ),
}
QUEUE_EVENTS = ("yunikorn.queue_resources", "yunikorn.queue_max_running_apps", "yunikorn.queue_removed")


class Bad(Exception):
    pass


@functools.cache
def by_lower_case(listed):
    return {known.lower(): known for known in listed.split()}


def text(value, listed="", required=True, most=1024):
    if isinstance(value, dict | list):
        raise Bad
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    word = "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)
    if (required and not word) or len(word.encode()) > most:
        raise Bad
    return by_lower_case(listed).get(word.lower(), word)


def number(value, least=-(2**63)):
    try:
        if isinstance(value, bool) or not least <= float(value) <= 2**63:
            raise Bad
    except (TypeError, ValueError):
        raise Bad from None
    return float(value)


def series(name, labels, le=None):
    escape = {ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n"}
    pairs = [f'{key}="{value.translate(escape)}"' for key, value in sorted(labels.items()) if value]
    pairs += [f'le="{le}"'] if le else []
    return f"{name}{{{','.join(pairs)}}}" if pairs else name


class Reference:
    def __init__(self, now, id_window=100_000):
        self.now, self.id_window = now, id_window
        self.outcomes = dict.fromkeys(("counted", "unmatched", "duplicate", "rejected"), 0)
        self.values, self.with_siblings, self.observations = Counter(), set(), {}
        self.places, self.ids, self.marks = Counter(), {}, {}
        self.gauges, self.removed = {}, {}

    def take(self, partition, event, timestamp=None):
        """`event` is decoded JSON, or Bad for bytes that are none."""
        self.places[partition] += 1
        try:
            outcome = self._take(partition, event, timestamp or self.now)
        except Bad:
            outcome = "rejected"
        self.outcomes[outcome] += 1

    def _take(self, partition, event, timestamp):
        if event is Bad:
            raise Bad
        kind = event.get("type") if isinstance(event, dict) else None
        if kind not in (*EVENTS, *QUEUE_EVENTS):
            return "unmatched"
        if kind == "scheduler.plugin_evaluated":
            point = text(event.get("extension_point"), LISTED["extension_point"], False)
            if (
                point not in ("", *LISTED["extension_point"].split())
                or str(event.get("status")).lower() == "skip"
            ):
                return "unmatched"
        cluster = text(event.get("cluster"), required=False)
        change = (
            self._reading(event, cluster, timestamp) if kind in QUEUE_EVENTS else self._sums(event, cluster)
        )
        if name := text(event.get("id"), required=False):
            identity = partition, cluster, text(event.get("source"), "", False, math.inf), name
            before, self.ids[identity] = self.ids.get(identity, -math.inf), self.places[partition]
            if self.places[partition] - before <= self.id_window:
                return "duplicate"
        change()
        return "counted"

    def _sums(self, event, cluster):
        names, zeros, counters, histogram = EVENTS[event["type"]]
        listed = LISTED | dict([zeros] if zeros else [])
        labels = {name: text(event.get(name), listed.get(name, "")) for name in names.split()} | {
            "cluster": cluster
        }
        siblings = [{zeros[0]: value} for value in zeros[1].split()] if zeros else []
        adds = [(counter, labels, siblings) for counter in counters.split()]
        if event["type"] == "job.finished":
            reason = text(event.get("reason"), f"{SUCCESSES} {FAILURES}", False)
            pairs = [{"result": "succeeded", "reason": why} for why in SUCCESSES.split()]
            pairs += [{"result": "failed", "reason": why} for why in FAILURES.split()]
            adds.append(("job_controller_jobs_finished_total", labels | {"reason": reason}, pairs))
        seconds, count, key = None, 1, ""
        if histogram and (event["type"] != "scheduler.attempt" or event.get("duration_seconds") is not None):
            seconds = number(event.get("duration_seconds"), 0)
        else:
            count = 1 if event.get("count") is None else number(event["count"], 0)
            key = text(event.get("key"), "", False, math.inf)
            if count != int(count):
                raise Bad

        def change():
            for name, own, others in adds:
                which = name, frozenset(own.items())
                mark = self.marks.get((which, key), 0)
                self.values[which] += max(count - mark, 0)
                if key:
                    self.marks[which, key] = max(mark, count)
                if which not in self.with_siblings:
                    self.with_siblings.add(which)
                    self.values.update({(name, frozenset((own | other).items())): 0 for other in others})
            if seconds is not None:
                self.observations.setdefault((histogram, frozenset(labels.items())), []).append(seconds)

        return change

    def _reading(self, event, cluster, timestamp):
        queue = cluster, text(event.get("queue"))
        stamp = timestamp if event.get("time") is None else number(event["time"])
        ahead = stamp > self.now + 60
        if event["type"] == "yunikorn.queue_removed":
            return lambda: self._remove(queue, stamp, ahead)
        if event["type"] == "yunikorn.queue_max_running_apps":
            state, amounts = "maxRunningApps", {"apps": number(event.get("value"))}
        elif isinstance(event.get("resources"), dict):
            state = text(event.get("state"), LISTED["state"])
            amounts = {text(name): number(amount) for name, amount in event["resources"].items()}
        else:
            raise Bad

        def change():
            removed = self.removed.get(queue, -math.inf)
            if ahead or stamp >= removed:
                held = self.gauges.setdefault(queue, {}).setdefault(state, {"time": removed, "amounts": {}})
                held["amounts"] = dict.fromkeys(amounts, 0) | held["amounts"]
                if ahead or stamp >= held["time"]:
                    held["amounts"] = dict.fromkeys(held["amounts"], 0) | amounts
                    held["time"] = held["time"] if ahead else stamp

        return change

    def _remove(self, queue, stamp, ahead):
        states = self.gauges.get(queue, {})
        if ahead:
            stamp = max((held["time"] for held in states.values()), default=-math.inf)
        self.gauges[queue] = {state: held for state, held in states.items() if held["time"] > stamp}
        self.removed[queue] = max(stamp, self.removed.get(queue, -math.inf))

    def totals(self):
        totals = {series("schedmetrics_events_total", {"outcome": o}): n for o, n in self.outcomes.items()}
        totals |= {series(name, dict(labels)): value for (name, labels), value in self.values.items()}
        for (name, labels), seen in self.observations.items():
            for bound in (*BOUNDS, "+Inf"):
                totals[series(f"{name}_bucket", dict(labels), bound)] = sum(s <= float(bound) for s in seen)
            totals[series(f"{name}_sum", dict(labels))] = sum(seen)
            totals[series(f"{name}_count", dict(labels))] = len(seen)
        for (cluster, queue), states in self.gauges.items():
            for state, held in states.items():
                for resource, amount in held["amounts"].items():
                    labels = {"cluster": cluster, "state": state, "resource": resource}
                    totals[series("yunikorn_queue_resource", labels | {"queue": queue})] = amount
                    totals[
                        series(f"yunikorn_{re.sub(r'[^a-zA-Z0-9_:]', '_', queue)}_queue_resource", labels)
                    ] = amount
        return totals

    def check(self, scraped):
        """Counts must be equal. A sum of floats depends on the order of adding, in its last digits."""
        own = ("schedmetrics_last_event", "schedmetrics_rule_failures")
        expected = {
            name: pytest.approx(v, rel=1e-9) if "_sum" in name else v for name, v in self.totals().items()
        }
        names = {name for name in (*scraped, *expected) if not name.startswith(own)}
        wrong = {
            name: (scraped.get(name), expected.get(name))
            for name in names
            if scraped.get(name) != expected.get(name)
        }
        assert not wrong, f"(got, expected): {wrong}"
