"""How many requests each of a service's queues holds, between samples too."""

from math import inf

from model import Sample, Source
from monitor.estimate import Estimator


class Depths:
    def __init__(self, queue: Estimator) -> None:
        self.deferred_at = -inf  # when a request last stepped aside
        self._queue = queue
        self._side: dict[Source, int | None] = dict.fromkeys(("dead_letters", "deferred", "parked"))
        self._seen_at: dict[Source, float] = {}

    def saw(self, source: Source, sample: Sample, now: float) -> None:
        self._seen_at[source] = now
        if source != "queue":
            self._side[source] = 0 if sample.missing else sample.depth

    def taken(self, source: Source, count: int) -> None:
        if source == "queue":
            self._queue.taken(count)
        elif (depth := self._side[source]) is not None:
            self._side[source] = max(depth - count, 0)

    def deferred(self, count: int, now: float) -> None:
        self.deferred_at = now
        self._side["deferred"] = (self._side["deferred"] or 0) + count

    def latest(self) -> dict[Source, int | None]:
        return self._side | {"queue": self._queue.depth}

    def since(self, start: float) -> dict[Source, int | None]:
        """Figures from before a duty was given must not pass for its result."""
        return {
            source: depth if self._seen_at.get(source, -inf) >= start else None
            for source, depth in self.latest().items()
        }
