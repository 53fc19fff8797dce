"""The routes that only look. Times are epoch seconds."""

import asyncio
import time
from datetime import date
from typing import Annotated

from fastapi import Query
from msgspec.structs import astuple

from console.api.answers import Routes, ThisAgent
from console.api.changes import find
from console.overview import Overview, overview
from console.why import Explanation, explain
from dispatcher.refusals import Refusal
from model import Alert
from shedder.jobs import Job
from shedder.records.history import Decided, Point
from shedder.records.ledger import Entry, Reconciliation
from shedder.views import Change, Invalid, Listing, Nearby, Unavailable

routes = Routes()

Epoch = Annotated[float | None, Query(ge=0, le=10**10, description="Epoch seconds")]
Day = Annotated[date | None, Query(description="A UTC day, included")]
Limit = Annotated[int, Query(ge=0, le=10_000)]
ServiceName = Annotated[str, Query(max_length=255)]
AnyService = Annotated[str | None, Query(max_length=255)]


class Figures(Point, frozen=True, array_like=False):
    """One service at one site, over the `span` seconds that end at `at`."""


def _window(since: float | None, until: float | None, seconds: float) -> tuple[float, float]:
    until = time.time() if until is None else until
    since = max(0, until - seconds) if since is None else since
    if since > until:
        raise Invalid("'since' is later than 'until'")
    return since, until


def _days(since: date | None, until: date | None) -> list[str | None]:
    if since and until and since > until:
        raise Invalid("'since' is later than 'until'")
    return [day.isoformat() if day else None for day in (since, until)]


@routes.add("GET", "/fleet")
async def fleet(
    agent: ThisAgent,
    site: str | None = None,
    service: AnyService = None,
    limit: Annotated[int | None, Query(ge=0, description="Services to list for each site")] = None,
) -> Overview:
    """Every site and service, the worst first."""
    return overview(agent.fleet(), agent.current_decisions(), site, service, limit)


@routes.add("GET", "/alerts")
async def alerts(agent: ThisAgent) -> list[Alert]:
    """The rules that are firing, with the values that made them fire."""
    if agent.standby:  # an empty list would read as all clear
        raise Unavailable("this agent is a standby: ask the active one")
    return agent.alerts()


@routes.add("GET", "/decisions")
async def decisions(
    agent: ThisAgent,
    service: AnyService = None,
    since: Epoch = None,
    until: Epoch = None,
    limit: Limit = 100,
) -> list[Decided]:
    """This site's decision log, newest first. By default, the last hour's."""
    past = await agent.past()
    log = await asyncio.to_thread(past.decisions, *_window(since, until, 3600), service, limit)
    return log[::-1]


@routes.add("GET", "/why")
async def why(agent: ThisAgent, service: ServiceName, at: Epoch = None) -> Explanation:
    """Why a service's work is moving or is not, now or at an earlier time."""
    return await explain(agent, service, at)


@routes.add("GET", "/history")
async def history(
    agent: ThisAgent, service: ServiceName, since: Epoch = None, until: Epoch = None
) -> list[Figures]:
    """One service's figures at every site. By default the last 15 minutes; at most a day."""
    since, until = _window(since, until, 900)
    if until - since > 86400:
        raise Invalid("ask for at most a day at a time")
    points = await asyncio.to_thread((await agent.past()).points, service, since, until)
    return [Figures(*astuple(point)) for point in points]


@routes.add("GET", "/nearest")
async def nearest(agent: ThisAgent, service: ServiceName) -> list[Nearby]:
    """Sites that a producer could send to, the best first. Draining sites are left out."""
    return agent.nearest(service)


@routes.add("GET", "/parked")
async def parked(agent: ThisAgent, service: AnyService = None, limit: Limit = 100) -> list[Listing]:
    """Parked and dead-lettered requests with their reasons, without their bodies."""
    return await agent.parked(service, limit)


@routes.add("GET", "/drains")
async def drains(agent: ThisAgent) -> list[Job]:
    """This site's drains."""
    return agent.jobs.drains()


@routes.add("GET", "/drains/{id}")
async def drain(agent: ThisAgent, id: str) -> Job:
    """One drain's progress."""
    return find(agent.jobs.drains(), id)


@routes.add("GET", "/replays")
async def replays(agent: ThisAgent) -> list[Job]:
    """This site's replays."""
    return agent.jobs.replays()


@routes.add("GET", "/replays/{id}")
async def replay(agent: ThisAgent, id: str) -> Job:
    """One replay's progress."""
    return find(agent.jobs.replays(), id)


@routes.add("GET", "/ledger")
async def ledger(agent: ThisAgent, since: Day = None, until: Day = None) -> list[Entry]:
    """What moved, by day, pair of sites and service."""
    return await agent.ledger(*_days(since, until))


@routes.add("GET", "/ledger/reconcile")
async def reconcile(agent: ThisAgent, since: Day = None, until: Day = None) -> Reconciliation:
    """Compare what each site sent with what the other admitted."""
    return await agent.reconcile(*_days(since, until))


@routes.add("GET", "/changes")
async def changes(agent: ThisAgent, since: Epoch = None) -> list[Change]:
    """What operators changed, when and why."""
    return await agent.audit(since or 0)


@routes.add("GET", "/refusals")
async def refusals(agent: ThisAgent) -> list[Refusal]:
    """The latest reports, parcels and receipts that were turned down, with sender and reason."""
    return list(reversed(agent.refusals.recent))
