"""One service's plan: match its demands with room at home and grants from helpers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import Literal

from config.settings import Service
from model import Alert, Ask, Member, Moved, Order, Source, Spend, Ticket
from monitor.estimate import Estimator
from shedder.deciding import grants
from shedder.deciding.books import Books
from shedder.deciding.demands import LEAD, Demand, Errand, second_chances
from shedder.deciding.depths import Depths
from shedder.deciding.duty import Duty, Progress
from shedder.deciding.helpers import Helper, at_ease, idle, shortlist, split, unfit
from shedder.deciding.limits import Limits
from shedder.deciding.overload import Overload
from shedder.deciding.peers import Peers
from shedder.deciding.setbacks import Setbacks
from shedder.deciding.throttle import BURST, Throttle

BULK = 500  # requests in one order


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
        self.depths = Depths(queue)
        self.setbacks = Setbacks(queue)
        self._ids = ids
        self._overload = Overload(queue)
        self._throttle = Throttle(service.max_rate, 0.0)

    @property
    def draining(self) -> bool:
        return any(errand.duty.reason == "drain" for errand in self.errands.values())

    def direct(self, duties: Sequence[Duty], now: float) -> None:
        if any(duty.id not in self.errands for duty in duties):
            self.setbacks.forgive()  # the operator may have put the cause right
        self.errands = {d.id: self.errands.get(d.id) or Errand(d, now) for d in duties}

    def progress(self, duty: Duty) -> Progress:
        errand = self.errands.get(duty.id)
        if errand is None:
            return Progress()
        everything = duty.reason == "drain"
        entries = [e for e in self.books.entries.values() if everything or e.purpose == duty.id]
        unsettled = sum(entry.taken - entry.settled for entry in entries)
        depths = self.depths.since(errand.since)
        if self.service.when_late != "defer" and not self.depths.latest()["deferred"]:
            depths["deferred"] = 0  # a shelf that is not in use need not be readable
        return errand.progress(self.queue, depths, unsettled, bool(entries))

    def moved(self, moved: Moved, now: float) -> bool:
        """Whether its order has taken so many that more are likely to be waiting."""
        entry = self.books.record(moved)
        home = entry is not None and entry.order.to == "queue" and moved.outcome == "delivered"
        if home or moved.outcome in ("admitted", "rescued"):
            self.queue.added(moved.count, now)
        if entry is None:
            return False
        self.setbacks.learn(entry, moved, now)
        order, errand = entry.order, self.errands.get(entry.purpose)
        if errand:
            errand.learn(entry, moved)
        if moved.outcome == "taken":
            self.depths.taken(order.source, moved.count)
            if order.source == "queue":
                self._overload.taken(moved.count)
        elif moved.outcome == "done":
            self.queue.taking = any(self.books.taking("queue"))
            if order.to != "deferred" and _rated(order.source, entry.run is not None):
                self._throttle.spend(-entry.unused)
        elif moved.outcome == "delivered" and order.to == "deferred":
            self.depths.deferred(moved.count, now)
        return entry.taken >= BULK

    def _demands(self, alerts: Sequence[Alert], limits: Limits, now: float) -> list[Demand]:
        """The most pressing first."""
        demands = [
            demand
            for errand in self.errands.values()
            for demand in errand.demands(self.me.site, self.queue, self.depths.since(errand.since))
        ]
        sheds = [alert for alert in alerts if alert.action == "shed"]
        overload = self._overload.demand(sheds, limits, now)
        depths = self.depths.latest()
        if self.draining:
            depths["deferred"] = 0  # they go where the drain says, at its rate
        elif overload:
            demands.append(overload)
        lull = now - self.depths.deferred_at > limits.lull * self.queue.sla
        return [*demands, *second_chances(self.service, self.queue, depths, lull)]

    def plan(
        self, alerts: Sequence[Alert], halt: str | None, peers: Peers, limits: Limits, now: float
    ) -> Plan:
        """`halt` says why nothing at all may move."""
        plan = Plan()
        # The rate saved up between two looks must not be lost, however far apart they are.
        self._throttle.rate = self.service.max_rate
        self._throttle.burst = max(BURST, self.queue.step / 2)
        demands = self._demands(alerts, limits, now)
        if not demands and not self.queue.depth and not self.books.entries:
            self.setbacks.problem = None
            return plan

        holds = [alert.name for alert in alerts if alert.action == "hold"]
        held = f"held by {', '.join(sorted(set(holds)))}" if holds else None
        observing = self.service.mode == "observe"
        wanted: list[Demand] = []
        asked: dict[str, Helper] = {}
        for demand in demands:
            helpers, refusals, untakeable = self._helpers(demand, peers, now)
            if demand.spare_only:
                helpers = [] if plan.unmet else idle(helpers, limits.refill)
            chosen = shortlist(helpers, demand.count + demand.soon)
            if demand.purpose == "queue":
                left = limits.fill * self.queue.sla - self.queue.head_age(now) - self.queue.step
                self._overload.spare = at_ease(chosen, left, peers)
            if stop := halt or (self.setbacks.pinned() if demand.source == "queue" else None):
                state, outcome, refusals = "blocked", stop, []
            elif held:
                state, outcome = "blocked", held
            elif untakeable and not helpers and not demand.home:
                state, outcome = "blocked", f"requests cannot be taken just now: {untakeable}"
                plan.unmet = True
            elif observing:
                state, outcome = _would(demand, chosen)
                wanted.append(demand)
            else:
                state, outcome, more = self._meet(demand, chosen, peers, limits, plan, now)
                if more and (chosen or demand.source == "queue"):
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
        count = sum(self._spendable(demand) for demand in wanted)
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

    def _spendable(self, demand: Demand) -> int:
        """Room that a rate limit would leave unspent is better granted to another site."""
        seconds = max(LEAD * self.queue.sla, 2.0)
        rates = [throttle.rate for throttle in self._throttles(demand) if throttle.rate]
        return min([demand.count + demand.soon, *(ceil(rate * seconds) for rate in rates)])

    def _throttles(self, demand: Demand) -> list[Throttle]:
        own = [demand.throttle] if demand.throttle else []
        return [*own, self._throttle] if _rated(demand.source, demand.away) else own

    def _helpers(
        self, demand: Demand, peers: Peers, now: float
    ) -> tuple[list[Helper], list[str], str | None]:
        """The peers that could take this demand, why others could not, and any fault of ours."""
        helpers: list[Helper] = []
        refusals: list[str] = []
        ours = None
        for offer in peers.offers(self.name) if demand.away else ():
            site = offer.member.site
            if site == self.me.site or (demand.sites and site not in demand.sites):
                continue
            why = unfit(offer, self.service.sites, peers, now)
            if why := why or self.setbacks.unreachable(site, now):
                refusals.append(f"{site}: {why}")
            elif why := self.setbacks.untakeable(demand.source, site, now):
                ours = why
            else:
                helpers.append(Helper.of(offer, self.me.run, self.books, peers, now))
        if demand.away and not (helpers or refusals or ours):
            refusals.append("no other site that it may use reports this service")
        return helpers, refusals, ours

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
        throttles = self._throttles(demand)
        allowed = int(min([needed, *(throttle.allowed(now) for throttle in throttles)]))
        sent: dict[str, int] = {}
        rest = self.setbacks.resting(demand.source, "/queue", now)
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
        if any(entry.order.to == "deferred" for entry in taking) or self.setbacks.pinned():
            return
        if (queue.wait(now) or 0.0) <= limits.near * queue.sla:
            return
        inside = queue.buffered / queue.capacity if queue.capacity else 0.0
        oldest = limits.late * queue.sla - inside
        # Deferring saves nobody where consumers' own buffers already outlast the SLA.
        resting = self.setbacks.resting("queue", "/deferred", now)
        if oldest <= 0 or queue.head_age(now) <= oldest or resting:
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


def _would(demand: Demand, helpers: Sequence[Helper]) -> tuple[str, str]:
    if not demand.count:
        return "watching", "nothing needs to move yet"
    sites = ", ".join(helper.site for helper in helpers if helper.offer.figures.room)
    where = f"to {sites}" if sites else "once a site had room"
    return "observing", f"in observe mode; acting, it would move {demand.count} {where}"
