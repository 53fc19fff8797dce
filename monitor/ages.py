"""The ages of the requests in a first-in, first-out queue, from how many came and went."""

from collections import deque

MOST_COHORTS = 256


class Ages:
    def __init__(self) -> None:
        self._cohorts: deque[list[float]] = deque()  # [arrived at, count], oldest first
        self._total = 0.0

    def update(self, at: float, arrived: float, depth: int) -> None:
        """`arrived` requests joined at time `at`, and the newest `depth` are left."""
        arrived = max(arrived, depth - self._total)
        if arrived > 0:
            self._cohorts.append([at, arrived])
            self._total += arrived
        self.trim(depth)
        if len(self._cohorts) > MOST_COHORTS:
            self._coarsen()

    def trim(self, depth: int) -> None:
        cohorts = self._cohorts
        gone, self._total = self._total - depth, min(self._total, depth)
        while cohorts and gone > 0:
            gone -= cohorts[0][1]
            if gone > -1e-6:
                cohorts.popleft()
            else:
                cohorts[0][1] = -gone

    def _coarsen(self) -> None:
        """Merge neighbours into their later time, so that none is thought older than it is."""
        head, *rest = self._cohorts
        width = (rest[-1][0] - head[0]) / (MOST_COHORTS // 2) or 1.0
        merged: dict[float, list[float]] = {}
        for at, count in rest:
            cohort = merged.setdefault(at // width, [at, 0.0])
            cohort[0], cohort[1] = at, cohort[1] + count
        self._cohorts = deque([head, *merged.values()])

    def head(self, now: float) -> float:
        return now - self._cohorts[0][0] if self._cohorts else 0.0

    def older_than(self, age: float, now: float) -> int:
        count = 0.0
        for at, cohort in self._cohorts:
            if now - at <= age:
                break
            count += cohort
        return round(count)

    def excess(self, wait: float, capacity: float, now: float) -> float:
        """How many must leave the head for all that are not yet `wait` old to be served by then."""
        most = ahead = 0.0
        for at, count in self._cohorts:
            ahead += count
            if (left := wait - (now - at)) > 0:
                most = max(most, ahead - capacity * left)
        return most
