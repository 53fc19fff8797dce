"""Compares this site with its peers, from the running agent's `GET /v1/fleet`."""

from collections.abc import Iterator
from typing import Any

from config import Settings
from console.doctor import Finding
from console.output import span

CLOCK_TOLERANCE = 2.0


def examine_fleet(settings: Settings, fleet: dict[str, Any]) -> Iterator[Finding]:
    me = settings.site
    if fleet["site"] != me:
        what = f"The agent at this site's address belongs to {fleet['site']}."
        yield Finding("problem", what, "Give each agent on this host its own `http.listen`.")
        return
    for problem in fleet["problems"]:
        yield _reported("The agent", problem)
    own = [each for each in fleet["sites"] if each["site"] == me]
    slas = {row["name"]: row["sla"] for each in own for row in each["services"]}
    others = [each for each in fleet["sites"] if each["site"] != me]
    for other in others:
        yield from _link(me, other)
        if other["agent"] and own:
            yield from _differences(own[0]["version"], slas, other)
    served = {row["name"] for each in others for row in each["services"]}
    if served and (alone := sorted(slas.keys() - served)):
        yield Finding(
            "warning",
            f"No peer has these services, so they cannot move: {', '.join(alone)}.",
            "Give a service the same name at every site. Its `queue` may differ.",
        )


def _reported(who: str, problem: str) -> Finding:
    cure = (
        "Give every site the same `fleet_key`. While rotating, list both keys everywhere."
        if "fleet_key" in problem
        else "Put that right; the agent keeps trying, and its log has more."
    )
    return Finding("problem", f"{who} reports: {problem}", cure)


def _link(me: str, other: dict[str, Any]) -> Iterator[Finding]:
    site, peer = other["site"], other["peer"]
    if peer is None:
        yield Finding(
            "problem",
            f"{site} reports to {me}, but {me} has no way to reach {site}.",
            f"Add {site} under `peers` here.",
        )
        return
    if "fleet_key" in (peer["problem"] or ""):
        yield _reported(f"About {site}, the agent", peer["problem"])
    elif other["state"] == "silent" and peer["connected"]:
        yield Finding(
            "problem",
            f"{site}'s broker answers, but no reports come from {site}.",
            f"Start the agent at {site}, with {me} under its `peers` and the same `fleet_key`.",
        )
    if abs(offset := peer["link"]["clock_offset"] or 0) > CLOCK_TOLERANCE:
        side = "ahead of" if offset > 0 else "behind"
        yield Finding(
            "warning",
            f"{site}'s clock is {span(abs(offset))} {side} this one.",
            "Run NTP at both. Moves allow for it, but scheduled drains and logs will disagree.",
        )


def _differences(version: str, slas: dict[str, float], other: dict[str, Any]) -> Iterator[Finding]:
    site = other["site"]
    if other["version"] != version:
        yield Finding(
            "warning",
            f"{site} runs version {other['version']}, and this site {version}.",
            "Upgrade the older one.",
        )
    if differing := [
        f"{row['name']} ({span(slas[row['name']])} here, {span(row['sla'])} there)"
        for row in other["services"]
        if slas.get(row["name"], row["sla"]) != row["sla"]
    ]:
        yield Finding(
            "warning",
            f"SLAs differ from {site}'s: {', '.join(differing)}.",
            "Set the same `sla` at both: a helper offers room by its own.",
        )
