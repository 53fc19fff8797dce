"""Answers questions about the fleet from what the controller has heard."""

import time
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from config import Service, did_you_mean
from model import Alert, Moved, Report, ServiceReport
from shedder.deciding.controller import Controller
from shedder.deciding.duty import Duty, Progress
from shedder.job import DrainPlan
from shedder.outlook import Outlook, nearest, open_sites, outlook
from shedder.views import AgentView, Invalid, Nearby


def check_service(name: str, known: Collection[str]) -> None:
    if name not in known:
        raise Invalid(f"there is no service {name!r}{did_you_mean(name, known)}")


class Overview:
    def __init__(self, controller: Controller) -> None:
        self.own: Report | None = None  # the last that this agent sent
        self._controller = controller

    def agents(self) -> list[AgentView]:
        now = time.monotonic()
        views = [
            AgentView(
                report=replace(heard.report, services=tuple(heard.services.values()), whole=True),
                age=now - heard.at,
                stale=heard.stale(now),
            )
            for _, heard in sorted(self._controller.fleet.heard.items())
        ]
        if self.own:
            own = replace(self.own, services=tuple(self._controller.figures.values()), whole=True)
            views.insert(0, AgentView(report=own, age=now - own.clock, stale=False))
        return views

    def alerts(self) -> list[Alert]:
        """With `since` as a time of day."""
        offset = time.time() - time.monotonic()
        return [replace(each, since=each.since + offset) for each in self._controller.alerts]

    def slack(self, moved: Moved) -> float | None:
        """What the helper's own wait leaves of the SLA."""
        peer = moved.peer
        heard = self._controller.fleet.heard.get((peer.site, peer.agent)) if peer else None
        there = heard.services.get(moved.service) if heard else None
        return None if there is None or there.wait is None else there.sla - there.wait

    def nearest(self, name: str, services: Mapping[str, Service]) -> list[Nearby]:
        check_service(name, services)
        here, allowed = self._controller.me.site, services[name].sites
        sites = {
            site: figures
            for site, figures in open_sites(self.agents(), name).items()
            if allowed is None or site == here or site in allowed
        }
        rtts = {site: link.rtt for site, link in self._controller.fleet.links.items()}
        return nearest(sites, rtts | {here: 0.0})

    def progress(
        self,
        duty: Duty,
        services: Mapping[str, Service],
        figures: Mapping[str, ServiceReport],
        outbox: Mapping[str, int],
    ) -> Progress:
        """The planner's account of it, with what the planner does not know."""
        progress, service = self._controller.progress(duty), services.get(duty.service)
        if service is None:
            return progress
        if duty.reason == "replay":
            if progress.blocked and not duty.to and figures[duty.service].draining:
                why = "this site is draining: cancel the drain, or replay to another site"
                return replace(progress, blocked=why)
            return progress
        if service.mode == "observe":
            return replace(progress, finished=False, blocked="it is in observe mode")
        if not progress.finished:
            return progress
        if left := outbox.get(duty.service):  # by an earlier run, so the controller never saw them
            return replace(progress, finished=False, remaining=left)
        if draining := self._all_draining(duty, service):
            why = f"new arrivals have nowhere to go (also draining: {', '.join(draining)})"
            return replace(progress, finished=False, blocked=why)
        return progress

    def _all_draining(self, duty: Duty, service: Service) -> list[str]:
        """The sites that the drain may go to, if every one of them is draining too."""
        now, draining = time.monotonic(), []
        for (site, _), heard in self._controller.fleet.heard.items():
            there = heard.services.get(duty.service)
            allowed = all(site in (sites or (site,)) for sites in (duty.to, service.sites))
            if there and allowed and not heard.stale(now):
                if not there.draining:
                    return []
                draining.append(site)
        return sorted(draining)

    def of_drain(self, plan: DrainPlan, services: Mapping[str, Service]) -> list[Outlook]:
        agents, figures = self.agents(), self._controller.figures
        reachable = set(self._controller.fleet.links)
        outlooks = []
        for name, service in services.items():
            allowed = reachable.intersection(plan.to or reachable, service.sites or reachable)
            rate = min(filter(None, (plan.rate, service.max_rate)), default=None)
            outlooks.append(outlook(figures[name], open_sites(agents, name), allowed, rate))
        return outlooks
