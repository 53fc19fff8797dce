"""How much of a service's work ought to move, and why, before anyone has offered room."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import ceil, inf
from typing import Literal

from config.settings import Service
from model import Moved, Pick, Reason, Source
from monitor.estimate import Estimator
from shedder.deciding.books import Entry
from shedder.deciding.duty import Duty, Progress
from shedder.deciding.throttle import Throttle

# Ask for what will be needed this many SLAs from now, so that the grant is there in time.
LEAD = 0.4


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
