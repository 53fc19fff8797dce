"""Options that several commands share."""

import sys
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from datetime import time as time_of_day
from pathlib import Path
from typing import Annotated

import typer

from config import parse_duration
from console.output import Failure, printable

SITE_FILE = Path("site.yaml")

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
YesFlag = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
FleetFlag = Annotated[bool, typer.Option("--fleet", help="At every site, not just this one.")]
Reason = Annotated[str, typer.Option(help="Why, for the record of changes.")]
Since = Annotated[str, typer.Option(metavar="TIME", help="7d (ago), 02:10, or 2026-06-01T02:10Z.")]
SiteFile = Annotated[
    Path, typer.Argument(envvar="SHEDDER_CONFIG", metavar="FILE", help="The site's settings.")
]
Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        envvar="SHEDDER_CONFIG",
        metavar="FILE",
        help="The settings that lead to the agent and its token. Default: site.yaml.",
    ),
]
Url = Annotated[
    str | None,
    typer.Option(envvar="SHEDDER_URL", help="The agent's address. Its token: $SHEDDER_TOKEN."),
]


def confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise Failure(f"{question} There is no terminal to ask on: add --yes.")
    typer.confirm(printable(question), abort=True, err=True)


def names(values: list[str] | None) -> list[str]:
    """From an option that may be repeated, or given once with commas."""
    return [name.strip() for value in values or () for name in value.split(",")]


def past_time(text: str, now: Callable[[], float] = time.time) -> float:
    """A time that has been: so long ago, the latest such time of day, or a date and time."""
    try:
        if text[:4].isdigit() and text[4:5] == "-":
            at = datetime.fromisoformat(text).timestamp()
            if at > now():
                raise Failure(f"'{text}' has not come yet. Without an offset it is local time.")
            return at
        if ":" in text:
            clock = time_of_day.fromisoformat(text.zfill(5))
            today = datetime.fromtimestamp(now(), clock.tzinfo).date()
            at = datetime.combine(today, clock).timestamp()
            return at if at <= now() else datetime.combine(today - timedelta(1), clock).timestamp()
        if not text.isdigit():
            return max(0, now() - parse_duration(text.removesuffix("ago").strip()))
    except (ValueError, OverflowError):
        pass
    raise Failure(f"'{text}' is not a time. Write 15m (that long ago), 02:10 or 2026-06-01T02:10Z.")
