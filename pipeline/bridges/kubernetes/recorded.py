"""Reads saved watch streams, lists and single objects. Everything in them counts."""

from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Raw, Struct, json

from pipeline.bridges import Event
from pipeline.bridges.kubernetes.jobs import Jobs
from pipeline.bridges.kubernetes.objects import seconds
from pipeline.bridges.kubernetes.pods import Pods
from pipeline.bridges.kubernetes.tracker import Tracker
from pipeline.bridges.saved import SavedFiles, Unreadable
from pipeline.errors import Failure


class Document(Struct):
    """A line of a watch (`type` and `object`), a list (`items`), or an object."""

    type: str = ""
    object: Raw = Raw()
    kind: str = ""
    items: list[Raw] | None = None


class Recording:
    def __init__(self, profiles: Collection[str] = ()) -> None:
        self._pods = Pods(profiles)
        self._trackers: dict[str, Tracker[Any, Any]] = {"Job": Jobs(), "Pod": self._pods}
        self._versions: dict[str, int] = {}
        self._kinds: set[str] = set()
        self._newest = 0

    def events(self, files: SavedFiles) -> Iterator[list[Event]]:
        yield from files.through(self.read, may_be_empty=True)
        if "Pod" in self._kinds:
            # Ages are as of the newest creation in the recording, which has no clock of its own.
            yield self._pods.waiting(self._newest)
        if self._kinds and self._kinds.isdisjoint(self._trackers):
            raise Failure(f"the files hold no Job and no pod, only: {', '.join(sorted(self._kinds))}")

    def read(self, text: bytes | Raw, kind: str = "", *, deleted: bool = False) -> list[Event]:
        document = json.decode(text, type=Document)
        if len(document.object):
            if document.type in ("BOOKMARK", "ERROR"):
                return []
            return self.read(document.object, deleted=document.type == "DELETED")
        kind = document.kind or kind
        if kind.endswith("List"):
            # The API server leaves `kind` out of a list's items.
            return [
                event for item in document.items or () for event in self.read(item, kind.removesuffix("List"))
            ]
        if not kind:
            raise Unreadable("neither a line of a watch nor a Kubernetes object: it has no `kind`")
        self._kinds.add(kind)
        if kind not in self._trackers:
            return []
        item = json.decode(text, type=self._trackers[kind].type, strict=False)
        metadata = item.metadata
        # Recordings overlap, and an older version must not undo a newer one.
        version = int(metadata.resource_version) if metadata.resource_version.isdecimal() else 0
        if version < self._versions.get(metadata.uid, 0):
            return []
        self._versions[metadata.uid] = version
        self._newest = max(self._newest, seconds(metadata.creation_timestamp))
        return self._trackers[kind].changed(item, deleted=deleted)
