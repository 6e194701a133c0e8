"""Turns snapshots of a partition's queue tree into readings and removals."""

import time
from collections.abc import Iterable, Iterator
from typing import Annotated

from msgspec import Meta, Struct, field, json

from pipeline.bridges import Event
from pipeline.bridges.saved import SavedFiles

Resources = dict[str, int] | None


class Queue(Struct, rename="camel"):
    """YuniKorn leaves out every empty map and every 0."""

    name: Annotated[str, Meta(min_length=1)] = field(name="queuename")
    # Set on the root alone.
    partition: str = ""
    is_leaf: bool | None = None
    guaranteed_resource: Resources = None
    max_resource: Resources = None
    allocated_resource: Resources = None
    pending_resource: Resources = None
    preempting_resource: Resources = None
    max_running_apps: int = 0
    running_apps: int = 0
    children: "list[Queue] | None" = None


def decode_tree(text: bytes) -> Queue:
    return json.decode(text, type=Queue, strict=False)


def partition_name(name: str) -> str:
    """Some releases put the cluster's id in front, as in `[mycluster]default`."""
    return name.partition("]")[2] if name.startswith("[") else name


class Queues:
    def __init__(self) -> None:
        self._known: dict[str, set[str]] = {}
        self._last_stamp = 0

    def stamp(self) -> int:
        """Unix milliseconds. Each is later than the last, with room for a sweep between them."""
        self._last_stamp = max(time.time_ns() // 1_000_000, self._last_stamp + 2)
        return self._last_stamp

    def snapshot(self, partition: str, root: Queue | None, stamp: int) -> list[Event]:
        """A root of None means that the partition is gone."""
        queues = list(_walk([root] if root else []))
        names = {queue.name for queue in queues}
        events = [event for queue in queues for event in _readings(queue)]
        gone = self._known.pop(partition, set()) - names
        events += [{"type": "yunikorn.queue_removed", "queue": name} for name in sorted(gone)]
        if names:
            self._known[partition] = names
        common = {"partition": partition, "time": stamp} if partition else {"time": stamp}
        return [event | common for event in events]

    def sweep(self, partitions: Iterable[str], stamp: int) -> list[Event]:
        """Ends a report of all these partitions, begun at `stamp`. A queue that it left out is gone."""
        gone = sorted(self._known.keys() - set(partitions))
        removals = [event for partition in gone for event in self.snapshot(partition, None, stamp)]
        return [*removals, {"type": "yunikorn.queues_swept", "time": stamp - 1}]

    def saved(self, files: SavedFiles) -> Iterator[list[Event]]:
        """Together the files are a full report, unless one of them could not be read."""

        def read(text: bytes) -> list[Event]:
            root = decode_tree(text)
            return self.snapshot(partition_name(root.partition), root, self.stamp())

        began = self.stamp()
        yield from files.through(read, may_be_empty=False)
        if self._known and not files.unreadable:
            yield self.sweep(self._known, began)


def _walk(queues: list[Queue]) -> Iterator[Queue]:
    for queue in queues:
        yield queue
        yield from _walk(queue.children or [])


def _readings(queue: Queue) -> Iterator[Event]:
    for state, resources in [
        ("guaranteed", queue.guaranteed_resource),
        ("max", queue.max_resource),
        ("allocated", queue.allocated_resource),
        ("pending", queue.pending_resource),
        ("preempting", queue.preempting_resource),
    ]:
        yield {
            "type": "yunikorn.queue_resources",
            "queue": queue.name,
            "state": state,
            "resources": resources or {},
        }
    yield {"type": "yunikorn.queue_max_running_apps", "queue": queue.name, "value": queue.max_running_apps}
    # A parent's `runningApps` includes its children's, but YuniKorn's metric counts an application once.
    if queue.is_leaf is not False and not queue.children:
        yield {
            "type": "yunikorn.queue_apps",
            "queue": queue.name,
            "state": "running",
            "value": queue.running_apps,
        }
