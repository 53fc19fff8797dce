"""The pure step. Events and a time go in; a report and orders come out. No I/O, no clock.

A driver waits until `wake_at`, samples what is `due`, calls `step`, sends the report, carries out
the orders, and feeds back what came of them. The live agent and the simulator are both drivers.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from math import inf
from typing import NamedTuple

from cep_rules import Engine, Rules
from config.settings import Service
from model import (
    Alert,
    BrokerHealth,
    Decision,
    Echoed,
    LinkQuality,
    Look,
    Member,
    Moved,
    Order,
    Pushed,
    Report,
    ServiceReport,
    Wire,
)
from shedder.deciding.duty import Duty, Progress
from shedder.deciding.limits import Limits
from shedder.deciding.peers import Peers, grant_life
from shedder.deciding.station import SLOWEST, Station

__all__ = ["Controller", "Duty", "Look", "Progress", "Step"]

SOONEST = 0.03  # the least gap between looks at one queue, however urgent


class Step(NamedTuple):
    report: Report | None
    orders: list[Order]
    decisions: list[Decision]  # those whose state changed


class Controller:
    def __init__(
        self,
        me: Member,
        services: Mapping[str, Service],
        rules: Rules,
        costs: Mapping[str, float],
        wire: Wire = "plain",
        version: str = "",
    ) -> None:
        self.me = me
        self.fleet = Peers(costs)
        self.alerts: list[Alert] = []  # the whole fleet's
        self.paused = False
        self._wire, self._version = wire, version
        self._engine = Engine(rules, me.site)
        self._stations: dict[str, Station] = {}
        self._ids, self._seq = count(1), count(1)
        self._connected, self._health = True, BrokerHealth()
        self._cpu: float | None = None
        self._duties: Sequence[Duty] = ()
        self._acting: dict[str | None, list[Alert]] = {}  # by service; None is every service
        self._report_at = -inf
        self._early: dict[str, float] = {}  # services to look at before the next report
        self._adopt(services, rules, 0.0)

    def configure(
        self, services: Mapping[str, Service], rules: Rules, costs: Mapping[str, float], now: float
    ) -> None:
        self._engine.reload(rules, now)
        self.fleet.costs = costs
        self._adopt(services, rules, now)
        self._report_at = min(self._report_at, now)

    def _adopt(self, services: Mapping[str, Service], rules: Rules, now: float) -> None:
        self._limits = Limits(*(rules.vars[name] for name in Limits._fields))
        old, self._stations = self._stations, {}
        for name, service in services.items():
            self._stations[name] = old.get(name) or Station(self.me, name, service, self._ids)
            self._stations[name].configure(service)
        self._early = {name: at for name, at in self._early.items() if name in services}
        self.every = min((s.queue.step for s in self._stations.values()), default=SLOWEST)
        self._assign(now)

    def direct(self, paused: bool, duties: Sequence[Duty], now: float) -> None:
        if paused != self.paused:
            self._report_at = min(self._report_at, now)
        self.paused, self._duties = paused, duties
        self._assign(now)

    def _assign(self, now: float) -> None:
        duties: dict[str, list[Duty]] = defaultdict(list)
        for duty in self._duties:
            duties[duty.service].append(duty)
        for name, station in self._stations.items():
            if station.direct(duties[name], now):
                self._hurry(station)

    def progress(self, duty: Duty) -> Progress:
        station = self._stations.get(duty.service)
        return station.planner.progress(duty) if station else Progress(blocked="no such service")

    def host(self, connected: bool, health: BrokerHealth, cpu: float | None) -> None:
        """Call on every loss of the home connection, however brief."""
        self._connected, self._health, self._cpu = connected, health, cpu
        if not connected:
            for station in self._stations.values():
                station.queue.lose_sight()

    def linked(self, site: str, quality: LinkQuality | None) -> None:
        if quality is None:
            self.fleet.links.pop(site, None)
        else:
            self.fleet.links[site] = quality

    def forget(self, site: str) -> None:
        self.fleet.forget(site)
        self._engine.forget(site)

    def sampled(self, service: str, look: Look, now: float) -> None:
        if station := self._stations.get(service):
            station.sampled(look, now)

    def echoed(self, echoed: Echoed) -> None:
        if station := self._stations.get(echoed.service):
            station.echoed(echoed)

    def missed(self, service: str) -> None:
        if station := self._stations.get(service):
            station.sla_misses += 1

    def pushed(self, pushed: Pushed, now: float) -> None:
        self._engine.push(pushed, now)

    def heard(self, report: Report, now: float) -> None:
        last = self.fleet.heard.get((report.member.site, report.member.agent))
        dealt = {s.name: s for s in report.services if s.ask or s.grants}
        before = {name: last.services.get(name) for name in dealt} if last else {}
        if not self.fleet.hear(report, now):
            return
        if last and last.report.member != report.member:
            runs = self.fleet.runs()
            for known in self._stations.values():
                known.granter.keep(runs)
                known.planner.books.keep(runs)
        if report.whole:
            self._engine.observe(report, now)
        for name, figures in dealt.items():
            if (station := self._stations.get(name)) and self._urgent(
                station, figures, before.get(name)
            ):
                self._hurry(station)

    def _urgent(self, station: Station, new: ServiceReport, old: ServiceReport | None) -> bool:
        """Whether someone is waiting on us, or we were waiting on them."""
        if new.ask and self.me.site in new.ask.helpers:
            first = not (old and old.ask and self.me.site in old.ask.helpers)
            if first or (old and old.spends != new.spends and station.figures.room):
                return True
        grant, before = (
            next((g for g in figures.grants if g.run == self.me.run), None) if figures else None
            for figures in (new, old)
        )
        return grant is not None and (before is None or (station.plan.unmet and grant != before))

    def moved(self, moved: Moved, now: float) -> None:
        station = self._stations.get(moved.service)
        if station is None:
            return
        more = station.planner.moved(moved, now)
        if moved.outcome == "admitted" and moved.peer:
            station.granter.admitted(moved.peer.run, moved.count)
            if station.granter.starved:
                self._hurry(station)
        elif moved.outcome == "done" and (more or station.plan.unmet):
            self._hurry(station)

    def _hurry(self, station: Station, gap: float = SOONEST) -> None:
        at = station.sampled_at + gap
        self._early[station.name] = min(self._early.get(station.name, inf), at)

    @property
    def wake_at(self) -> float:
        return min(self._report_at, min(self._early.values(), default=inf))

    def due(self, now: float) -> list[str]:
        early = [name for name, at in self._early.items() if at <= now]
        if now < self._report_at:
            return early
        # Those that cannot wait for the next report.
        soon = now + self.every - SOONEST
        return [
            name
            for name, station in self._stations.items()
            if station.sampled_at + station.gap <= soon or name in early
        ]

    def step(self, now: float) -> Step:
        whole = now >= self._report_at
        # A look that was due and failed must not be asked for again at once.
        self._early = {name: at for name, at in self._early.items() if at > now}
        stations = [s for s in self._stations.values() if s.fresh or (whole and self._old(s, now))]
        for station in stations:
            if not station.fresh and station.queue.depth is not None:
                station.queue.lose_sight()
            station.measure(now)
        if whole:
            self._report_at = max(self._report_at + self.every, now + self.every / 2)
            self._detect(now)

        step, changed = Step(None, [], []), []
        halt, dealing = self._halt(), self.fleet.dealing()
        slowest = max((self.fleet.rtt(site) for site in self.fleet.links), default=0.0)
        life = grant_life(self.every) + slowest
        for station in stations:
            name, old = station.name, station.figures
            alerts = self._acting.get(name, []) + self._acting.get(None, [])
            station.decide(alerts, halt, self.fleet, name in dealing, self._limits, life, now)
            step.orders.extend(station.plan.orders)
            new = station.figures
            if (new.ask, new.grants, new.spends) != (old.ask, old.grants, old.spends):
                changed.append(new)
            if (gap := station.gap) < self.every:
                self._hurry(station, gap)
            if decision := station.news(now):
                step.decisions.append(decision)
        if whole or changed:
            return step._replace(report=self._report(now, None if whole else changed))
        return step

    def _old(self, station: Station, now: float) -> bool:
        """Figures that nobody has renewed become unknown."""
        return not self._connected or now - station.sampled_at > max(4 * station.queue.step, 2.0)

    def _halt(self) -> str | None:
        if self.paused:
            return "it is paused"
        if not self._connected:
            return "it has no connection to its broker"
        return self._health.alarm and f"its broker blocks publishers: {self._health.alarm}"

    def _detect(self, now: float) -> None:
        self._engine.observe(self._report(now), now)
        unreached = dict.fromkeys(self.fleet.costs, LinkQuality())
        self._engine.observe_links(unreached | self.fleet.links, now)
        self.alerts = self._engine.evaluate(now)
        self._acting = defaultdict(list)
        for alert in self.alerts:
            if alert.action != "notify" and alert.labels.get("site", self.me.site) == self.me.site:
                self._acting[alert.labels.get("service")].append(alert)

    def _report(self, now: float, only: Sequence[ServiceReport] | None = None) -> Report:
        return Report(
            member=self.me,
            seq=next(self._seq),
            clock=now,
            every=self.every,
            services=tuple(only or (station.figures for station in self._stations.values())),
            whole=only is None,
            wire=self._wire,
            version=self._version,
            broker=self._health,
            connected=self._connected,
            cpu=self._cpu,
            paused=self.paused,
        )

    @property
    def figures(self) -> dict[str, ServiceReport]:
        return {name: station.figures for name, station in self._stations.items()}

    @property
    def decisions(self) -> dict[str, Decision]:
        return {name: station.decision() for name, station in self._stations.items()}

    @property
    def problems(self) -> list[str]:
        return self._engine.problems()
