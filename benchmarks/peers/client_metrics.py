"""The job in prometheus-client, one event at a time, for the Python peers."""

from operator import itemgetter

import prometheus_client as client

client.disable_created_metrics()
BUCKETS = [0.001 * 2**power for power in range(15)]
QUEUE_RESOURCE = client.Gauge("yunikorn_queue_resource", "", ["queue", "state", "resource", "cluster"])


def counter(name, *labels):
    series, values = client.Counter(name, "", [*labels, "cluster"]).labels, itemgetter(*labels, "cluster")
    return lambda event: series(*values(event)).inc(event.get("count", 1))


def histogram(name, *labels):
    series = client.Histogram(name, "", [*labels, "cluster"], buckets=BUCKETS).labels
    values = itemgetter(*labels, "cluster")
    return lambda event: series(*values(event)).observe(event["duration_seconds"])


def queue_resources(event):
    for resource, amount in event["resources"].items():
        QUEUE_RESOURCE.labels(event["queue"], event["state"], resource, event["cluster"]).set(amount)


def queue_apps(event):
    QUEUE_RESOURCE.labels(event["queue"], "maxRunningApps", "apps", event["cluster"]).set(event["value"])


UPDATES = {
    "karmada.schedule_attempt": [
        counter("karmada_scheduler_schedule_attempts_total", "result", "schedule_type"),
        histogram("karmada_scheduler_e2e_scheduling_duration_seconds", "result", "schedule_type"),
    ],
    "karmada.schedule_step": [
        histogram("karmada_scheduler_scheduling_algorithm_duration_seconds", "schedule_step")
    ],
    "karmada.binding_queued": [counter("karmada_scheduler_queue_incoming_bindings_total", "event")],
    "job.synced": [
        counter("job_controller_job_syncs_total", "completion_mode", "result", "action"),
        histogram("job_controller_job_sync_duration_seconds", "completion_mode", "result", "action"),
    ],
    "job.finished": [
        counter("job_controller_job_finished_total", "completion_mode", "result"),
        counter("job_controller_jobs_finished_total", "completion_mode", "result", "reason"),
    ],
    "job.pods_finished": [counter("job_controller_job_pods_finished_total", "completion_mode", "result")],
    "job.tracking_finalizer": [counter("job_controller_terminated_pods_tracking_finalizer_total", "event")],
    "mesos.offer_received": [counter("mesos_offers_received", "hostname")],
    "mesos.offer_acquired": [counter("mesos_offers_acquired", "hostname")],
    "mesos.offer_released": [counter("mesos_offers_released", "hostname")],
    "mesos.offer_declined": [counter("mesos_offers_declined", "hostname", "reason")],
    "scheduler.plugin_evaluated": [
        counter("scheduler_plugin_evaluation_total", "plugin", "extension_point", "profile")
    ],
    "scheduler.attempt": [
        counter("scheduler_schedule_attempts_total", "result", "profile"),
        histogram("scheduler_scheduling_attempt_duration_seconds", "result", "profile"),
    ],
    "yunikorn.queue_resources": [queue_resources],
    "yunikorn.queue_max_running_apps": [queue_apps],
}


def count(event):
    if event.get("status") != "Skip":
        for update in UPDATES.get(event.get("type"), ()):
            update(event)


def serve(port):
    client.start_http_server(int(port), "127.0.0.1")
