"""Writes a ledger in memory, as a replica would, to be put on a topic or in a file."""

from pipeline.events.records import Records
from pipeline.ledger import frames
from pipeline.ledger.fold import Fold
from pipeline.ledger.frames import Kind
from pipeline.ledger.records import Marker
from pipeline.ledger.reducer import Reducer
from pipeline.ledger.totals import Totals

LEDGER = b"inmemory"


class LedgerWriter:
    """`messages` holds each one's offset, time in milliseconds and value. Each takes 10 ms."""

    def __init__(self, now):
        self.now, self.messages, self.fold = now, [], Fold(LEDGER, Totals(), 0)
        self._reducer = None
        self._write(Kind.START)

    def append(self, record):
        return self._write(Kind.RECORD, frames.encode(record)).applied

    def entry(self, partition, values):
        """The next entry for these records. It is not appended."""
        totals = self.fold.totals
        if not (self._reducer and partition in self._reducer.positions and self._reducer.follows(totals)):
            self._reducer = Reducer(totals, totals.state.positions)
        for at in range(0, len(values), 2048):
            start, some = self._reducer.positions[partition].offset, values[at : at + 2048]
            offsets, stamps = range(start, start + len(some)), [int(self.now * 1000)] * len(some)
            self._reducer.feed(Records(partition, some, offsets, stamps, offsets.stop), self.now)
        return self._reducer.take_entry(self.now)[0]

    def snapshot(self):
        self.append(Marker())
        self._write(Kind.SNAPSHOT, frames.encode(self.fold.totals.snapshot()), self.fold.offset - 1)

    def _write(self, kind, encoded=b"", at=0):
        for part in frames.frames(kind, LEDGER, len(self.messages).to_bytes(8), encoded, at):
            self.now += 0.01
            self.messages.append((len(self.messages), int(self.now * 1000), part))
            folded = self.fold.take(*self.messages[-1])
        return folded
