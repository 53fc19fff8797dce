"""One site's agent: holds the state, and runs the loop whenever it is the active one."""

import asyncio
import logging
import secrets
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from cep_rules import Rules
from config import Service, Settings
from dispatcher import Refusals
from model import Alert, Decision, Member, Pushed
from shedder import shelves
from shedder.jobs import DrainPlan, Jobs
from shedder.lease import Lease, Terms
from shedder.outlook import Outlook
from shedder.overview import check_service
from shedder.records.audit import Audit
from shedder.records.history import Past
from shedder.records.ledger import Entry, Reconciliation
from shedder.records.writer import Records
from shedder.reloading import Reloader
from shedder.run import Run, Streams
from shedder.state import StateError, open_store
from shedder.state.store import Unreachable
from shedder.views import Change, Fleet, Listing, Nearby, Pause, Reloaded, Unavailable

log = logging.getLogger(__name__)


class Agent:
    """Use it from one event loop. `path` is the file that `settings` came from, for reloads."""

    def __init__(
        self, settings: Settings, path: Path | None = None, terms: Terms | None = None
    ) -> None:
        owner = secrets.token_hex(8)
        self._store = open_store(settings.state, settings.site, settings.agent)
        self._records = Records(self._store, owner)
        self._lease = Lease(self._store, owner, terms or Terms())
        self._audit = Audit(self._records)
        self._reloader = Reloader(settings, path, self._audit, self._configure)
        self._streams = Streams()
        self._run = self._new_run()
        self._active = False

        self.opened = asyncio.Event()  # set once it has its token, or knows that it must wait
        self.reports = self._streams.reports
        self.moves = self._streams.moves
        self.decisions = self._streams.decisions
        self.echoes = self._streams.echoes
        self.reloads = self._reloader.results

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set. If any part crashes, every part ends and the error is raised."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._reloader.watch())
                writer = tasks.create_task(self._records.run())
                try:
                    while await _unless(stop, self._acquire()):
                        await self._serve(stop)
                finally:
                    self._reloader.close()
                    writer.cancel()
        except* StateError as errors:
            raise _first(errors) from None
        finally:
            await self._records.close()
            await self._lease.release()
            self._store.close()

    @property
    def settings(self) -> Settings:
        return self._reloader.settings

    @property
    def me(self) -> Member:
        return self._run.me

    @property
    def services(self) -> dict[str, Service]:
        return self._run.services

    @property
    def token(self) -> str | None:
        configured = self.settings.http.token
        return configured.get_secret_value() if configured else self._lease.token

    @property
    def standby(self) -> bool:
        return self._store.shared and not self._active

    @property
    def ready(self) -> bool:
        return self._active and self._run.home.broker is not None

    @property
    def stalled(self) -> bool:
        return self._active and self._run.loop.stalled

    @property
    def refusals(self) -> Refusals:
        return self._run.contacts.post.refusals

    @property
    def jobs(self) -> Jobs:
        return self._running.jobs

    def fleet(self) -> Fleet:
        problems = [self._lease.problem or self._records.problem, self._reloader.problem]
        return Fleet(
            site=self.me.site,
            agent=self.me.agent,
            standby=self.standby,
            pause=self._run.pausing.in_force,
            problems=[*filter(None, problems), *(self._run.problems() if self._active else ())],
            agents=self._run.overview.agents(),
            peers=self._run.contacts.views(self.settings.peers) if self._active else [],
        )

    def alerts(self) -> list[Alert]:
        return self._run.overview.alerts()

    def current_decisions(self) -> list[Decision]:
        return list(self._run.controller.decisions.values()) if self._active else []

    def nearest(self, service: str) -> list[Nearby]:
        return self._running.overview.nearest(service, self.services)

    def dry_run(self, plan: DrainPlan) -> list[Outlook]:
        services = {name: self.services[name] for name in self.jobs.check(plan)}
        return self._running.overview.of_drain(plan, services)

    def push(self, pushed: Pushed) -> None:
        self._running.push(pushed)

    async def reload(self, reason: str = "") -> Reloaded:
        return await self._reloader.reload(reason)

    async def pause(self, reason: str = "", fleet: bool = False) -> Pause:
        return await self._order(True, reason, fleet)

    async def resume(self, reason: str = "", fleet: bool = False) -> Pause:
        return await self._order(False, reason, fleet)

    async def parked(self, service: str | None = None, limit: int = 100) -> list[Listing]:
        services = self.services
        if service is not None:
            check_service(service, services)
            services = {service: services[service]}
        return await shelves.listings(self._running.home, services, limit)

    async def audit(self, since: float = 0.0) -> list[Change]:
        return await self._audit.since(since)

    async def ledger(self, since: str | None = None, until: str | None = None) -> list[Entry]:
        return await self._run.ledger.entries(since, until)

    async def reconcile(self, since: str | None = None, until: str | None = None) -> Reconciliation:
        run = self._running
        members, reports = run.contacts.members(), [view.report for view in run.overview.agents()]
        return await run.reconciler.reconcile(members, reports, run.services, since, until)

    async def past(self) -> Past:
        """The history up to this moment."""
        if self._active:
            self._run.recorder.flush(time.time())
            await self._records.saved()
        try:
            return await asyncio.to_thread(Past, self._store)
        except StateError as error:
            raise Unavailable(str(error)) from error

    @property
    def _running(self) -> Run:
        if not self._active:
            state = "a standby: ask the active one" if self.standby else "not running"
            raise Unavailable(f"this agent is {state}")
        return self._run

    def _new_run(self) -> Run:
        return Run(
            self.settings,
            self._reloader.rules,
            self._records,
            self._streams,
            self._lease.rival_spoke,
        )

    def _configure(self, settings: Settings, rules: Rules) -> None:
        self._run.configure(settings, rules)

    async def _order(self, paused: bool, reason: str, fleet: bool) -> Pause:
        order = self._running.pausing.order(paused, reason, fleet)
        await self._records.saved()
        return order

    async def _acquire(self) -> None:
        """Wait until this agent is the active one, and has read what its forerunner left."""
        while True:
            if await self._lease.acquire():
                try:
                    await self._run.load()
                    return
                except Unavailable as error:
                    if not isinstance(error.__cause__, Unreachable):
                        raise StateError(str(error)) from None
                    log.warning("%s", error)
            self.opened.set()
            await self._lease.pause()

    async def _serve(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set or the lease is lost."""
        log.info("%s is active, as run %s", self.me.site, self.me.run)
        self._active = True
        self.opened.set()
        try:
            async with asyncio.TaskGroup() as tasks:
                parts = [tasks.create_task(part) for part in self._run.parts()]
                keeper = tasks.create_task(self._lease.keep(self._run.save))
                await _unless(stop, asyncio.wait([keeper]))
                if not keeper.done():
                    await self._run.finish()
                for task in (keeper, *parts):
                    task.cancel()
        finally:
            self._active = False
            self._run.recorder.stop(time.time())
        if not stop.is_set():
            log.warning("another agent has taken over; this one is now the standby")
            self._records.disown()
            self._run = self._new_run()


async def _unless(stop: asyncio.Event, work: Coroutine[Any, Any, object]) -> bool:
    """Do `work` unless `stop` is set first, and say whether `stop` is still clear."""
    async with asyncio.TaskGroup() as tasks:
        both = [tasks.create_task(stop.wait()), tasks.create_task(work)]
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        for task in both:
            task.cancel()
    return not stop.is_set()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
