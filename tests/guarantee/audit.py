"""Says what a replica must show at each offset of a simulated ledger."""

from pipeline.ledger.fold import Fold
from pipeline.ledger.frames import parse
from pipeline.ledger.records import Entry, Jump, Open, Reset, Rules
from pipeline.ledger.totals import Totals
from tests.guarantee.model import Model

ID_WINDOW = 4


class Audit:
    """It takes from the ledger only how far each partition was read, and when rules and resets came.

    Its own cursors never go back, so an event that the product counts twice or skips makes the two differ.
    """

    def __init__(self):
        self.fold = Fold(b"", Totals(), 0)
        self.topics = {}
        # By offset: the samples, and how often series were made to start again up to there.
        self.expected, self._restarts = [({}, 0)], 0
        self.seen = set()
        self._begin()

    def _begin(self):
        self.model, self.cursors, self._writes, self._left = Model(ID_WINDOW), {}, set(), set()

    def take(self, offset, timestamp, message):
        folded = self.fold.take(offset, timestamp, message)
        if folded:
            self.seen.add((type(folded.record).__name__ if folded.record else "Start", folded.applied))
            if isinstance(folded.record, Entry) and folded.applied and parse(message).parts > 1:
                self.seen.add("an entry in parts")
        if folded and folded.applied and folded.write not in self._writes:
            self._writes.add(folded.write)
            self._restarts += isinstance(folded.record, Rules | Reset | None)
            self._apply(folded.record)
            self.expected.append((self.model.expected(), self._restarts))
        else:
            self.expected.append(self.expected[-1])

    def _apply(self, record):
        model = self.model
        match record:
            case None:
                self._begin()
            case Rules():
                metrics = {metric.name: metric for metric in record.rules.metrics}
                buckets = tuple(map(int, metrics["done_seconds"].buckets))
                if buckets != model.buckets:
                    model.drop(lambda series: series.startswith("done_seconds"))
                model.buckets, model.counts_extra = buckets, "extra_total" in metrics
            case Reset():
                pairs = [f'{name}="{value}"' for name, value in record.labels.items()]
                model.drop(
                    lambda series: series.startswith(record.metric) and all(p in series for p in pairs)
                )
            case Open():
                for partition, at in record.positions:
                    if partition not in self.cursors:
                        self._move(partition, at.topic_id, at.offset)
            case Jump():
                self.seen.add(record.cause)
                self._move(record.partition, record.topic_id, record.offset)
            case Entry():
                for span in record.spans:
                    topic_id, offset = self.cursors[span.partition]
                    for event, _ in self.topics[topic_id][span.partition.number].items[
                        offset : span.end.offset
                    ]:
                        model.add(span.partition, event)
                    self.cursors[span.partition] = topic_id, max(offset, span.end.offset)

    def _move(self, partition, topic_id, offset):
        """In a topic that still exists, only deleted events may be passed over, and none read again."""
        before_id, before = self.cursors.get(partition, (None, 0))
        assert (partition, topic_id) not in self._left, "went back to a topic"
        if before_id != topic_id:
            self._left.add((partition, before_id))
        if topic_id == list(self.topics)[-1]:
            assert before * (before_id == topic_id) <= offset <= self.topics[topic_id][partition.number].start
        self.cursors[partition] = topic_id, offset
