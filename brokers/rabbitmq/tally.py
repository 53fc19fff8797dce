"""Works out what other consumers completed, from counters that include our own takes."""

from operator import lt
from typing import NamedTuple


class Counters(NamedTuple):
    ack: int
    get: int
    get_no_ack: int
    deliver_no_ack: int
    redeliver: int

    @property
    def served(self) -> int:
        # Small takes use basic.get, which is counted apart, in the same snapshot as the acks.
        return self.ack - self.get + self.get_no_ack + self.deliver_no_ack


class Tally:
    def __init__(self) -> None:
        self.served = 0
        self.redelivered = 0
        self._last: Counters | None = None
        # Gets whose acks were not yet in the snapshot. Those must not look like service later.
        self._owed = 0

    @property
    def unused(self) -> bool:
        return self._last is None or not any(self._last)

    def forget(self) -> None:
        """What happens until the next reading cannot be told from our own doing."""
        self._last, self._owed = None, 0

    def add(self, counters: Counters, quiet: bool) -> None:
        """`quiet`: all that we did is in the last reading, so no ack of ours is still to come."""
        last, self._last = self._last, counters
        if quiet:
            self._owed = 0
        if last is None or any(map(lt, counters, last)):
            return
        change = counters.served - last.served - self._owed
        self.served += max(change, 0)
        self._owed = max(-change, 0)
        self.redelivered += counters.redeliver - last.redeliver
