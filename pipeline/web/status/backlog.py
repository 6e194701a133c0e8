"""How far a catch-up has come. The ledger says only what is left, so this remembers where it began."""

from pipeline.ledger.totals import Totals


class Backlog:
    def __init__(self) -> None:
        self._size, self._since = 0, 0.0

    def progress(self, now: float, totals: Totals | None) -> dict[str, float | None] | None:
        """None unless the group is catching up. The size is the most that a call has seen left."""
        left = (totals and totals.behind()) or 0
        if not 0 < left <= self._size:
            self._size, self._since = left, now
        read = self._size - left
        seconds = left / read * (now - self._since) if read else None
        return {"left": left, "read": read, "seconds_left": seconds} if left else None
