"""Compares this site with its peers, from the running agent's `GET /v1/fleet`."""

from collections.abc import Iterator
from typing import Any

from config import Settings
from console.doctor import Finding
from console.output import span

CLOCK_TOLERANCE = 2.0
# By a phrase in what the agent reports.
_CURES = {
    "fleet_key": "Give every site the same `fleet_key`. While rotating, list both keys everywhere.",
    "no reports come": "Start that site's agent, with {me} under its `peers`.",
    "not in this site's": "Add that site under `peers` here.",
    "does not hear us": "Correct its URL under `peers` here, virtual host included.",
    "same `site` and `agent`": "Stop one of them, or give each its own `agent` name.",
}


def examine_fleet(settings: Settings, fleet: dict[str, Any]) -> Iterator[Finding]:
    me = settings.site
    if fleet["site"] != me:
        what = f"The agent at this site's address belongs to {fleet['site']}."
        yield Finding("problem", what, "Give each agent on this host its own `http.listen`.")
        return
    for problem in fleet["problems"]:
        yield _reported(me, problem)
    if fleet["standby"]:
        what = "This agent is the standby, so its peers were not compared with this site."
        yield Finding("warning", what, "Run this again with the active agent's --url.")
    own = [each for each in fleet["sites"] if each["site"] == me]
    slas = {row["name"]: row["sla"] for each in own for row in each["services"]}
    others = [each for each in fleet["sites"] if each["site"] != me]
    for other in others:
        if other["peer"]:
            yield from _link(settings, other["site"], other["peer"])
        if other["agent"] and own:
            yield from _differences(own[0]["version"], slas, other)
    served = {row["name"] for each in others for row in each["services"]}
    if served and (alone := sorted(slas.keys() - served)):
        yield Finding(
            "warning",
            f"No peer has these services, so they cannot move: {', '.join(alone)}.",
            "Give a service the same name at every site. Its `queue` may differ.",
        )


def _reported(me: str, problem: str) -> Finding:
    cures = (cure for sign, cure in _CURES.items() if sign in problem)
    cure = next(cures, "The agent keeps trying once that is put right. Its log has more.")
    return Finding("problem", problem, cure.format(me=me))


def _link(settings: Settings, site: str, peer: dict[str, Any]) -> Iterator[Finding]:
    # A listed peer whose broker is out of reach has been found already, by trying it.
    if peer["problem"] and (peer["connected"] or site not in settings.peers):
        named = peer["problem"] if site in peer["problem"] else f"{site}: {peer['problem']}"
        yield _reported(settings.site, named)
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
