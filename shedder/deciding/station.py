"""Everything that one site knows and decides about one service."""

from collections.abc import Iterator, Sequence
from math import inf

from msgspec.structs import replace

from config.settings import Service
from model import Alert, Decision, Echoed, Look, Member, ServiceReport, Source
from monitor.estimate import Estimator
from shedder.deciding import grants
from shedder.deciding.duty import Duty
from shedder.deciding.limits import Limits
from shedder.deciding.peers import Peers
from shedder.deciding.planner import Plan, Planner

LOOKS_PER_SLA = 12
QUICKEST, SLOWEST = 0.1, 5.0
RETELL = 10.0
BUSY_GAP = 0.25
SOURCES: tuple[Source, ...] = ("queue", "dead_letters", "deferred", "parked")


def period(sla: float) -> float:
    return min(max(sla / LOOKS_PER_SLA, QUICKEST), SLOWEST)


class Station:
    def __init__(self, me: Member, name: str, service: Service, ids: Iterator[int]) -> None:
        self.name, self.service = name, service
        self.queue = Estimator(service.sla, period(service.sla))
        self.planner = Planner(me, name, service, self.queue, ids)
        self.granter = grants.Granter(me)
        self.plan = Plan()
        self.figures = ServiceReport(name=name, sla=service.sla)
        self.sampled_at = -inf
        self.fresh = False  # sampled since the last plan
        self.echo_latency: float | None = None
        self.echo_breaches = 0
        self.sla_misses = 0
        self._deferred_age: float | None = None
        self._deferred_since = inf
        self._told = ""
        self._told_at: dict[str, float] = {}

    def configure(self, service: Service) -> None:
        if service.queue != self.service.queue:
            self.queue.lose_sight()
        self.service = self.planner.service = service
        self.queue.sla, self.queue.step = service.sla, period(service.sla)

    @property
    def gap(self) -> float:
        """How soon to look again: sooner while requests move, or are waiting to."""
        plan, granter, step = self.plan, self.granter, self.queue.step
        if self.service.mode == "observe":
            return step
        if self.planner.errands or granter.starved:
            return min(step, BUSY_GAP)
        if plan.ask or plan.unmet or self.planner.books.entries or granter.grants:
            return min(step, max(step / 3, BUSY_GAP))
        return step

    def sampled(self, look: Look, now: float) -> None:
        self.sampled_at, self.fresh = now, True
        self.queue.observe(look.queue, now)
        for source, sample in zip(SOURCES, look, strict=True):
            if sample:
                self.planner.depths.saw(source, sample, now)
        if look.deferred:
            self._deferred_age = look.deferred.head_age

    def direct(self, duties: Sequence[Duty], now: float) -> bool:
        """Says whether the duties have changed."""
        before = self.planner.errands.keys()
        self.planner.direct(duties, now)
        if self.planner.draining:
            # A report may go out before the next decision.
            self.figures = replace(self.figures, room=0, grants=())
        return before != self.planner.errands.keys()

    def echoed(self, echoed: Echoed) -> None:
        self.echo_latency = echoed.latency
        self.echo_breaches += echoed.breach

    def measure(self, now: float) -> ServiceReport:
        """The figures that rules read. Room and refusal are those of the last decision."""
        queue, sample, service = self.queue, self.queue.sample, self.service
        depths = self.planner.depths.latest()
        self._deferred_since = min(self._deferred_since, now) if depths["deferred"] else inf
        self.figures = replace(
            self.figures,
            sla=service.sla,
            depth=queue.depth,
            bytes=sample.bytes,
            in_flight=sample.in_flight,
            consumers=sample.consumers,
            arrival_rate=_short(queue.arrival_rate),
            service_rate=_short(queue.service_rate),
            capacity=_short(queue.capacity) if queue.timed else None,
            wait=_short(queue.wait(now)),
            expiry_rate=_short(queue.expiry_rate),
            redelivery_rate=_short(queue.redelivery_rate),
            dead_letters=depths["dead_letters"],
            deferred=depths["deferred"],
            deferred_age=_short(self._deferred_age or max(now - self._deferred_since, 0.0)),
            parked=depths["parked"],
            echo_latency=self.echo_latency if service.echo else None,
            echo_breaches=self.echo_breaches if service.echo else None,
            sla_misses=self.sla_misses if service.exact_waits else None,
            observing=service.mode == "observe",
            auto_ack=sample.auto_ack,
        )
        return self.figures

    def decide(
        self,
        alerts: Sequence[Alert],
        halt: str | None,
        peers: Peers,
        dealing: bool,
        limits: Limits,
        life: float,
        now: float,
    ) -> None:
        """Plan our own moves, then grant what room is left. `life` is how long a grant lasts."""
        self.fresh = False
        queue, planner, granter = self.queue, self.planner, self.granter
        halt = halt or self._blind()
        self.plan = planner.plan(alerts, halt, peers, limits, now)
        refusal = halt or self._refusal(alerts)
        shedding = any(alert.action == "shed" for alert in alerts) and self.plan.ask is not None
        fill = 0.0 if refusal or shedding else limits.fill
        if dealing:
            granter.grant(queue, list(peers.offers(self.name)), fill, life, now)
        else:
            granter.rest()
        self.figures = replace(
            self.figures,
            room=grants.room(queue, fill) if fill else 0,
            outbox=planner.books.outbox,
            draining=planner.draining,
            refusal=refusal,
            problem=self._problem(),
            ask=self.plan.ask,
            grants=granter.grants,
            spends=self.plan.spends,
        )

    def _blind(self) -> str | None:
        sample = self.queue.sample
        if sample.missing:
            return f"there is no queue {self.service.queue or self.name}"
        if sample.depth is None or sample.consumers is None:
            return sample.problem or "its queue has not been measured"
        return None

    def _refusal(self, alerts: Sequence[Alert]) -> str | None:
        if self.service.mode == "observe":
            return "it is in observe mode"
        if self.planner.draining:
            return "it is draining"
        if not self.queue.sample.consumers:
            return "it has no consumers"
        if self.queue.stalled:
            return "its consumers acknowledge nothing: they are stuck, or wait for a full batch"
        return next((f"refused by {a.name}" for a in alerts if a.action == "refuse"), None)

    def _problem(self) -> str | None:
        queue, planner = self.queue, self.planner
        if queue.sample.missing:
            return self._blind()
        if stays := planner.setbacks.pinned() or planner.setbacks.problem:
            return stays
        if queue.buffered > max(queue.capacity * queue.sla, queue.depth or 0):
            return (
                f"{queue.sample.in_flight or queue.buffered} requests wait inside consumers and "
                "none of them can move: lower the consumers' prefetch"
            )
        return queue.sample.problem

    @property
    def _state(self) -> str:
        if self.figures.wait is None:
            return "unknown"
        helping = self.plan.state == "calm" and self.granter.committed
        return "helping" if helping else self.plan.state

    def decision(self) -> Decision:
        state, figures = self._state, self.figures
        if figures.wait is None:
            why = f"Nothing can move: {self._blind() or 'its queue has not been measured'}."
            return Decision(service=self.name, state=state, why=why)
        outcome = {
            "calm": "no rule asks to shed",
            "helping": f"room for {self.granter.committed} is granted to other sites",
        }.get(state, self.plan.why)
        why = f"The wait is {figures.wait:.3g} s against an SLA of {figures.sla:g} s; {outcome}."
        return Decision(service=self.name, state=state, why=why)

    def news(self, now: float) -> Decision | None:
        """The decision, if its state is new. States that take turns are told once in a while."""
        state = self._state
        # The first order is news too, or the record would never say where anything went.
        key = "sending" if state == "moving" and self.plan.orders else state
        same = key == self._told or (key, self._told) == ("moving", "sending")
        if same or now - self._told_at.get(key, -inf) < RETELL:
            return None
        self._told, self._told_at[key] = key, now
        return self.decision()


def _short(value: float | None) -> float | None:
    """Three decimals are plenty, and compress well."""
    return None if value is None else round(value, 3)
