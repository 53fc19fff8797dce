"""Turns reports, link figures and pushed values into samples."""

import math
from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter

import numpy as np

from cep_rules.series import LINK, RISES, SERVICE, SILENCE, SITE, Family
from cep_rules.table import Table
from cep_rules.vector import Array
from cep_rules.windows import Span
from model.alert import Pushed
from model.report import LinkQuality, Report, ServiceReport

STALE_AFTER_REPORTS = 4
STALE_AT_LEAST_S = 2.0
FORGET_AFTER_S = 24 * 3600.0
_SWEEP_EVERY_S = 10.0
_RUNS_REMEMBERED = 8

_service_figures = attrgetter(*(name for name in SERVICE.meanings if name not in RISES))
_link_figures = attrgetter(*(name.removeprefix("link_") for name in LINK.meanings))


def _lifetime(report: Report) -> float:
    return max(STALE_AFTER_REPORTS * report.every, STALE_AT_LEAST_S)


def _site_figures(report: Report) -> tuple[float | None, ...]:
    broker = report.broker
    alarm = broker.alarm is not None
    return (
        broker.memory,
        broker.disk,
        alarm if alarm or report.connected else None,
        report.cpu,
        report.connected,
        report.paused,
        report.every,
    )


def _columns(figures: Sequence[Sequence[float | None]]) -> Array:
    return np.array(figures, float).T


class _Agent:
    """Which of one agent's reports are news, and by how much its totals have risen."""

    def __init__(self) -> None:
        self.fresh_until = -math.inf
        self._run: str | None = None
        self._seqs: dict[str, int] = {}
        self._totals: dict[str, dict[str, int]] = {}

    def accepts(self, report: Report, now: float) -> bool:
        run = report.member.run
        if run in self._seqs:
            # A replaced run is believed again only if its successor falls silent.
            if report.seq <= self._seqs[run] or (run != self._run and now < self.fresh_until):
                return False
            if run != self._run:
                self._totals = {}
        else:
            self._totals = {total: {} for total in self._totals}  # a new run counts from zero
            if len(self._seqs) == _RUNS_REMEMBERED:
                del self._seqs[next(iter(self._seqs))]
        self._run, self._seqs[run] = run, report.seq
        self.fresh_until = now + _lifetime(report)
        return True

    def rises(self, total: str, services: Sequence[ServiceReport]) -> list[int | None]:
        before, after = self._totals.get(total), {}
        rises: list[int | None] = []
        for service in services:
            count, name = getattr(service, total), service.name
            if count is None:
                rises.append(None)
                if before and name in before:
                    after[name] = before[name]
                continue
            # What was counted before we first listened is not news.
            last = count if before is None else before.get(name, 0)
            rises.append(count - last if count >= last else count)
            after[name] = count
        self._totals[total] = after
        return rises


class Store:
    def __init__(self, site: str) -> None:
        self._site = site
        self.tables: dict[str, Table] = {}  # by series name
        self._services = self._add(SERVICE, "service")
        self._sites = self._add(SITE, "")
        self._silences = self._add(SILENCE, "site")
        self._links = self._add(LINK, "peer")
        self._pushed: dict[str, Table] = {}
        self._agents: dict[tuple[str, str], _Agent] = {}
        self._heard: dict[str, tuple[float, float | None]] = {}  # site: when, and how often
        self._swept = -math.inf

    def _add(self, family: Family, label: str) -> Table:
        table = Table(list(family.meanings), label)
        self.tables.update(dict.fromkeys(family.meanings, table))
        return table

    def configure(self, events: Collection[str], spans: Collection[Span]) -> None:
        for name in self._pushed:
            del self.tables[name]
        self._pushed = {n: self._pushed.get(n) or Table([n], "service") for n in events}
        self.tables.update(self._pushed)
        for table in set(self.tables.values()):
            table.watch(spans)

    def observe(self, report: Report, now: float) -> None:
        if not report.whole:
            return
        site, services = report.member.site, report.services
        key = site, report.member.agent
        agent = self._agents.get(key) or self._agents.setdefault(key, _Agent())
        if not agent.accepts(report, now):
            return
        self._heard[site] = now, report.every
        rises = zip(*[agent.rises(total, services) for total in RISES.values()], strict=True)
        figures = [_service_figures(s) + rise for s, rise in zip(services, rises, strict=True)]
        ttl = _lifetime(report)
        self._services.record(site, [s.name for s in services], _columns(figures), now, ttl)
        self._sites.record(site, [""], _columns([_site_figures(report)]), now, ttl)

    def observe_links(self, links: Mapping[str, LinkQuality], now: float) -> None:
        figures = _columns([_link_figures(link) for link in links.values()])
        self._links.expire(now)
        self._links.record(self._site, list(links), figures, now, math.inf)
        for peer in links:
            self._heard.setdefault(peer, (now, None))

    def push(self, pushed: Pushed, now: float) -> None:
        names, value = [pushed.service or ""], _columns([[pushed.value]])
        self._pushed[pushed.name].record(self._site, names, value, now, pushed.ttl)

    def forget(self, site: str) -> None:
        self._heard.pop(site, None)
        self._agents = {key: agent for key, agent in self._agents.items() if key[0] != site}
        for table in (self._services, self._sites, self._silences):
            table.forget(site)

    def advance(self, now: float) -> None:
        """Do what the passing of time alone calls for."""
        # A peer that has never reported is expected as often as we report.
        usual = self._heard.get(self._site, (now, None))[1] or 1.0
        figures = [(now - at, (now - at) / (every or usual)) for at, every in self._heard.values()]
        self._silences.record("", list(self._heard), _columns(figures), now, STALE_AT_LEAST_S)
        if now - self._swept >= _SWEEP_EVERY_S:
            self._swept, oldest = now, now - FORGET_AFTER_S
            self._heard = {site: last for site, last in self._heard.items() if last[0] > oldest}
            self._agents = {key: a for key, a in self._agents.items() if a.fresh_until > oldest}
            for table in set(self.tables.values()):
                table.sweep(now)
