"""The fleet as operators read it: by site and by service, with the worst first."""

import time
from collections import defaultdict
from heapq import nsmallest
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import asdict

from model import BrokerHealth, Decision, ServiceReport
from shedder.views import AgentView, Fleet, Pause, PeerView

# From the most urgent to the least.
State = Literal["late", "problem", "shedding", "asking", "draining", "helping", "unknown", "ok"]
SiteState = Literal[State, "silent", "unreachable", "blocked", "paused"]
_URGENCY = {state: rank for rank, state in enumerate(get_args(State))}


class ServiceAtSite(ServiceReport, frozen=True, kw_only=True, omit_defaults=False):
    state: State


class Site(Struct, kw_only=True):
    """One agent's latest report, or a peer from which there has been none."""

    site: str
    state: SiteState
    problem: str | None = None
    agent: str | None = None
    version: str | None = None
    age: float | None = None
    cpu: float | None = None
    broker: BrokerHealth | None = None
    peer: PeerView | None = None
    service_count: int = 0
    depth: int | None = None
    services: list[ServiceAtSite] = []


class ServiceSummary(Struct, kw_only=True):
    """One service over the sites that are reporting. `sla` and `wait` are the worst site's."""

    name: str
    state: State
    sites: int
    worst_site: str
    sla: float
    wait: float | None
    depth: int | None


class Flow(Struct, kw_only=True):
    """What one agent has sent to another since both started."""

    sender: str
    receiver: str
    service: str
    sent: int
    on_way: int


class Overview(Struct, kw_only=True):
    site: str
    agent: str
    at: float
    standby: bool
    pause: Pause | None
    problems: list[str]
    sites: list[Site]
    services: list[ServiceSummary]
    flows: list[Flow]
    decisions: list[Decision]


_Row = tuple[tuple[int, float], State, ServiceReport, str]


def overview(
    fleet: Fleet,
    decisions: list[Decision],
    site: str | None = None,
    service: str | None = None,
    limit: int | None = None,
) -> Overview:
    """With `limit`, each site lists only that many of its services."""
    fresh = [view.report for view in fleet.agents if not view.stale]
    granted = {(g.run, s.name) for report in fresh for s in report.services for g in s.grants}
    site_of = {view.report.member.run: view.report.member.site for view in fleet.agents}
    peers = {peer.site: peer for peer in fleet.peers}
    sites, flows = [], []
    by_service: dict[str, list[_Row]] = defaultdict(list)
    for view in fleet.agents:
        member = view.report.member
        if site not in (None, member.site):
            continue
        rows = [
            _row(each, (member.run, each.name) in granted, member.site)
            for each in view.report.services
            if service in (None, each.name)
        ]
        sites.append(_site(view, peers.get(member.site), rows, limit))
        for row in () if view.stale else rows:
            each = row[2]
            by_service[each.name].append(row)
            flows += [
                Flow(
                    sender=member.site,
                    receiver=site_of[spend.run],
                    service=each.name,
                    sent=spend.spent,
                    on_way=spend.on_way,
                )
                for spend in each.spends
                if spend.spent and spend.run in site_of
            ]
    heard = set(site_of.values())
    sites += [_unheard(p) for p in fleet.peers if p.site not in heard and site in (None, p.site)]
    worst_first = sorted(by_service.values(), key=lambda rows: min(map(_urgency, rows)))
    return Overview(
        site=fleet.site,
        agent=fleet.agent,
        at=time.time(),
        standby=fleet.standby,
        pause=fleet.pause,
        problems=fleet.problems,
        sites=sorted(sites, key=lambda each: (each.site != fleet.site, each.site)),
        services=list(map(_summary, worst_first)),
        flows=flows,
        decisions=[each for each in decisions if service in (None, each.service)],
    )


def _row(report: ServiceReport, granted: bool, site: str) -> _Row:
    state = _state(report, granted)
    return (_URGENCY[state], -(report.wait or 0) / report.sla), state, report, site


def _urgency(row: _Row) -> tuple[int, float]:
    return row[0]


def _state(report: ServiceReport, granted: bool) -> State:
    if report.wait is not None and report.wait > report.sla:
        return "late"
    if report.problem:
        return "problem"
    if report.draining:
        return "draining"
    if report.ask and report.ask.count:
        return "shedding" if granted else "asking"
    if report.grants:
        return "helping"
    return "unknown" if report.depth is None else "ok"


def _site(view: AgentView, peer: PeerView | None, rows: list[_Row], limit: int | None) -> Site:
    report = view.report
    state: SiteState = min(rows, key=_urgency)[1] if rows else "ok"
    problem = peer.problem if peer else None
    if view.stale:
        state, problem = "silent", problem or "its reports have stopped"
    elif not report.connected:
        state, problem = "unreachable", "its agent cannot reach its broker"
    elif report.broker.alarm:
        state, problem = "blocked", report.broker.alarm
    elif peer and not peer.connected:
        state = "unreachable"
    elif report.paused:
        state = "paused"
    return Site(
        site=report.member.site,
        state=state,
        problem=problem,
        agent=report.member.agent,
        version=report.version,
        age=view.age,
        cpu=report.cpu,
        broker=report.broker,
        peer=peer,
        service_count=len(rows),
        depth=_depth(rows),
        services=[
            ServiceAtSite(**asdict(row[2]), state=row[1])
            for row in nsmallest(len(rows) if limit is None else limit, rows, key=_urgency)
        ],
    )


def _unheard(peer: PeerView) -> Site:
    quiet = "no report yet: is its agent running, with this site among its peers?"
    state: SiteState = "silent" if peer.connected else "unreachable"
    return Site(site=peer.site, state=state, problem=peer.problem or quiet, peer=peer)


def _summary(rows: list[_Row]) -> ServiceSummary:
    _, state, worst, site = min(rows, key=_urgency)
    return ServiceSummary(
        name=worst.name,
        state=state,
        sites=len(rows),
        worst_site=site,
        sla=worst.sla,
        wait=worst.wait,
        depth=_depth(rows),
    )


def _depth(rows: list[_Row]) -> int | None:
    known = [row[2].depth for row in rows if row[2].depth is not None]
    return sum(known) if known else None
