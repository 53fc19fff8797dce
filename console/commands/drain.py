from typing import Annotated, Any

import typer

from console.client import Client
from console.following import (
    Cancel,
    ListFlag,
    Rate,
    Services,
    To,
    cancel_job,
    follow,
    list_jobs,
    tell,
)
from console.options import Config, JsonFlag, Reason, Url, YesFlag, confirm, names
from console.output import Failure, complain, print_json, table


def drain(
    services: Services = None,
    to: To = None,
    rate: Rate = None,
    start_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="With a UTC offset: 2030-06-01T02:00+02:00.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--for", help="Such as 2h. Default: until it is cancelled.")
    ] = None,
    reason: Reason = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say whether the peers have room.")
    ] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Exit 0 once it is safe to stop the consumers.")
    ] = False,
    show: ListFlag = False,
    cancel: Cancel = None,
    yes: YesFlag = False,
    as_json: JsonFlag = False,
    config: Config = None,
    url: Url = None,
) -> None:
    """Send this site's work elsewhere, and accept none, until the drain ends."""
    if dry_run and cancel is not None:
        raise Failure("--dry-run does not go with --cancel.")
    client = Client(config, url)
    if show:
        list_jobs(client, "drains", as_json)
        return
    if cancel is not None:
        cancel_job(client, "drains", cancel, reason, as_json)
        return
    plan: dict[str, object] = {
        "services": services,
        "to": names(to),
        "rate": rate,
        "start_at": start_at,
        "for": duration,
        "reason": reason,
    }
    if dry_run:
        _outlook(client.post("drains", dry_run=True, **plan), as_json)
        return
    if not yes:
        for each in client.post("drains", dry_run=True, **plan)["services"]:
            if not each["fits"] or each["lasts"] is not None:
                complain(f"{each['service']}: {each['why']}")
        site = client.get("fleet", limit=0)["site"]
        what = ", ".join(services or ["every service"])
        confirm(f"Drain {what} away from {site}, starting {start_at or 'now'}?")
    job = client.post("drains", **plan)
    if wait:
        follow(client, "drains", job, "drained", as_json)
    else:
        tell(job, as_json)
    if duration is None and not as_json:
        complain(f"It lasts until: shedder drain --cancel {job['id']}")


def _outlook(answer: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(answer)
    else:
        rows = [[s["service"], "yes" if s["fits"] else "no", s["why"]] for s in answer["services"]]
        table("", ["service", "fits", "why"], rows)
    if not answer["fits"]:
        raise Failure("Not everything would fit.")
