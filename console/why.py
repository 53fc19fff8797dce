"""Gathers what explains one service at one time."""

import asyncio
import time

from msgspec import Struct

from config import show_duration
from model import Alert, ServiceReport
from shedder.agent import Agent
from shedder.records.history import Decided, Fired, Past, Point

_LOOK_BACK = 3600.0
_LATEST = 5
_MOST_PEERS = 8


class Explanation(Struct, kw_only=True):
    service: str
    at: float
    state: str | None
    sentences: list[str]
    earlier: list[Decided]  # newest first


async def explain(agent: Agent, past: Past, service: str, at: float | None) -> Explanation:
    when = time.time() if at is None else at
    log = await asyncio.to_thread(past.decisions, max(0, when - _LOOK_BACK), when, service)
    if at is None:
        state, sentences = _now(agent, service)
    else:
        state, sentences = await asyncio.to_thread(_then, past, agent.settings.site, service, at)
    return Explanation(
        service=service, at=when, state=state, sentences=sentences, earlier=log[::-1][:_LATEST]
    )


def _now(agent: Agent, service: str) -> tuple[str | None, list[str]]:
    fleet = agent.fleet()
    decision = next((d for d in agent.current_decisions() if d.service == service), None)
    sentences = [decision.why if decision else "No decision has been made yet.", *fleet.problems]
    peers = []
    for view in fleet.agents:
        site = view.report.member.site
        for each in (s for s in view.report.services if s.name == service):
            if site == fleet.site:
                sentences.append(_figures(site, each))
                if each.problem and not any(each.problem in said for said in sentences):
                    sentences.append(each.problem)
            elif view.stale:
                peers.append((0, f"{site} has been silent for {show_duration(view.age)}."))
            elif each.refusal:
                peers.append((0, f"{site} takes nothing: {each.refusal}."))
            elif each.room is not None:
                peers.append((-each.room, f"{site} has room for {each.room:,} more."))
    sentences += _firing(agent.alerts(), fleet.site, service)
    sentences += [sentence for _, sentence in sorted(peers)[:_MOST_PEERS]]
    return decision.state if decision else None, sentences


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
        return "unknown" if value is None else f"{value:,.0f}{unit}"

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
