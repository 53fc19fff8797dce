"""Keeps this site's drains and replays, across restarts."""

import secrets
import time
from collections.abc import Callable, Collection, Mapping
from math import inf
from typing import Protocol

from msgspec.structs import replace

from config import Service, did_you_mean, show_duration
from model import ServiceReport
from shedder.deciding.duty import Duty, Progress
from shedder.job import DrainPlan, Job, ReplayPlan, advanced, clash, duties, in_words, timed, window
from shedder.overview import check_service
from shedder.records.audit import Audit
from shedder.records.writer import Records
from shedder.views import Conflict, Invalid, NotFound

__all__ = ["DrainPlan", "Job", "Jobs", "ReplayPlan"]

JOBS = "jobs"
KEEP_ENDED = 200
MAX_LIVE = 1000
# A `start_at` further back is a slip in the date, and would start a drain meant for later.
LATEST_START = 900.0


class Site(Protocol):
    """What jobs need to know of the agent that runs them."""

    @property
    def services(self) -> Mapping[str, Service]: ...

    def known_sites(self) -> Collection[str]: ...

    async def holding(self, plan: ReplayPlan, services: Collection[str]) -> list[str]:
        """Those of `services` that may have something to replay."""


def _kind(plan: DrainPlan | ReplayPlan) -> str:
    return "drain" if isinstance(plan, DrainPlan) else "replay"


