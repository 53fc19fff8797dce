"""Two brakes: a steady rate, and a pause that grows while something keeps failing."""

from math import inf

BURST = 0.5  # seconds of unused rate that may be caught up


class Throttle:
    def __init__(self, rate: float | None, now: float) -> None:
        self.rate = rate
        self._tokens = 1.0
        self._at = now

    def allowed(self, now: float) -> float:
        if self.rate is None:
            return inf
        most = self.rate * BURST + 1
        self._tokens = min(self._tokens + (now - self._at) * self.rate, most)
        self._at = now
        return self._tokens // 1

    def spend(self, count: int) -> None:
        """A negative count gives back what was not used."""
        if self.rate is not None:
            self._tokens -= count


class Backoff:
    def __init__(self, first: float, longest: float) -> None:
        self._pause, self._longest = first, longest
        self.until = -inf
        self.why = ""

    def fail(self, why: str, now: float) -> None:
        self.why = why
        if now >= self.until:
            self.until = now + self._pause
            self._pause = min(2 * self._pause, self._longest)
