"""What we have put on a queue: how much may be out of sight, and what its going has proven."""

from collections import deque
from math import inf, sqrt

from model import Sample

UNSEEN_FOR = 5.0  # how long requests may sit with consumers when the broker does not say
PROOF_FROM = 32  # the latest additions
CONFIRM = 0.05  # requests land a little before we hear that they have


class Guests:
    def __init__(self) -> None:
        self.unseen = 0  # may be with consumers, though `in_flight` does not show them yet
        self.pace = 0.0  # the least that one consumer has lately managed
        self._recent: deque[tuple[float, int]] = deque()
        self._witnesses: deque[tuple[float, int]] = deque(maxlen=PROOF_FROM)
        self._proven_at = -inf

    def add(self, count: int, now: float) -> None:
        self._recent.append((now, count))
        self._witnesses.append((now, count))

    def disturb(self) -> None:
        """We are taking from the queue, so what leaves it proves nothing."""
        self._witnesses.clear()

    def observe(self, sample: Sample, lasts: float, now: float) -> None:
        """A proof `lasts` until the broker's own totals have caught up with it."""
        depth, consumers, in_flight = sample.depth or 0, sample.consumers or 0, sample.in_flight
        seen_until = now - (UNSEEN_FOR if in_flight is None else sample.in_flight_lag)
        while self._recent and self._recent[0][0] <= seen_until:
            self._recent.popleft()
        self.unseen = max(sum(count for _, count in self._recent) - depth, 0)
        if sample.prefetch:
            self.unseen = min(self.unseen, max(sample.prefetch * consumers - (in_flight or 0), 0))

        if now - self._proven_at > lasts:
            self.pace = 0.0
        gone = -(depth + (in_flight or 0) + self.unseen)
        for at, count in reversed(self._witnesses):
            gone += count
            if now - at > lasts or not consumers:
                break
            if gone > 0:
                # A few quick requests may be luck, so they count for less.
                pace = max((sqrt(gone) - 1) ** 2, gone / 4) / (now - at + CONFIRM) / consumers
                if pace >= self.pace:
                    self.pace, self._proven_at = pace, now
