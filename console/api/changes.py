"""The routes that change something. Each needs the token, and the agent records it."""

from typing import Annotated

from fastapi import Header, Query
from msgspec import Struct

from console.api.answers import Routes, ThisAgent
from console.api.bodies import DrainBody, EventBody, PauseBody, Reasoned, ReplayBody
from model import Pushed
from shedder.jobs import Job
from shedder.outlook import Outlook
from shedder.views import Invalid, NotFound, Pause, Reloaded

routes = Routes()

Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=255,
        description="A retry with the same key gets the same answer",
    ),
]
Why = Annotated[str, Query(max_length=1000)]


class DryRun(Struct):
    fits: bool
    services: list[Outlook]


def find(jobs: list[Job], id: str) -> Job:
    for job in jobs:
        if job.id == id:
            return job
    raise NotFound(f"there is no such drain or replay: {id!r}")


@routes.add("POST", "/drains", {201: Job, 200: DryRun})
async def start_drain(agent: ThisAgent, body: DrainBody, key: Key = None) -> Job | DryRun:
    """Send this site's work elsewhere. An empty object drains every service now."""
    if body.dry_run:
        outlooks = agent.dry_run(body.plan())
        return DryRun(all(each.fits for each in outlooks), outlooks)
    return await agent.jobs.start(body.plan(), key)


@routes.add("DELETE", "/drains/{id}")
async def cancel_drain(agent: ThisAgent, id: str, reason: Why = "") -> Job:
    """End a drain. What has moved stays where it is."""
    return await agent.jobs.cancel(find(agent.jobs.drains(), id).id, reason)


@routes.add("POST", "/replays", {201: Job})
async def start_replay(agent: ThisAgent, body: ReplayBody, key: Key = None) -> Job:
    """Give parked or dead-lettered requests another chance, here or elsewhere."""
    return await agent.jobs.start(body.plan(), key)


@routes.add("DELETE", "/replays/{id}")
async def cancel_replay(agent: ThisAgent, id: str, reason: Why = "") -> Job:
    """Stop a replay. What it has not reached stays where it is."""
    return await agent.jobs.cancel(find(agent.jobs.replays(), id).id, reason)


@routes.add("POST", "/pause")
async def pause(agent: ThisAgent, body: PauseBody | None = None) -> Pause:
    """Stop all movement, at this site or across the fleet."""
    body = body or PauseBody()
    return await agent.pause(body.reason, fleet=body.fleet)


@routes.add("POST", "/resume")
async def resume(agent: ThisAgent, body: PauseBody | None = None) -> Pause:
    """Let movement go on."""
    body = body or PauseBody()
    return await agent.resume(body.reason, fleet=body.fleet)


@routes.add("POST", "/reload")
async def reload(agent: ThisAgent, body: Reasoned | None = None) -> Reloaded:
    """Read the settings and the rules again. If either is wrong, nothing changes."""
    reloaded = await agent.reload((body and body.reason) or "asked through the API")
    if reloaded.error:
        raise Invalid(reloaded.error)
    return reloaded


@routes.add("POST", "/events", {202: Pushed})
async def push_event(agent: ThisAgent, body: EventBody) -> Pushed:
    """Give the rules a value from outside."""
    event = Pushed(body.name, body.value, body.service, body.ttl)
    agent.push(event)
    return event
