"""What the firing `shed` alerts come to, in requests."""

from collections.abc import Sequence
from math import ceil, inf, sqrt

from model import Alert
from monitor.estimate import Estimator
from shedder.deciding.demands import LEAD, Demand
from shedder.deciding.limits import Limits

# A plain `shed` empties the queue over this many SLAs, unless its alert clears first.
SQUEEZE = 0.5
# A rule's `stretch` is taken up over this many SLAs, and given back over this many.
STRETCH_OVER, SHRINK_OVER = 2.0, 1.0


class Overload:
    def __init__(self, queue: Estimator) -> None:
        self.spare = 0.0  # set by the planner: what helpers could take each second with ease
        self._queue = queue
        self._start: tuple[float, int] | None = None  # when a plain `shed` began, and the depth
        self._owed: float | None = None  # under `shed 20%`
        self._stretched: float | None = None  # 0 to 1, once the first request has moved
        self._at = 0.0

    def taken(self, count: int) -> None:
        self._stretched = self._stretched or 0.0
        if self._owed is not None:
            self._owed = max(self._owed - count, 0.0)

    def demand(self, alerts: Sequence[Alert], limits: Limits, now: float) -> Demand | None:
        elapsed, self._at = now - self._at, now
        if not alerts:
            self._start = self._owed = self._stretched = None
            return None
        queue = self._queue
        depth, arrivals = queue.depth or 0, queue.arrival_rate or 0.0
        if self._stretched is not None:
            easy = self.spare > max(arrivals - queue.capacity, 0.0)
            change = elapsed / queue.sla / (STRETCH_OVER if easy else -SHRINK_OVER)
            self._stretched = min(max(self._stretched + change, 0.0), 1.0)

        keeps = [self._keep(a.keep, a.stretch) for a in alerts if a.keep is not None]
        excess = self._beyond(min(keeps), limits, now) if keeps else -inf
        growth = max(queue.surge - queue.capacity, 0.0)
        if any(alert.keep is None and not alert.share for alert in alerts):
            since, first = self._start = self._start or (now, depth)
            left = max(1 - (now - since) / (SQUEEZE * queue.sla), 0.0)
            excess = max(excess, self._beyond(limits.keep, limits, now), depth - first * left)
            growth = arrivals
        else:
            self._start = None
        if share := max(alert.share or 0.0 for alert in alerts):
            owed = share * depth if self._owed is None else self._owed + share * arrivals * elapsed
            self._owed = min(owed, depth + share * arrivals + 1)
            excess, growth = max(excess, self._owed), max(growth, share * arrivals)
        else:
            self._owed = None

        count = int(min(max(excess, 0), depth))
        coming = growth * LEAD * queue.sla
        # Enough for a chance cluster too, which would otherwise spill to a dearer helper.
        coming += 3 * sqrt(coming) + (min(excess, depth) if queue.capacity else depth) - count
        return Demand(
            purpose="queue",
            cause=", ".join(sorted({alert.name for alert in alerts})),
            source="queue",
            reason="overload",
            count=count,
            soon=max(ceil(coming), 0),
            past_limit="no" if queue.sample.consumers else "home",
        )

    def _keep(self, keep: float, stretch: float) -> float:
        queue = self._queue
        most = queue.safe_share * queue.safe_capacity / queue.capacity if queue.capacity else 1.0
        return keep + (self._stretched or 0.0) * min(stretch, max(most - keep, 0.0))

    def _beyond(self, keep: float, limits: Limits, now: float) -> float:
        """How many must go for home to serve the rest within `keep` of the SLA."""
        queue = self._queue
        if not queue.capacity:
            # Nobody serves here, but consumers may be back in time for the younger requests.
            return queue.older_than(keep * queue.sla, now)
        newest = queue.backlog - queue.capacity * keep * queue.sla
        # As a backlog shrinks, the requests in its middle wait longer than the newest will.
        middle = queue.ages.excess(max(keep, limits.near) * queue.sla, queue.capacity, now)
        return max(newest, middle + queue.buffered) if middle else newest
