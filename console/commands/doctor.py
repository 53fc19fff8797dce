import asyncio

import msgspec
import typer

from cep_rules import load_rules
from config import load_settings
from console.client import Client, NoAnswer
from console.doctor import Finding
from console.doctor.broker import examine_brokers
from console.doctor.fleet import examine_fleet
from console.doctor.settings import examine_settings
from console.logs import silence_clients
from console.options import SITE_FILE, JsonFlag, SiteFile, Url
from console.output import STYLES, print_json, say


def doctor(file: SiteFile = SITE_FILE, as_json: JsonFlag = False, url: Url = None) -> None:
    """Check the live set-up, and print the cure for each finding. It touches no request.

    Exits 1 if it finds a problem. Warnings alone leave the exit status at 0.
    """
    silence_clients()
    settings = load_settings(file)
    load_rules(settings.rules)
    findings = [*examine_settings(settings), *asyncio.run(examine_brokers(settings))]
    try:
        findings += examine_fleet(settings, Client(file, url).get("fleet"))
    except NoAnswer:
        findings.append(
            Finding(
                "warning",
                "This site's agent is not running, so its peers' keys, SLAs, versions and clocks "
                "were not compared with its own.",
                "Start it with `shedder run` (observe mode moves nothing), and run this again.",
            )
        )
    findings.sort(key=lambda each: each.level != "problem")
    problems = sum(each.level == "problem" for each in findings)
    if as_json:
        print_json(msgspec.to_builtins(findings))
    else:
        for each in findings:
            say(f"{each.level.upper()}: {each.what}", STYLES[each.level])
            say(f"  Cure: {each.cure}")
        say(f"Problems: {problems}. Warnings: {len(findings) - problems}.", "bold")
    raise typer.Exit(1 if problems else 0)
