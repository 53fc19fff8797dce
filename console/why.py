"""Gathers what explains one service at one time."""

import asyncio
import time
from collections.abc import Collection, Iterator

from msgspec import Struct

from config import show_duration
from console.output import number
from model import Alert, ServiceReport
from shedder.agent import Agent
from shedder.overview import check_service
from shedder.records.history import Decided, Fired, Past, Point
from shedder.state import StateError
from shedder.views import Fleet, Unavailable

_LOOK_BACK = 3600.0
_LATEST = 5
_MOST_PEERS = 8


class Explanation(Struct, kw_only=True):
    service: str
    at: float
    state: str | None
    sentences: list[str]
    earlier: list[Decided]  # newest first


async def explain(agent: Agent, service: str, at: float | None) -> Explanation:
    when = time.time() if at is None else at
    try:
        past = await agent.past()
        if service not in agent.services:
            check_service(service, {*agent.services, *await asyncio.to_thread(past.services)})
        since = max(0, when - _LOOK_BACK)
        log = await asyncio.to_thread(past.decisions, since, when, service, _LATEST)
    except (Unavailable, StateError):
        if at is not None or service not in agent.services:
            raise
        log = []  # the present needs no history, and the agent's problems say why there is none
    if at is None:
        state, sentences = _now(agent, service)
    else:
        state, sentences = await asyncio.to_thread(_then, past, agent.settings.site, service, at)
    return Explanation(
        service=service, at=when, state=state, sentences=sentences, earlier=log[::-1]
    )


def _now(agent: Agent, service: str) -> tuple[str | None, list[str]]:
    fleet = agent.fleet()
    if fleet.standby:
        return None, ["This agent is the standby, and decides nothing: ask the active one."]
    if service not in agent.services:
        return None, ["This agent no longer has this service."]
    decision = next((d for d in agent.current_decisions() if d.service == service), None)
    sentences = [decision.why if decision else "No decision has been made yet.", *fleet.problems]
    if pause := fleet.pause:
        sentences.append(f"Paused from {pause.by}: {pause.reason or 'no reason given'}.")
    for view in fleet.agents:
        for each in view.report.services:
            if (view.report.member, each.name) == (agent.me, service):
                sentences.append(_figures(fleet.site, each))
                if each.problem and not any(each.problem in said for said in sentences):
                    sentences.append(each.problem)
    sentences += _firing(agent.alerts(), fleet.site, service)
    peers = sorted(_peers(fleet, service, agent.services[service].sites))
    sentences += [sentence for _, sentence in peers[:_MOST_PEERS]]
    return decision.state if decision else None, sentences


def _peers(
    fleet: Fleet, service: str, allowed: Collection[str] | None
) -> Iterator[tuple[int, str]]:
    """A sentence on each, with a rank that puts the most room first."""
    heard = {
        view.report.member.site: (view, each)
        for view in sorted(fleet.agents, key=lambda view: not view.stale)
        for each in view.report.services
        if each.name == service
    }
    for peer in fleet.peers:
        site = peer.site
        if allowed is not None and site not in allowed:
            yield 1, f"{site} is not in this service's `sites`."
        elif not peer.connected:
            yield 0, f"{site} cannot be reached: {peer.problem}."
        elif site not in heard:
            yield 1, f"{peer.problem}." if peer.problem else f"{site} does not have this service."
        elif (view := heard[site][0]).stale:
            yield 0, f"{site} has been silent for {show_duration(view.age)}."
        elif (there := heard[site][1]).refusal:
            yield 0, f"{site} takes nothing: {there.refusal}."
        elif there.room is not None:
            yield -there.room, f"{site} has room for {there.room:,} more."


def _then(past: Past, site: str, service: str, at: float) -> tuple[str | None, list[str]]:
    points = past.points(service, at, at + _LOOK_BACK)
    point = next((p for p in points if p.site == site and p.at - p.span <= at), None)
    decision = past.decision_at(service, at)
    if not decision:
        return None, ["The history has no decision from that time or before it."]
    figures = _figures(site, point) if point else "No figures were recorded for that time."
    return decision.state, [decision.why, figures, *_firing(past.alerts(at, at), site, service)]


def _figures(site: str, seen: ServiceReport | Point) -> str:
    def known(value: float | None, unit: str = "") -> str:
        return "unknown" if value is None else number(value) + unit

    wait = "unknown" if seen.wait is None else show_duration(seen.wait)
    return (
        f"At {site}: wait {wait} against an SLA of {show_duration(seen.sla)}; "
        f"ready {known(seen.depth)}, consumers {known(seen.consumers)}, "
        f"arrivals {known(seen.arrival_rate, '/s')}, capacity {known(seen.capacity, '/s')}."
    )


def _firing(alerts: list[Alert] | list[Fired], site: str, service: str) -> list[str]:
    return [
        f"Rule {alert.name} is firing, with action {alert.action}."
        for alert in alerts
        if alert.labels.get("site", site) == site
        and alert.labels.get("service", service) == service
    ]
