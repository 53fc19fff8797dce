"""Reads the fleet's room for those who plan ahead: a drain's dry run, and the nearest site."""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from config import show_duration
from model import ServiceReport
from shedder.views import AgentView, Nearby


class Outlook(Struct, frozen=True, kw_only=True):
    """What draining one service would meet, if every rate stayed as it is now."""

    service: str
    backlog: int | None
    arrival_rate: float | None
    room: int  # at the helpers, now
    spare_rate: float  # what they can serve beyond their own arrivals
    fits: bool  # the backlog can leave now, and be served in time
    lasts: float | None  # seconds until their room runs out; None if it never does
    why: str


def open_sites(agents: Iterable[AgentView], service: str) -> dict[str, ServiceReport]:
    """The sites where a new request would be served, and is not about to be sent elsewhere."""
    return {
        view.report.member.site: each
        for view in agents
        if not view.stale and view.report.connected and not view.report.broker.alarm
        for each in view.report.services
        if each.name == service and not each.draining and each.consumers != 0
    }


def nearest(sites: Mapping[str, ServiceReport], rtts: Mapping[str, float | None]) -> list[Nearby]:
    """Those that can serve in time, closest first; then the others, by how soon they can serve."""

    def rank(site: str) -> tuple[bool, float, int]:
        service, rtt = sites[site], rtts.get(site)
        distance = float("inf") if rtt is None else rtt
        if service.room:
            return False, distance, -service.room
        return True, distance + (service.sla if service.wait is None else service.wait), 0

    return [
        Nearby(site=site, room=sites[site].room, wait=sites[site].wait, rtt=rtts.get(site))
        for site in sorted(sites, key=rank)
    ]


def outlook(
    home: ServiceReport,
    sites: Mapping[str, ServiceReport],
    allowed: Collection[str],
    rate: float | None,
) -> Outlook:
    helpers = {
        site: each
        for site, each in sites.items()
        if site in allowed and not (each.refusal or each.observing)
    }
    room = sum(each.room or 0 for each in helpers.values())
    spare = sum(max(0.0, (h.capacity or 0.0) - (h.arrival_rate or 0.0)) for h in helpers.values())
    backlog, arrivals = home.depth, home.arrival_rate
    fits, lasts = False, 0.0 if not helpers else None
    names = ", ".join(sorted(helpers))

    if home.observing:
        why = "This service is in observe mode, so nothing would move."
    elif not helpers:
        why = "No site that it may go to can take its requests now."
    elif backlog is None or arrivals is None:
        why = "Its depth or arrival rate is not known yet."
    elif rate is not None and rate <= arrivals:
        why = f"It would never empty: {arrivals:.3g}/s arrive, and only {rate:.3g}/s may leave."
    else:
        fits = backlog <= room
        why = f"There is room at {names} for {room}, and {backlog} wait here. "
        if arrivals <= spare:
            why += f"The {spare:.3g}/s spare there covers the {arrivals:.3g}/s that arrive here."
        else:
            lasts = max(0, room - backlog) / (arrivals - spare)
            why += (
                f"{arrivals:.3g}/s arrive here and only {spare:.3g}/s is spare there, so the room"
                f" lasts {show_duration(round(lasts))}."
            )
            if untimed := sorted(site for site, h in helpers.items() if h.capacity is None):
                why += (
                    f" It may last longer: the capacity at {', '.join(untimed)} is not known yet."
                )
    return Outlook(
        service=home.name,
        backlog=backlog,
        arrival_rate=arrivals,
        room=room,
        spare_rate=spare,
        fits=fits,
        lasts=lasts,
        why=why,
    )
