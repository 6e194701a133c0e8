"""From the ledger's messages, in order, to the totals. Every replica gets the same result."""

from typing import NamedTuple

from pipeline.ledger import frames
from pipeline.ledger.frames import Assembler, Frame, Kind, UnreadableLedger
from pipeline.ledger.records import Marker, Record
from pipeline.ledger.totals import Totals


class Folded(NamedTuple):
    """A write that became complete. `record` is None for a start or a snapshot."""

    write: bytes
    record: Record | None
    applied: bool


class Fold:
    """The totals of the ledger with the id `ledger`, as of all messages below `offset`."""

    def __init__(self, ledger: bytes, totals: Totals, offset: int) -> None:
        self.ledger, self.totals, self.offset = ledger, totals, offset
        # The offset of the last message that belongs to another ledger.
        self.foreign = -1
        # Where start-up can begin, oldest first: the markers of complete snapshots, or the start.
        self.bases = [offset - 1]
        self.snapshot_bytes = self.bytes_since = self.records_since = 0
        self._records = Assembler()
        self._snapshots = Assembler()

    def take(self, offset: int, timestamp: int, message: bytes) -> Folded | None:
        """`timestamp` is the broker's append time in milliseconds."""
        frame = frames.parse(message)
        folded = None
        if frame and frame.kind == Kind.START:
            if frame.at == offset:
                self.ledger, self.totals, self.bases = frame.ledger, Totals(), [offset]
                self.snapshot_bytes = 0
            folded = Folded(frame.write, None, frame.at == offset)
        elif frame and frame.ledger != self.ledger:
            self.foreign = offset
        elif frame and frame.kind == Kind.SNAPSHOT:
            self._snapshot_part(frame)
        elif frame:
            self.bytes_since += len(message)
            self.records_since += 1
            if whole := self._records.add(frame):
                record = frames.decode_record(whole)
                folded = Folded(frame.write, record, self.totals.apply(record, timestamp / 1000))
                # A fold that starts from this marker's snapshot has seen no earlier part, so none may count.
                if isinstance(record, Marker):
                    self._records, self._snapshots = Assembler(), Assembler()
        self.offset = offset + 1
        return folded

    def _snapshot_part(self, frame: Frame) -> None:
        if self._snapshots.add(frame._replace(piece=b"")) is not None and frame.at >= self.bases[-1]:
            self.bases = sorted({*self.bases, frame.at})[-2:]
            self.snapshot_bytes = (frame.parts - 1) * frames.PART_BYTES + len(frame.piece)
            self.bytes_since = self.records_since = 0


class BaseSearch:
    """Looks for the newest place to begin folding, among messages given in any order."""

    def __init__(self, first_offset: int) -> None:
        self._first_offset = first_offset
        self._snapshots = Assembler()
        self._best: tuple[int, bytes, bytes | None] | None = None
        self._unreadable: UnreadableLedger | None = None

    def take(self, offset: int, message: bytes) -> None:
        try:
            frame = frames.parse(message)
        except UnreadableLedger as failure:
            # It does not matter if a start comes after it.
            self._unreadable = failure
            return
        if frame is None or (self._best and frame.at <= self._best[0]):
            return
        if frame.kind == Kind.START and frame.at == offset:
            self._best = offset, frame.ledger, None
        elif (
            frame.kind == Kind.SNAPSHOT
            and self._first_offset <= frame.at + 1 <= offset
            and (whole := self._snapshots.add(frame))
        ):
            self._best = frame.at, frame.ledger, whole

    def fold(self) -> Fold | None:
        if self._best is None and self._unreadable:
            raise self._unreadable
        if self._best is None:
            return None
        at, ledger, snapshot = self._best
        return Fold(ledger, Totals(frames.decode_snapshot(snapshot) if snapshot else None), at + 1)
