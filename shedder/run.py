"""One run of an agent: wires the broker, the other sites and the records to the controller."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any

from msgspec.structs import replace
from reactivex import Subject

from brokers.connect import WIRES
from brokers.link import Link
from cep_rules import Rules
from config import Settings
from dispatcher import Dispatcher
from model import BrokerHealth, Decision, Echoed, Member, Moved, Pushed, Report
from monitor.echo import Echoes
from monitor.sampler import Sampler
from monitor.waits import ExactWaits
from shedder import shelves
from shedder.deciding.controller import Controller, Step
from shedder.deciding.duty import Duty
from shedder.fleet.contacts import Contacts
from shedder.fleet.discovery import Discovery
from shedder.fleet.pausing import Pausing
from shedder.fleet.reconciling import Reconciler
from shedder.jobs import Jobs, ReplayPlan
from shedder.loop import Loop
from shedder.overview import Overview, check_service
from shedder.records.audit import Audit
from shedder.records.ledger import Ledger
from shedder.records.recorder import Recorder
from shedder.records.writer import Records
from shedder.views import Invalid

log = logging.getLogger(__name__)

TEND_EVERY = 0.5


@dataclass(frozen=True)
class Streams:
    """They outlive a run. Subscribers are called on the event loop, and must not raise."""

    reports: Subject[Report] = field(default_factory=Subject)
    moves: Subject[Moved] = field(default_factory=Subject)
    decisions: Subject[Decision] = field(default_factory=Subject)
    echoes: Subject[Echoed] = field(default_factory=Subject)


class Run:
    def __init__(
        self,
        settings: Settings,
        rules: Rules,
        records: Records,
        streams: Streams,
        rival_spoke: Callable[[float], None],
    ) -> None:
        self.me = me = Member(settings.site, settings.agent, secrets.token_hex(8))
        self.services = settings.resolve()
        self._settings, self._rules, self._streams = settings, rules, streams
        self._duties: list[Duty] = []
        self._stopping = False

        wire = WIRES[settings.broker.url[0].scheme]
        self.controller = Controller(me, self.services, rules, {}, wire, version("global-shedder"))
        self.controller.host(False, BrokerHealth(), None)
        self.loop = Loop(self.controller, self._sample, self._stepped)
        self.overview = Overview(self.controller)

        self.home = Link(settings.broker)
        self._sampler = Sampler(self.home)
        self._echoes = Echoes(self.home, self._echoed)
        self._waits = ExactWaits(self.home, self.controller.missed, self._apply)
        self.contacts = Contacts(me, self.home, settings, self, rival_spoke)
        self.dispatcher = Dispatcher(
            me,
            self.home,
            self.contacts.post,
            self.services,
            on_moved=self._moved,
            on_echo=self._echoes.removed,
            booked=records.saved,
            store=settings.store,
        )
        self.home.on_connect += [self.contacts.post.attach, self.dispatcher.attach]

        audit, notes = Audit(records), self.contacts.notes
        self.jobs = Jobs(me.site, self, records, audit, self._direct)
        self.pausing = Pausing(me, records, audit, notes, self._pause_changed)
        self.ledger = Ledger(records, me.site, me.run)
        self.reconciler = Reconciler(me.site, self.ledger, notes)
        self.recorder = Recorder(records, me.site)
        self._discovery = Discovery(settings, records, notes, self._apply)

    async def load(self) -> None:
        """Take up what earlier runs left in the state."""
        await self.pausing.load()
        await self.jobs.load()
        await self._discovery.load()
        await self.recorder.recover()
        self._apply()

    def save(self) -> None:
        self.pausing.save()
        self.jobs.save()
        self.ledger.save()

    def parts(self) -> list[Coroutine[Any, Any, None]]:
        """Each runs until it is cancelled."""
        return [
            self.home.run(),
            self.contacts.post.run(),
            self.dispatcher.run(),
            self.loop.run(),
            self._echoes.run(),
            self._waits.run(),
            self._sampler.watch_health(self._hosted),
            self._sampler.watch_queues(lambda: self._settings.has_patterns, self._apply),
            self.reconciler.run(),
            self.recorder.run(self._settings.history),
            self._watch_home(),
            self._tend(),
        ]

    async def finish(self) -> None:
        """Withdraw our grants, order nothing more, and let what is in flight arrive."""
        self._stopping = True
        self._direct()
        await self.dispatcher.stop()

    def configure(self, settings: Settings, rules: Rules) -> None:
        self.contacts.post.rekey(settings.fleet_key, settings.identity)  # may fail, so goes first
        self._settings, self._rules = settings, rules
        self._discovery.configure(settings)
        self._sampler.relist()
        self._apply()

    def push(self, pushed: Pushed) -> None:
        if pushed.service is not None:
            check_service(pushed.service, self.services)
        try:
            self.controller.pushed(pushed, time.monotonic())
        except ValueError as error:
            raise Invalid(str(error)) from None

    def problems(self) -> list[str]:
        problems = [f"no connection to the broker: {self.home.problem}"] * (not self.home.broker)
        held = self.dispatcher.problems().items()
        problems += [f"{service}: {why}" if service else why for service, why in held]
        problems += self.controller.problems
        return problems + self._sampler.problems + self._waits.problems + self.contacts.problems()

    # What jobs and contacts ask of us.

    def known_sites(self) -> Collection[str]:
        return self.contacts.post.peers

    async def holding(self, plan: ReplayPlan, services: Collection[str]) -> list[str]:
        chosen = {name: self.services[name] for name in services}
        return list(await shelves.occupied(self.home, chosen, plan.source))

    def heard(self, report: Report) -> None:
        self.dispatcher.heard(report)
        self.controller.heard(report, time.monotonic())
        self.loop.nudge()
        self._reported(report)

    def reached(self, site: str) -> None:
        self.controller.linked(site, self.contacts.quality(site))
        self._discovery.greet(site)
        self.pausing.spread(self.contacts.members)

    # Events on their way to the controller.

    async def _sample(self, due: set[str]) -> None:
        services = {name: self.services[name] for name in due if name in self.services}
        for name in services.keys() & {duty.service for duty in self._duties}:
            self._sampler.touched(services[name])
        looks = await self._sampler.look(services)
        now = time.monotonic()
        for name, look in looks.items():
            if self.services.get(name) == services[name]:  # unless a reload changed it meanwhile
                self.controller.sampled(name, look, now)
                self._echoes.sampled(name, look.queue, now)

    def _hosted(self, health: BrokerHealth, cpu: float) -> None:
        self.controller.host(self.home.broker is not None, health, cpu)

    def _echoed(self, echoed: Echoed) -> None:
        self.controller.echoed(echoed)
        self._streams.echoes.on_next(echoed)

    def _moved(self, moved: Moved) -> None:
        self.controller.moved(moved, time.monotonic())
        self.loop.nudge()
        self.ledger.book(moved, time.time(), self.overview.slack(moved))
        if moved.outcome != "admitted" and not moved.peer and moved.service in self.services:
            self._sampler.touched(self.services[moved.service])
        self._streams.moves.on_next(moved)

    async def _watch_home(self) -> None:
        while True:
            broker = await self.home.up()
            self.controller.host(True, BrokerHealth(), None)
            self._sampler.relist()
            self._apply()
            for site in self.known_sites():  # their answers could not reach us until now
                self.contacts.greet(site)
            await broker.lost()
            self.controller.host(False, BrokerHealth(), None)
            while self.home.broker is broker:  # noqa: ASYNC110 - the link is about to notice too
                await asyncio.sleep(0.01)

    async def _tend(self) -> None:
        while True:
            await asyncio.sleep(TEND_EVERY)
            for site in self.known_sites():
                self.controller.linked(site, self.contacts.quality(site))
            self._discovery.tend(self.contacts.reporting(), time.monotonic())
            self.pausing.spread(self.contacts.members)

    def _apply(self) -> None:
        """Put in force the settings, with the queues and the sites that have been found."""
        self.services = self._settings.resolve(self._sampler.queues or ())
        self._sampler.forget()
        peers = self._discovery.peers
        for site in set(self.known_sites()) - peers.keys():
            self.controller.forget(site)
        self.contacts.connect(peers)
        self.dispatcher.configure(self.services)
        self._waits.configure(self.services)
        costs = {site: peer.cost for site, peer in peers.items()}
        services = self._waits.as_granted(self.services)
        self.controller.configure(services, self._rules, costs, time.monotonic())
        self._direct()

    def _pause_changed(self) -> None:
        self._direct()
        self.pausing.spread(self.contacts.members)

    def _direct(self) -> None:
        """Put in force the operator's orders."""
        self._duties = duties = self.jobs.duties(time.time())
        self.dispatcher.paused = paused = self.pausing.in_force is not None
        self.controller.direct(paused or self._stopping, duties, time.monotonic())
        draining = {duty.service for duty in duties if duty.reason == "drain"}
        self._echoes.configure({n: s for n, s in self.services.items() if n not in draining})
        self.loop.nudge()

    # What comes out of the controller.

    def _stepped(self, step: Step) -> None:
        if step.report:
            # To the controller a stop is a pause, but operators must not read it as one.
            self.overview.own = report = replace(step.report, paused=self.dispatcher.paused)
            self.contacts.send(report)
            self._reported(report)
        for order in step.orders:
            self.dispatcher.submit(order)
        self.recorder.alerting(self.controller.alerts, time.time())
        self.recorder.decided(step.decisions, time.time())
        for decision in step.decisions:
            quiet = decision.state in ("calm", "unknown")
            log.log(
                logging.DEBUG if quiet else logging.INFO, "%s: %s", decision.service, decision.why
            )
            self._streams.decisions.on_next(decision)
        # Until patterns are matched, a job could finish with services that it has never seen.
        matched = self._sampler.queues is not None or not self._settings.has_patterns
        if matched and self.jobs.under_way:
            figures, outbox = self.controller.figures, self.dispatcher.outbox()
            progress = partial(
                self.overview.progress, services=self.services, figures=figures, outbox=outbox
            )
            self.jobs.advance(progress, figures, self.dispatcher.paused, time.time())
        if self.jobs.duties(time.time()) != self._duties:
            self._direct()

    def _reported(self, report: Report) -> None:
        if report.whole:
            self.recorder.reported(report, time.time())
        self._streams.reports.on_next(report)
