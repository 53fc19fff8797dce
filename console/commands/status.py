from typing import Annotated, Any

import typer

from config import did_you_mean
from console.client import Client
from console.options import Config, JsonFlag, Url
from console.output import Failure, moment, print_json, say, span, table

ROWS = 20  # beyond this many, a table keeps only its worst
_ASIDE = ("parked", "deferred", "dead_letters")


def status(
    service: Annotated[str | None, typer.Argument(help="Show it at every site.")] = None,
    site: Annotated[str | None, typer.Option(help="Show only this site's services.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Leave no row out.")] = False,
    as_json: JsonFlag = False,
    config: Config = None,
    url: Url = None,
) -> None:
    """Show the fleet: sites, services and what needs attention."""
    whole = everything or as_json
    client, most = Client(config, url), None if whole else ROWS
    fleet = client.get("fleet", site=site, service=service, limit=most)
    if as_json:
        print_json(fleet)
        return
    say(
        f"{fleet['site']} (agent {fleet['agent']}{', standby' if fleet['standby'] else ''})", "bold"
    )
    if pause := fleet["pause"]:
        reason = pause["reason"] or "no reason given"
        say(f"Paused from {pause['by']} since {moment(pause['at'])}: {reason}", "yellow")
    for problem in fleet["problems"]:
        say(problem, "bold red")
    if fleet["standby"]:
        say("A standby hears no reports: ask the active agent about the fleet.")
        return
    if (site or service) and not any(each["services"] for each in fleet["sites"]):
        raise _nothing_on(service, site, client.get("fleet", limit=0))
    _sites(fleet["sites"], most)
    pairs = [(each, row) for each in fleet["sites"] for row in each["services"]]
    total = sum(each["service_count"] for each in fleet["sites"])
    if whole or service or site or total <= ROWS:
        _services_by_site(pairs)
        _left_out(total - len(pairs), "services")
    else:
        _services(fleet["services"])
    _notes(fleet, pairs, most)


def _nothing_on(service: str | None, site: str | None, fleet: dict[str, Any]) -> Failure:
    asked = " at ".join(f"'{name}'" for name in (service, site) if name)
    problems = {each["site"]: each["problem"] for each in fleet["sites"]}
    services = [each["name"] for each in fleet["services"]]
    hint = ""
    if site and site not in problems:
        hint = did_you_mean(site, problems)
    elif problems.get(site):
        hint = f": {problems[site]}"
    elif service and service not in services:
        hint = did_you_mean(service, services)
    return Failure(f"No agent reports on {asked}{hint or '.'}")


def _sites(sites: list[dict[str, Any]], most: int | None) -> None:
    def row(each: dict[str, Any]) -> list[object]:
        link = each["peer"]["link"] if each["peer"] else {}
        loss = None if link.get("loss") is None else f"{link['loss']:.0%}"
        return [
            *(_name(each), each["state"], each["service_count"], each["depth"]),
            *(span(link.get("rtt")), span(link.get("jitter")), loss),
            *(span(link.get("clock_offset")), span(each["age"])),
        ]

    shown = [*sites[:1], *sorted(sites[1:], key=lambda each: each["state"] == "ok")][:most]
    columns = "site state >services >ready >rtt >jitter >loss >offset >heard"
    say()
    table("", columns.split(), map(row, shown))
    _left_out(len(sites) - len(shown), "sites")


def _services_by_site(pairs: list[tuple[dict[str, Any], dict[str, Any]]]) -> None:
    def row(site: dict[str, Any], each: dict[str, Any]) -> list[object]:
        state = "silent" if site["state"] == "silent" else each["state"]
        return [
            *(each["name"], _name(site), state, span(each["wait"]), span(each["sla"])),
            *(each[key] for key in ("depth", "in_flight", "consumers", "arrival_rate", "capacity")),
        ]

    columns = "service site state >wait >sla >ready >held >consumers >in/s >can/s"
    say()
    table("", columns.split(), sorted((row(*pair) for pair in pairs), key=lambda r: str(r[0])))


def _services(services: list[dict[str, Any]]) -> None:
    rows = [
        [s["name"], s["state"], s["worst_site"], span(s["wait"]), span(s["sla"]), s["depth"]]
        for s in services[:ROWS]
    ]
    say()
    table("", ["service", "state", "worst at", ">wait", ">sla", ">ready in all"], rows)
    _left_out(len(services) - len(rows), "services")


def _notes(
    fleet: dict[str, Any], pairs: list[tuple[dict[str, Any], dict[str, Any]]], most: int | None
) -> None:
    here = {row["name"]: row for site, row in pairs if site["site"] == fleet["site"]}
    observed = [name for name, row in here.items() if row["observing"]]
    notes = [f"{_name(each)}: {each['problem']}" for each in fleet["sites"] if each["problem"]]
    notes += [
        f"{each['service']} at {fleet['site']}: {each['why']}"
        for each in fleet["decisions"]
        if each["service"] in here and here[each["service"]]["state"] not in ("ok", "problem")
    ]
    shared: dict[tuple[str, str], list[str]] = {}
    for site, row in pairs:
        aside = [f"{row[key]:,} {key.replace('_', ' ')}" for key in _ASIDE if row[key]]
        for note in filter(None, [row["problem"], ", ".join(aside)]):
            shared.setdefault((_name(site), note), []).append(row["name"])
    for (where, note), names in shared.items():
        notes.append(f"{_some(names)} at {where}: {note}")
    if observed:
        which = "Every service shown" if len(observed) == len(here) else _some(observed)
        notes.insert(0, f"{which} at {fleet['site']}: observe mode, so nothing moves.")
    if notes:
        say()
    for note in notes[:most]:
        say(note)
    _left_out(len(notes) - len(notes[:most]), "notes")


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def _name(site: dict[str, Any]) -> str:
    return (
        f"{site['site']}/{site['agent']}" if site["agent"] not in (None, "main") else site["site"]
    )


def _left_out(count: int, what: str) -> None:
    if count > 0:
        say(f"and {count:,} more {what}: see --all, --site NAME or `status SERVICE`", "dim")
