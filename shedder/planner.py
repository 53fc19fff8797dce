"""One service's plan: match its demands with room at home and grants from helpers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

from config.settings import Service
from model import Alert, Ask, Member, Moved, Order, Sample, Source, Spend, Ticket
from monitor.estimate import Estimator
from shedder import grants
from shedder.books import Books, Entry
from shedder.demands import Demand, Errand, Overload, second_chances
from shedder.duty import Duty, Progress
from shedder.helpers import Helper, shortlist, split, unfit
from shedder.peers import Peers
from shedder.throttle import Backoffs, Throttle

LONGEST_BACKOFF = 30.0


class Limits(NamedTuple):
    """The rule variables that the planner reads, each a share of the SLA."""

    keep: float
    fill: float
    refill: float
    late: float


@dataclass
class Plan:
    orders: list[Order] = field(default_factory=list)
    ask: Ask | None = None
    spends: tuple[Spend, ...] = ()
    unmet: bool = False  # something would move if it could
    state: str = "calm"
    why: str = ""


class Planner:
    def __init__(
        self, me: Member, name: str, service: Service, queue: Estimator, ids: Iterator[int]
    ) -> None:
        self.me, self.name, self.service, self.queue = me, name, service, queue
        self.books = Books()
        self.errands: dict[str, Errand] = {}
        self.problem: str | None = None  # why requests were last left at home
        self._ids = ids
        self._side: dict[Source, int | None] = dict.fromkeys(("dead_letters", "deferred", "parked"))
        self._seen_at: dict[Source, float] = {}
        self._overload = Overload()
        self._throttle = Throttle(service.max_rate, 0.0)
        self._backoffs = Backoffs()  # by target, or by source and target
        # After a hand-back, nothing is taken until consumers have served this far.
        self._stuck: tuple[float, str] | None = None

    @property
    def depths(self) -> dict[Source, int | None]:
        return self._side | {"queue": self.queue.depth}

    @property
    def draining(self) -> bool:
        return any(errand.duty.reason == "drain" for errand in self.errands.values())

    def saw(self, source: Source, sample: Sample, now: float) -> None:
        self._seen_at[source] = now
        if source != "queue":
            self._side[source] = 0 if sample.missing else sample.depth

    def _depths_for(self, errand: Errand) -> dict[Source, int | None]:
        """Figures from before a duty was given must not pass for its result."""
        return {
            source: depth if self._seen_at.get(source, -inf) >= errand.since else None
            for source, depth in self.depths.items()
        }

    def direct(self, duties: Sequence[Duty], now: float) -> None:
        self.errands = {d.id: self.errands.get(d.id) or Errand(d, now) for d in duties}

    def progress(self, duty: Duty) -> Progress:
        errand = self.errands.get(duty.id)
        if errand is None:
            return Progress()
        everything = duty.reason == "drain"
        entries = [e for e in self.books.entries.values() if everything or e.purpose == duty.id]
        unsettled = sum(entry.taken - entry.settled for entry in entries)
        return errand.progress(self.queue, self._depths_for(errand), unsettled, bool(entries))

    def moved(self, moved: Moved, now: float) -> None:
        entry = self.books.record(moved)
        home = entry is not None and entry.order.to == "queue" and moved.outcome == "delivered"
        if home or moved.outcome in ("admitted", "rescued"):
            self.queue.added(moved.count, now)
        if entry is None:
            return
        errand = self.errands.get(entry.purpose)
        if moved.outcome == "taken":
            self._taken(entry.order.source, moved.count)
            if errand:
                errand.moved += moved.count
                errand.looked_at(moved.count)
        elif moved.outcome == "done":
            self._done(entry, errand, moved, now)
        elif moved.outcome == "rescued":
            self._back_off(entry.target, moved.problem or "a parcel got no receipt", now)
            if errand and errand.duty.reason == "drain":
                errand.moved -= moved.count
        elif moved.outcome == "delivered":
            self._backoffs.succeed(entry.target)
            if entry.order.to == "deferred":
                self._side["deferred"] = (self._side["deferred"] or 0) + moved.count

    def _taken(self, source: Source, count: int) -> None:
        if source == "queue":
            self.queue.taken(count)
            self._overload.taken(count)
        elif (depth := self._side[source]) is not None:
            self._side[source] = max(depth - count, 0)

    def _done(self, entry: Entry, errand: Errand | None, done: Moved, now: float) -> None:
        order, unused = entry.order, max(entry.order.count - entry.taken, 0)
        self.queue.taking = any(self.books.taking("queue"))
        if order.to != "deferred" and _rated(order.source, entry.run is not None):
            self._throttle.spend(-unused)
        if errand:
            errand.throttle.spend(-unused)
            exhausted = not (entry.taken or done.count or done.problem)
            errand.looked_at(inf if exhausted else done.count)
        self.problem = done.problem
        route = order.source, entry.target
        replaying = order.reason == "replay" and not done.problem
        if done.stuck and order.source == "queue":
            self._stuck = self.queue.served + order.count, done.problem or "the head is stuck"
        elif done.count > entry.taken and not replaying:
            why = done.problem or "the requests at the head may not go there"
            self._back_off(route, why, now)
        elif entry.taken:
            self._backoffs.succeed(route)
        elif done.problem or (order.source != "queue" and not replaying):
            self._back_off(route, done.problem or "none could be taken", now)

    def _back_off(self, key: str | tuple[Source, str], why: str, now: float) -> None:
        self._backoffs.fail(key, why, min(max(self.service.sla, 5.0), LONGEST_BACKOFF), now)

    def _resting(self, source: Source, target: str, now: float) -> str | None:
        return self._backoffs.why((source, target), now) or self._backoffs.why(target, now)

    def pinned(self) -> str | None:
        """Why nothing may be taken from the queue just now."""
        if self._stuck and (self.queue.depth == 0 or self.queue.served >= self._stuck[0]):
            self._stuck = None
        return self.queue.sample.ordered or (self._stuck[1] if self._stuck else None)

    def plan(
        self, alerts: Sequence[Alert], halt: str | None, peers: Peers, limits: Limits, now: float
    ) -> Plan:
        """`halt` says why nothing at all may move."""
        queue, depths, plan = self.queue, self.depths, Plan()
        self._throttle.rate = self.service.max_rate
        demands = [
            demand
            for errand in self.errands.values()
            for demand in errand.demands(self.me.site, queue, self._depths_for(errand))
        ]
        sheds = [alert for alert in alerts if alert.action == "shed"]
        overload = self._overload.demand(sheds, queue, limits.keep, now)
        if overload and not self.draining:
            demands.append(overload)
        demands += second_chances(self.service, queue, depths)
        if not demands and not queue.depth and not self.books.entries:
            self.problem = None
            return plan

        holds = [alert.name for alert in alerts if alert.action == "hold"]
        held = f"held by {', '.join(sorted(set(holds)))}" if holds else None
        observing = self.service.mode == "observe"
        wanted: list[Demand] = []
        asked: dict[str, Helper] = {}
        for demand in demands:
            helpers, refusals = self._helpers(demand, peers, now)
            chosen = shortlist(helpers, demand.count + demand.soon)
            if stop := halt or (self.pinned() if demand.source == "queue" else None):
                state, outcome, refusals = "blocked", stop, []
            elif held:
                state, outcome = "blocked", held
            elif observing:
                state, outcome = "observing", _would(demand, chosen)
                wanted.append(demand)
            else:
                state, outcome, more = self._meet(demand, chosen, peers, limits, plan, now)
                if more:
                    wanted.append(demand)
                    asked |= {helper.site: helper for helper in chosen}
            if refusals and state in ("blocked", "observing"):
                outcome += f" ({'; '.join(refusals[:3])})"
            if errand := self.errands.get(demand.purpose):
                waiting = demand.count and state in ("blocked", "observing")
                if waiting or demand.source == errand.duty.source:
                    errand.blocked = outcome if waiting else None
            if plan.state == "calm":
                plan.state, plan.why = state, f"{demand.cause}: {outcome}"
        if self.service.when_late == "defer" and not (halt or observing or self.draining):
            self._defer(limits, plan, now)
        plan.ask = self._ask(wanted, asked, now)
        plan.spends = self.books.spends([helper.offer.member.run for helper in asked.values()])
        return plan

    def _ask(self, wanted: Sequence[Demand], asked: Mapping[str, Helper], now: float) -> Ask | None:
        count = sum(demand.count + demand.soon for demand in wanted)
        if not count:
            return None
        sample = self.queue.sample
        held = (sample.depth or 0) + (sample.in_flight or 0)
        from_queue = any(demand.source == "queue" for demand in wanted)
        return Ask(
            count=count,
            helpers=tuple(sorted(asked)),
            age=round(self.queue.head_age(now), 2) if from_queue else self.service.sla,
            size=sample.bytes // held if sample.bytes and held else None,
            drain=self.draining,
        )

    def _helpers(self, demand: Demand, peers: Peers, now: float) -> tuple[list[Helper], list[str]]:
        """The peers that could take this demand, and why each other one could not."""
        helpers: list[Helper] = []
        refusals: list[str] = []
        if not demand.away:
            return helpers, refusals
        for offer in peers.offers(self.name):
            site = offer.member.site
            if site == self.me.site or (demand.sites and site not in demand.sites):
                continue
            why = unfit(offer, self.service.sites, peers, now)
            if why := why or self._resting(demand.source, site, now):
                refusals.append(f"{site}: {why}")
            else:
                helpers.append(Helper.of(offer, self.me.run, self.books, peers, now))
        if not helpers and not refusals:
            refusals.append("no other site that it may use reports this service")
        return helpers, refusals

    def _meet(
        self,
        demand: Demand,
        helpers: Sequence[Helper],
        peers: Peers,
        limits: Limits,
        plan: Plan,
        now: float,
    ) -> tuple[str, str, bool]:
        """Order what can move now. Returns the state, the outcome, and whether to go on asking."""
        taking = list(self.books.taking(demand.source))
        busy = {entry.target for entry in taking}
        needed = max(demand.count - sum(entry.untaken for entry in taking), 0)
        throttles = [demand.throttle] if demand.throttle else []
        if _rated(demand.source, demand.away):
            throttles.append(self._throttle)
        allowed = int(min([needed, *(throttle.allowed(now) for throttle in throttles)]))
        sent: dict[str, int] = {}
        rest = self._resting(demand.source, "/queue", now)
        if demand.home and not (self.draining or rest or "/queue" in busy):
            free = grants.room(self.queue, limits.refill) - self.books.coming_home
            if (count := min(allowed, free)) > 0:
                self._order(demand, count, "queue", plan, now)
                sent["home"] = count
        free_helpers = {helper.site: helper for helper in helpers if helper.site not in busy}
        for site, count in split([*free_helpers.values()], allowed - sum(sent.values())).items():
            helper = free_helpers[site]
            self._order(demand, count, peers.ticket(helper.offer, now), plan, now, helper.max_bytes)
            sent[site] = count
        for throttle in throttles:
            throttle.spend(sum(sent.values()))
        short = sum(sent.values()) < allowed
        plan.unmet |= short
        more = demand.away and (needed > sent.get("home", 0) or not demand.home)
        if sent:
            return "moving", "sending " + ", ".join(f"{n} to {s}" for s, n in sent.items()), more
        if any(entry.purpose == demand.purpose for entry in self.books.entries.values()):
            return "moving", "requests are on their way", more
        if not demand.count:
            return "watching", "nothing needs to move yet", more
        if not short:
            return "moving", "keeping to the rate limit", more
        if any(helper.offer.figures.room for helper in helpers):
            return "moving", "waiting for a grant", more
        where = "no site" if demand.away else "home"
        room = "has room" if demand.away else "has no room"
        return "blocked", rest or f"{demand.count} should move, but {where} {room}", more

    def _defer(self, limits: Limits, plan: Plan, now: float) -> None:
        """Set aside the requests that will be late whatever happens, to save those behind."""
        queue = self.queue
        taking = list(self.books.taking("queue"))
        if any(entry.order.to == "deferred" for entry in taking) or self.pinned():
            return
        inside = queue.buffered / queue.capacity if queue.capacity else 0.0
        oldest = limits.late * queue.sla - inside
        # Deferring saves nobody where consumers' own buffers already outlast the SLA.
        if oldest <= 0 or queue.head_age(now) <= oldest or self._resting("queue", "/deferred", now):
            return
        late = queue.older_than(oldest, now) - sum(entry.untaken for entry in taking)
        count = min(late, int(queue.backlog - queue.capacity * limits.keep * queue.sla))
        if count > 0:
            demand = Demand(purpose="defer", cause="", source="queue", reason="overload", count=0)
            self._order(demand, count, "deferred", plan, now)
            plan.state = "deferring"
            plan.why = f"the fleet cannot serve everyone in time: {count} late requests step aside"

    def _order(
        self,
        demand: Demand,
        count: int,
        to: Ticket | Literal["queue", "deferred"],
        plan: Plan,
        now: float,
        max_bytes: int | None = None,
    ) -> None:
        from_queue = demand.source == "queue"
        order = Order(
            id=next(self._ids),
            service=self.name,
            count=count,
            reason=demand.reason,
            source=demand.source,
            to=to,
            wait=self.queue.head_age(now) if from_queue else 0.0,
            max_bytes=max_bytes,
            past_limit=demand.past_limit,
            pick=demand.pick,
        )
        self.books.open(order, demand.purpose)
        self.queue.taking |= from_queue
        plan.orders.append(order)


def _rated(source: Source, away: bool) -> bool:
    """`max_rate` does not hold back deferred requests on their way to their own queue."""
    return away or source != "deferred"


def _would(demand: Demand, helpers: Sequence[Helper]) -> str:
    sites = ", ".join(helper.site for helper in helpers if helper.offer.figures.room)
    where = f"to {sites}" if sites else "once a site had room"
    return f"in observe mode; acting, it would move {demand.count} {where}"
