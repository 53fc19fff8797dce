"""Two brakes: a steady rate, and a pause that grows while something keeps failing."""

from collections.abc import Hashable
from math import inf

BURST = 0.5  # seconds of unused rate that may be caught up
FIRST_PAUSE = 0.5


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


class Backoffs:
    """Pauses by key. Each failure after a pause doubles it, and a success ends it."""

    def __init__(self) -> None:
        self._pauses: dict[Hashable, tuple[float, float, str]] = {}  # until, length, why

    def fail(self, key: Hashable, why: str, longest: float, now: float) -> None:
        until, length, _ = self._pauses.get(key, (-inf, FIRST_PAUSE / 2, ""))
        if now >= until:
            length = min(2 * length, longest)
            until = now + length
        self._pauses[key] = until, length, why

    def succeed(self, key: Hashable) -> None:
        self._pauses.pop(key, None)

    def why(self, key: Hashable, now: float) -> str | None:
        until, _, why = self._pauses.get(key, (-inf, 0.0, ""))
        return why if now < until else None
