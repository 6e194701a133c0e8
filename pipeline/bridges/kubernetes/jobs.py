"""What the Job controller counts for a Job, worked out from the Job's status."""

import math
import re

from msgspec import Struct

from pipeline.bridges.kubernetes.objects import Job, seconds
from pipeline.bridges.kubernetes.tracker import Record, Total, Tracker, series

BUILT_IN_CONTROLLER = "kubernetes.io/job-controller"
# SuccessCriteriaMet and FailureTarget come earlier, and a Job deleted in between is never counted.
RESULTS = {"Complete": "succeeded", "Failed": "failed"}
INDEX_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


class Indexes(Struct, frozen=True, gc=False):
    """A set of indexes as a Job's status spells it, such as `1,3-5`, and how many ever joined it."""

    text: str
    ever: int


class JobRecord(Record, frozen=True):
    completed: Indexes | None = None
    failed: Indexes | None = None


class Jobs(Tracker[Job, JobRecord]):
    type = Job

    def _read(self, item: Job, before: JobRecord | None) -> JobRecord:
        spec, status, created = item.spec, item.status, seconds(item.metadata.creation_timestamp)
        if spec.managed_by and spec.managed_by != BUILT_IN_CONTROLLER:
            external = series("job.externally_managed", controller_name=spec.managed_by)
            return JobRecord((Total(external, 1, created),))

        mode = spec.completion_mode
        pods = {"succeeded": status.succeeded, "failed": status.failed}
        indexes, completed, failed = {}, None, None
        if mode == "Indexed":
            completed = _advance(
                before.completed if before else None, status.completed_indexes, spec.completions
            )
            pods["succeeded"] = indexes["succeeded"] = completed.ever
            if spec.backoff_limit_per_index is not None:
                failed = _advance(
                    before.failed if before else None, status.failed_indexes or "", spec.completions
                )
                indexes["failed"] = failed.ever
        limit = "perIndex" if failed else "global"
        totals = [
            Total(series("job.pods_finished", completion_mode=mode, result=result), count, created)
            for result, count in pods.items()
        ] + [
            Total(series("job.indexes_finished", status=result, backoffLimit=limit), count, created)
            for result, count in indexes.items()
        ]
        for condition in status.conditions or ():
            if condition.type in RESULTS and condition.status == "True":
                reason = {"reason": condition.reason} if condition.reason else {}
                end = series("job.finished", completion_mode=mode, result=RESULTS[condition.type], **reason)
                # Nothing grows any more, so a 0 need not take up one of the service's keys.
                totals = [total for total in totals if total.count]
                totals.append(Total(end, 1, seconds(condition.last_transition_time) or created))
                break
        return JobRecord(tuple(totals), completed, failed)


def _advance(before: Indexes | None, text: str, completions: int | None) -> Indexes:
    """Scaling a Job down takes indexes out of the set, and out of `status.succeeded`. They stay counted."""
    if before is None:
        return Indexes(text, _size(text, math.inf))
    below = math.inf if completions is None else completions
    return Indexes(text, before.ever + max(0, _size(text, below) - _size(before.text, below)))


def _size(text: str, below: float) -> int:
    ranges = ((int(first), int(last or first)) for first, last in INDEX_RANGE.findall(text))
    return sum(int(max(0, min(last + 1, below) - first)) for first, last in ranges)
