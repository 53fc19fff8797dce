"""Learns how fast one consumer works, from requests served against time spent busy.

An idle site's throughput says nothing about its capacity, but its throughput for each second that
a consumer was busy does. Broker totals may be seconds old, so the answer is a range.
"""

from collections import deque
from itertools import islice
from math import inf, sqrt
from typing import NamedTuple

MEMORY = 240  # checkpoints
RECENT = (2, 4, 8, 16, 32, 64)  # windows, in checkpoints, that may overrule the rest
OVERDUE = 2.5  # in lags: a stale total that has stood still this long has truly stood still
SURPRISE = 3.5  # standard deviations
FEW = 4  # requests, which say nothing of how quick consumers can be


class Checkpoint(NamedTuple):
    served: int
    # The busy time that `served` covers lies between these.
    busy_least: float
    busy_most: float


class Pace(NamedTuple):
    """Requests a second for one busy consumer."""

    low: float
    likely: float
    high: float
    plausible: float  # the most, if the totals are as stale as usual and not as stale as can be

    @property
    def sure(self) -> bool:
        return self.high < 3 * self.low


UNKNOWN = Pace(0.0, 0.0, inf, inf)


def _pace(old: Checkpoint, new: Checkpoint, step: float, sigmas: float) -> Pace:
    served = new.served - old.served
    # Checkpoints fall where the total changed, so both ends are about equally stale.
    least, most = sorted((new.busy_least - old.busy_least, new.busy_most - old.busy_most))
    # Both are counts of chance events: busy time is sampled once a `step`.
    spread = sigmas * sqrt(served)
    blur = sigmas * step
    shortest = least - blur
    # Totals are seldom as stale as they can be, and too quick a pace is the worse error.
    usual = 0.7 * most + 0.3 * least + step
    return Pace(
        low=max(served - spread, 0.0) / (most + blur),
        likely=(served + 1) / usual,
        high=(served + spread + sigmas**2) / shortest if shortest > 0 else inf,
        plausible=(served + 2 * sqrt(served) + 4) / usual if served > FEW else inf,
    )


class Capacity:
    def __init__(self) -> None:
        self.pace = UNKNOWN
        # Consumer-seconds of work for which nothing has been served, for certain.
        self.fruitless = 0.0
        self._busy = 0.0
        self._trail: deque[tuple[float, float]] = deque()  # (time, busy time)
        self._checkpoints: deque[Checkpoint] = deque(maxlen=MEMORY)
        self._served: int | None = None
        self._changed_at = -inf
        self._fruitful_at = 0.0
        self._noted_at = -inf

    def restart(self) -> None:
        """The total starts again from another number. The pace stands until there is news."""
        self._checkpoints.clear()
        self._served = None

    def learn(self, now: float, busy: float, served: int | None, lag: float, step: float) -> None:
        """`busy` is the consumer-seconds worked since the last call."""
        self._busy += busy
        trail, points = self._trail, self._checkpoints
        trail.append((now, self._busy))
        while len(trail) > 1 and trail[1][0] <= now - OVERDUE * lag:
            trail.popleft()
        if served is None:
            self._fruitful_at, self.fruitless = self._busy, 0.0
            return
        before, self._served = self._served, served
        if before is not None and served < before:
            points.clear()
        if served != before:
            self._fruitful_at, self._changed_at = self._busy, now
        self.fruitless = max(trail[0][1] - self._fruitful_at, 0.0)
        if not lag:
            news = not points or (served, self._busy) != points[-1][:2]
            usable = news and now - self._noted_at >= step * 0.9
        elif points:
            usable = served != before
        else:
            # The first total seen may still be catching up with work done before we looked.
            moved = before is not None and served != before
            usable = moved or not served or now - self._changed_at > OVERDUE * lag
        if usable:
            self._noted_at = now
            lagged = next((b for at, b in reversed(trail) if at <= now - lag), trail[0][1])
            points.append(Checkpoint(served, lagged, self._busy))
            self._fit(step)

    def _fit(self, step: float) -> None:
        points = self._checkpoints
        if len(points) < 2:
            return
        # A step in load blurs the span that it falls in, so a later start may prove more.
        pace = max(_pace(start, points[-1], step, 1) for start in islice(points, 3))
        for back in RECENT:
            if 2 * back >= len(points):
                break
            recent = _pace(points[-1 - back], points[-1], step, SURPRISE)
            if not recent.low <= pace.likely <= recent.high:
                while len(points) > back + 1:
                    points.popleft()
                self.pace = _pace(points[0], points[-1], step, 1)
                return
        if pace.sure or not self.pace.sure or not pace.low <= self.pace.likely <= pace.high:
            self.pace = pace
