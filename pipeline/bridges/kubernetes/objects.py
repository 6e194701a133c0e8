"""The few fields of a Job and a pod that the bridge reads. The decoder skips the rest without building it."""

from datetime import datetime

from msgspec import Struct, field

DEFAULT_SCHEDULER = "default-scheduler"


class Part(Struct, frozen=True, rename="camel", gc=False):
    pass


class Anything(Part, frozen=True):
    pass


class SpecFields(Part, frozen=True):
    node_name: Anything | None = field(default=None, name="f:nodeName")


class Fields(Part, frozen=True):
    spec: SpecFields = field(default=SpecFields(), name="f:spec")


class Manager(Part, frozen=True):
    fields_v1: Fields = Fields()


class Annotations(Part, frozen=True):
    mirror: str | None = field(default=None, name="kubernetes.io/config.mirror")


class Metadata(Part, frozen=True):
    uid: str
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    finalizers: tuple[str, ...] | None = None
    annotations: Annotations | None = None
    managed_fields: tuple[Manager, ...] | None = None


class Condition(Part, frozen=True):
    type: str
    status: str
    reason: str | None = None
    last_transition_time: datetime | None = None


class JobSpec(Part, frozen=True):
    completion_mode: str = "NonIndexed"
    completions: int | None = None
    backoff_limit_per_index: int | None = None
    managed_by: str | None = None


class JobStatus(Part, frozen=True):
    succeeded: int = 0
    failed: int = 0
    completed_indexes: str = ""
    failed_indexes: str | None = None
    conditions: tuple[Condition, ...] | None = None


class Job(Part, frozen=True):
    metadata: Metadata
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


class PodSpec(Part, frozen=True):
    node_name: str = ""
    scheduler_name: str = DEFAULT_SCHEDULER
    scheduling_gates: tuple[Anything, ...] | None = None


class PodStatus(Part, frozen=True):
    phase: str = "Pending"
    conditions: tuple[Condition, ...] | None = None


class Pod(Part, frozen=True):
    metadata: Metadata
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


def seconds(moment: datetime | None) -> int:
    return int(moment.timestamp()) if moment else 0