class Jobs:
    def __init__(
        self, name: str, site: Site, records: Records, audit: Audit, changed: Callable[[], None]
    ) -> None:
        self._name = name
        self._site = site
        self._records = records
        self._audit = audit
        self._changed = changed
        self._jobs: dict[str, Job] = {}
        self._duties: dict[str, list[Duty]] = {}  # by job, as last given to the planner
        self._counted: dict[str, int] = {}  # by duty: how much of its progress is in `moved`

    async def load(self) -> None:
        for job in sorted(await self._records.read(JOBS, Job), key=lambda job: job.created_at):
            # What was drained when the last run stopped may have filled since.
            drained = job.state == "drained"
            self._jobs[job.id] = replace(job, state="draining", remaining=None) if drained else job

    def save(self) -> None:
        for job in self._jobs.values():
            self._records.put(JOBS, job.id, job)

    @property
    def under_way(self) -> bool:
        return bool(self._duties)

    def drains(self) -> list[Job]:
        return [job for job in self._jobs.values() if isinstance(job.plan, DrainPlan)]

    def replays(self) -> list[Job]:
        return [job for job in self._jobs.values() if isinstance(job.plan, ReplayPlan)]

    def get(self, id: str) -> Job:
        if id not in self._jobs:
            raise NotFound(f"there is no drain or replay {id!r}")
        return self._jobs[id]

    def check(self, plan: DrainPlan | ReplayPlan) -> list[str]:
        """The services that the plan is for, if it makes sense here."""
        site, drain = self._site, isinstance(plan, DrainPlan)
        for name in plan.services:
            check_service(name, site.services)
        for name in plan.to:
            if name == self._name and drain:
                raise Invalid("a site cannot drain to itself")
            if name == self._name and len(plan.to) > 1:
                raise Invalid("replay either at this site or at others")
            if name != self._name and name not in site.known_sites():
                raise Invalid(f"there is no peer {name!r}{did_you_mean(name, site.known_sites())}")
        names = list(dict.fromkeys(plan.services or site.services))
        if isinstance(plan, DrainPlan):
            start, end = window(plan, now := time.time())
            if end <= now:
                raise Invalid("this drain would have ended already")
            if now - start > LATEST_START:
                ago = show_duration(now - start)
                raise Invalid(f"`start_at` was {ago} ago: correct it, or leave it out to start now")
        elif (plan.pick.older_than or 0) > (plan.pick.newer_than or inf):
            raise Invalid("no request can be both that old and that new")
        elif plan.source == "dead_letters":
            names = [name for name in names if site.services[name].dead_letters]
            if lacking := set(plan.services) - set(names):
                raise Invalid(f"`dead_letters` is not set for {', '.join(sorted(lacking))}")
        return names

    async def start(self, plan: DrainPlan | ReplayPlan, key: str | None = None) -> Job:
        """A retry, known by its `key` or by having the plan of a live job, gives that job."""
        if job := self._retried(plan, key):
            return job
        services, to_do = self.check(plan), []
        if isinstance(plan, ReplayPlan):
            to_do = await self._site.holding(plan, services)
            if job := self._retried(plan, key):
                return job
        now = time.time()
        live = [job for job in self._jobs.values() if job.live]
        if other := next((job for job in live if clash(job, plan, now)), None):
            raise Conflict(f"{_kind(plan)} {other.id} already covers some of this; cancel it first")
        if len(live) >= MAX_LIVE:
            raise Conflict(f"there are already {MAX_LIVE} drains and replays; cancel some first")

        job = Job(
            id=secrets.token_hex(4),
            plan=plan,
            state="scheduled" if isinstance(plan, DrainPlan) else "replaying",
            created_at=now,
            key=key,
            to_do=tuple(to_do),
        )
        self._audit.note(_kind(plan), f"{job.id} {in_words(plan)}", plan.reason)
        return await self._commit(timed(job, now))

    async def cancel(self, id: str, reason: str = "") -> Job:
        job = self.get(id)
        if not job.live:
            return job
        self._audit.note(f"cancel {_kind(job.plan)}", job.id, reason)
        return await self._commit(replace(job, state="cancelled", why=None, ended_at=time.time()))

    def duties(self, now: float) -> list[Duty]:
        """What the planner must do now."""
        wanted = {}
        for job in [job for job in self._jobs.values() if job.live]:
            # A duty stays as it was first given, since its limit counts from then.
            given = {duty.id: duty for duty in self._duties.get(job.id, ())}
            fresh = duties(self._update(timed(job, now)), self._site.services, self._name)
            wanted[job.id] = [given.get(duty.id, duty) for duty in fresh]
        self._duties = wanted
        listed = [duty for each in wanted.values() for duty in each]
        self._counted = {duty.id: self._counted.get(duty.id, 0) for duty in listed}
        return listed

    def advance(
        self,
        progress_of: Callable[[Duty], Progress],
        figures: Mapping[str, ServiceReport],
        paused: bool,
        now: float,
    ) -> None:
        for id, given in self._duties.items():
            if job := self._jobs.get(id):
                progress = {duty.service: progress_of(duty) for duty in given}
                moved = job.moved
                for duty in given:
                    moved += progress[duty.service].moved - self._counted[duty.id]
                    self._counted[duty.id] = progress[duty.service].moved
                held = sum(figures[name].in_flight or 0 for name in progress)
                self._update(advanced(replace(job, moved=moved), progress, paused, now, held))

    def _retried(self, plan: DrainPlan | ReplayPlan, key: str | None) -> Job | None:
        jobs = self._jobs.values()
        if keyed := next((job for job in jobs if key and job.key == key), None):
            if keyed.plan != plan:
                raise Conflict(f"that idempotency key was used for another request, {keyed.id}")
            return keyed
        return next((job for job in jobs if job.live and job.plan == plan), None)

    async def _commit(self, job: Job) -> Job:
        self._update(job)
        ended = [each for each in self._jobs.values() if not each.live]
        for old in sorted(ended, key=lambda each: each.ended_at or 0)[:-KEEP_ENDED]:
            del self._jobs[old.id]
            self._records.put(JOBS, old.id, None)
        self._changed()
        await self._records.saved()
        return job

    def _update(self, job: Job) -> Job:
        before = self._jobs.get(job.id)
        if job != before:
            self._jobs[job.id] = job
            self._records.put(JOBS, job.id, job)
        if before and before.state != job.state:
            if before.state == "scheduled" and job.live:
                self._audit.note("drain began", job.id, job.plan.reason)
            elif job.state == "ended":
                detail = f"{job.id} moved {job.moved}"
                self._audit.note(f"{_kind(job.plan)} ended", detail, job.plan.reason)
        return job
