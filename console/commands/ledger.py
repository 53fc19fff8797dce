import csv
import sys
from datetime import UTC, date, datetime
from typing import Annotated, Any

import typer

from console.client import Client
from console.options import Config, JsonFlag, Url, past_time
from console.output import Failure, listing, print_json, printable, say, table

_NAMES = ["day", "sender", "receiver", "service"]
_COUNTS = ["moved", "admitted", "bytes", "shed_again", "rescued", "parked", "on_time", "on_way"]

Day = Annotated[str | None, typer.Option(metavar="DAY", help="A UTC day, or 7d for that long ago.")]


def ledger(
    since: Day = None,
    until: Day = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV instead of a table.")] = False,
    reconcile: Annotated[
        bool, typer.Option("--reconcile", help="Compare with the peers' ledgers.")
    ] = False,
    as_json: JsonFlag = False,
    config: Config = None,
    url: Url = None,
) -> None:
    """Show what moved, by day, pair of sites and service.

    --reconcile exits 1 on a difference that no rescue explains, or if a site does not answer.
    """
    if as_csv and (as_json or reconcile):
        raise Failure("--csv goes with neither --json nor --reconcile.")
    client, days = Client(config, url), {"since": _day(since), "until": _day(until)}
    if reconcile:
        _reconciled(client.get("ledger/reconcile", **days), as_json)
        return
    entries = client.get("ledger", **days)
    if as_csv:
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(_NAMES + _COUNTS)
        writer.writerows([*(_inert(e[k]) for k in _NAMES), *map(e.get, _COUNTS)] for e in entries)
        return
    listing(
        entries,
        as_json,
        "Nothing has moved in that time.",
        [*_NAMES, *(">" + name.replace("_", " ") for name in _COUNTS)],
        lambda entry: [entry[key] or None for key in _NAMES + _COUNTS],
    )


def _day(text: str | None) -> str | None:
    if text is None:
        return None
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        return datetime.fromtimestamp(past_time(text), UTC).date().isoformat()


def _inert(name: str) -> str:
    """A spreadsheet would run a name such as =cmd() as a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _reconciled(answer: dict[str, Any], as_json: bool) -> None:
    differences = answer["differences"]
    if as_json:
        print_json(answer)
    elif differences:
        keys = [*_NAMES, "moved", "rescued", "admitted", "why"]
        table("", keys, [[each[key] for key in keys] for each in differences])
    elif answer["ok"]:
        say(f"The ledgers agree. Accounts compared: {answer['checked']:,}.", "green")
    if not answer["ok"]:
        verdict = (
            f"Accounts compared: {answer['checked']:,}. Those that differ: {len(differences):,}."
        )
        if silent := ", ".join(answer["unanswered"]):
            verdict += f"\nNot checked, as an agent there did not answer: {silent}."
        raise Failure(verdict)
