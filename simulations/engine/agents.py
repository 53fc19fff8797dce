"""The `shedder` policy: at each site, the production controller on virtual time."""

import itertools
import math
from functools import partial

from reactivex.subject import Subject

from cep_rules import load_rules
from model import BrokerHealth, LinkQuality, Member, Moved, Report
from shedder.deciding.controller import Controller, Step
from shedder.deciding.duty import Duty
from simulations.engine.broker import Broker
from simulations.engine.mover import Mover
from simulations.engine.world import HEAD_START, Decided, World

_SOONEST = 0.002  # a step takes a real agent some time too


class Agents:
    """Starts and kills the sites' agents. The streams are for those who check on them."""

    def __init__(self, world: World) -> None:
        scenario = world.scenario
        self.world = world
        self.rules = load_rules(scenario.rules, scenario.vars)
        self.brokers = {site: Broker(world, site) for site in scenario.sites}
        self.running: dict[str, Agent] = {}
        self.movers: dict[str, Mover] = {}
        self.steps: Subject[tuple[Member, Step]] = Subject()
        self.moves: Subject[tuple[Member, Moved]] = Subject()
        self._runs = itertools.count(1)
        for index, site in enumerate(scenario.sites):
            # Real agents do not step in unison.
            start = -HEAD_START + 0.25 * index / len(scenario.sites)
            spells = [s for s in scenario.dead_agents + scenario.drains if s.site == site]
            for at in sorted({start, *(at for s in spells for at in (s.since, s.until))}):
                if at < math.inf:
                    world.clock.at(at, partial(self._follow_schedule, site))

    def _follow_schedule(self, site: str) -> None:
        scenario, now = self.world.scenario, self.world.clock.now
        if any(s.site == site and s.since <= now < s.until for s in scenario.dead_agents):
            self.running.pop(site, None)
            self.movers.pop(site, None)
            return
        if site not in self.running:
            agent = Agent(self, Member(site, "main", f"run{next(self._runs)}"))
            self.running[site], self.movers[site] = agent, agent.mover
        self.running[site].direct(
            [
                Duty(id=f"drain{index}", service=service, to=drain.to, rate=drain.rate)
                for index, drain in enumerate(scenario.drains)
                if drain.site == site and drain.since <= now < drain.until
                for service in scenario.sites[site]
                if service in drain.services or not drain.services
            ]
        )


class Agent:
    """One run. It knows only its samples, its own moves and the reports that reach it."""

    def __init__(self, fleet: Agents, me: Member) -> None:
        scenario = fleet.world.scenario
        self._fleet, self._me, self._clock = fleet, me, fleet.world.clock
        self._broker = fleet.brokers[me.site]
        self._peers = [site for site in scenario.sites if site != me.site]
        self._services = {name: scenario.services[name].named(name) for name in self._broker.queues}
        costs = {site: scenario.costs.get(site, 1.0) for site in self._peers}
        self._controller = Controller(me, self._services, fleet.rules, costs, "plain")
        self._controller.host(True, BrokerHealth(), None)
        for site in self._peers:
            quality = LinkQuality(rtt=scenario.rtt_between(me.site, site), jitter=0.0, loss=0.0)
            self._controller.linked(site, quality)
        self.mover = Mover(fleet.world, self._broker, me, fleet.movers, self._moved)
        self._alarm_at = math.inf

    def direct(self, duties: list[Duty]) -> None:
        self._controller.direct(False, duties, self._clock.now)
        self._set_alarm()

    def _moved(self, moved: Moved) -> None:
        self._fleet.moves.on_next((self._me, moved))
        self._controller.moved(moved, self._clock.now)
        self._set_alarm()

    def _set_alarm(self) -> None:
        at = max(self._controller.wake_at, self._clock.now + _SOONEST)
        if at < self._alarm_at:
            self._alarm_at = at
            self._clock.at(at, self._step)

    def _step(self) -> None:
        if self._clock.now < self._alarm_at or self._fleet.running.get(self._me.site) is not self:
            return
        world, now, site = self._fleet.world, self._clock.now, self._me.site
        for service in self._controller.due(now):
            self._controller.sampled(service, self._broker.look(service), now)
        step = self._controller.step(now)
        self._fleet.steps.on_next((self._me, step))
        if step.report:
            for peer in self._peers:
                world.send(site, peer, partial(self._reach, peer, step.report))
        for order in step.orders:
            self.mover.submit(order)
        world.decisions.extend(
            Decided(now, site, d.service, d.state, d.why) for d in step.decisions
        )
        self._alarm_at = math.inf
        self._set_alarm()

    def _reach(self, site: str, report: Report) -> None:
        if peer := self._fleet.running.get(site):
            peer._controller.heard(report, self._clock.now)
            peer._set_alarm()
