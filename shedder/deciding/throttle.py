"""Holds moves to a steady rate."""

from math import inf

BURST = 0.5


class Throttle:
    def __init__(self, rate: float | None, now: float) -> None:
        self.rate = rate
        self.burst = BURST  # seconds of unused rate that may be caught up
        self._tokens = 1.0
        self._at = now

    def allowed(self, now: float) -> float:
        if self.rate is None:
            return inf
        most = self.rate * self.burst + 1
        self._tokens = min(self._tokens + (now - self._at) * self.rate, most)
        self._at = now
        return self._tokens // 1

    def spend(self, count: int) -> None:
        """A negative count gives back what was not used."""
        if self.rate is not None:
            self._tokens -= count
