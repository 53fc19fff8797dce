"""How much of a service's work ought to move, and why, before anyone has offered room."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, inf, sqrt
from typing import Literal

from config.settings import Service
from model import Alert, Moved, Pick, Reason, Source
from monitor.estimate import Estimator
from shedder.deciding.books import Entry
from shedder.deciding.duty import Duty, Progress
from shedder.deciding.throttle import Throttle

# Ask for what will be needed this many SLAs from now, so that the grant is there in time.
LEAD = 0.4
# A plain `shed` empties the queue over this many SLAs, unless its alert clears first.
SQUEEZE = 0.5


@dataclass(frozen=True, kw_only=True)
class Demand:
    purpose: str  # a duty's id, or else the source's name
    cause: str  # for the sentence that explains it
    source: Source
    reason: Reason
    count: int  # to move now
    soon: int = 0  # to ask for besides
    home: bool = False
    away: bool = True
    spare_only: bool = False  # it must not make a queue at a helper
    sites: tuple[str, ...] = ()
    past_limit: Literal["no", "home", "any"] = "no"
    pick: Pick | None = None
    throttle: Throttle | None = None


class Overload:
    """What the firing `shed` alerts come to, in requests."""

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None  # when a plain `shed` began, and the depth
        self._owed: float | None = None  # under `shed 20%`
        self._at = 0.0

    def taken(self, count: int) -> None:
        if self._owed is not None:
            self._owed = max(self._owed - count, 0.0)

    def demand(
        self, alerts: Sequence[Alert], queue: Estimator, keep: float, now: float
    ) -> Demand | None:
        depth, arrivals = queue.depth or 0, queue.arrival_rate or 0.0
        elapsed, self._at = now - self._at, now
        share = max((alert.share or 0.0 for alert in alerts), default=0.0)
        if not share:
            self._owed = None
        elif self._owed is None:
            self._owed = share * depth
        else:
            self._owed = min(self._owed + share * arrivals * elapsed, depth + share * arrivals + 1)
        plain = any(alert.keep is None and not alert.share for alert in alerts)
        self._start = (self._start or (now, depth)) if plain else None
        if not alerts:
            return None

        def beyond(share_of_sla: float) -> float:
            seconds = share_of_sla * queue.sla
            if queue.capacity:
                return queue.backlog - queue.capacity * seconds
            # Nobody serves here, but consumers may be back in time for the younger requests.
            return queue.older_than(seconds, now)

        excess = max((beyond(a.keep) for a in alerts if a.keep is not None), default=-inf)
        growth = max(queue.surge - queue.capacity, 0.0)
        if self._start:
            since, first = self._start
            left = max(1 - (now - since) / (SQUEEZE * queue.sla), 0.0)
            excess, growth = max(excess, beyond(keep), depth - first * left), arrivals
        if self._owed is not None:
            excess, growth = max(excess, self._owed), max(growth, share * arrivals)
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


class Errand:
    """A duty, and how far it has got."""

    def __init__(self, duty: Duty, now: float) -> None:
        self.duty, self.since = duty, now
        self.throttle = Throttle(duty.rate, now)
        self.moved = 0
        self.blocked: str | None = None
        self._unseen: int | None = None  # a replay looks once at what was there when it began

    def learn(self, entry: Entry, moved: Moved) -> None:
        if moved.outcome == "taken":
            self.moved += moved.count
            self._looked_at(moved.count)
        elif moved.outcome == "done":
            self.throttle.spend(-entry.unused)
            exhausted = not (entry.taken or moved.count or moved.problem)
            self._looked_at(inf if exhausted else moved.count)
        elif moved.outcome == "rescued" and self.duty.reason == "drain":
            self.moved -= moved.count

    def _looked_at(self, count: float) -> None:
        if self._unseen is not None:
            self._unseen = int(max(self._unseen - count, 0))

    def _left(self, depth: int) -> int:
        if self._unseen is None:
            self._unseen = depth
        limit = self.duty.limit
        return min(depth, self._unseen, depth if limit is None else max(limit - self.moved, 0))

    def demands(
        self, site: str, queue: Estimator, depths: Mapping[Source, int | None]
    ) -> Iterator[Demand]:
        duty = self.duty
        if duty.reason == "drain":
            # A drain always asks, so that new arrivals need not wait for a grant.
            soon = ceil((queue.arrival_rate or 0.0) * LEAD * queue.sla) + 1
            sources: dict[Source, int] = {"queue": soon, "deferred": 0}
            for source, extra in sources.items():
                if depths[source] or extra:
                    yield Demand(
                        purpose=duty.id,
                        cause="a drain",
                        source=source,
                        reason="drain",
                        count=depths[source] or 0,
                        soon=extra,
                        sites=duty.to,
                        past_limit="any",
                        throttle=self.throttle,
                    )
        elif (depth := depths[duty.source]) is not None and (count := self._left(depth)):
            yield Demand(
                purpose=duty.id,
                cause="a replay",
                source=duty.source,
                reason="replay",
                count=count,
                home=not duty.to or site in duty.to,
                away=any(other != site for other in duty.to),
                sites=duty.to,
                pick=duty.pick,
                throttle=self.throttle,
            )

    def progress(
        self, queue: Estimator, depths: Mapping[Source, int | None], unsettled: int, busy: bool
    ) -> Progress:
        remaining: int | None = None
        if self.duty.reason == "drain":
            held, deferred = queue.held, depths["deferred"]
            if held is not None and deferred is not None and depths["queue"] is not None:
                remaining = held + deferred + unsettled
        elif (depth := depths[self.duty.source]) is not None:
            remaining = self._left(depth) + unsettled
        finished = remaining == 0 and not busy
        blocked = None if finished else self.blocked
        return Progress(moved=self.moved, remaining=remaining, blocked=blocked, finished=finished)


def second_chances(
    service: Service, queue: Estimator, depths: Mapping[Source, int | None], lull: bool
) -> Iterator[Demand]:
    """Deferred and expired requests, which move with no alert whenever there is room.

    `lull` says that no request has had to step aside for a while.
    """
    if deferred := depths["deferred"]:
        yield Demand(
            purpose="deferred",
            cause="deferred requests",
            source="deferred",
            reason="overload",
            count=deferred,
            home=True,
            # They are late already, so they cross the WAN only if home has no room in sight.
            away=not queue.capacity or (lull and (queue.arrival_rate or 0.0) >= queue.capacity),
            spare_only=bool(queue.capacity),
        )
    if service.dead_letters and (dead := depths["dead_letters"]):
        yield Demand(
            purpose="dead_letters",
            cause="dead letters",
            source="dead_letters",
            reason="expired",
            count=dead,
            home=True,
        )
