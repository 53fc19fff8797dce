from typing import Annotated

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


def replay(
    services: Services = None,
    dead_letters: Annotated[
        bool, typer.Option("--dead-letters", help="Take dead letters, not parked requests.")
    ] = False,
    because: Annotated[
        str | None, typer.Option(help="Only those with this reason in `shedder parked`.")
    ] = None,
    older_than: Annotated[str | None, typer.Option(help="Such as 10m.")] = None,
    newer_than: Annotated[str | None, typer.Option(help="Such as 2h.")] = None,
    count: Annotated[int | None, typer.Option(help="At most this many.")] = None,
    rate: Rate = None,
    to: To = None,
    reason: Reason = "",
    wait: Annotated[bool, typer.Option("--wait", help="Show progress until it ends.")] = False,
    show: ListFlag = False,
    cancel: Cancel = None,
    yes: YesFlag = False,
    as_json: JsonFlag = False,
    config: Config = None,
    url: Url = None,
) -> None:
    """Give parked or dead-lettered requests another chance: here, or at the sites in --to."""
    client = Client(config, url)
    if show:
        list_jobs(client, "replays", as_json)
        return
    if cancel is not None:
        cancel_job(client, "replays", cancel, reason, as_json)
        return
    if not yes:
        what = "dead letters" if dead_letters else "parked requests"
        confirm(f"Replay {what} of {', '.join(services or ['every service'])}?")
    job = client.post(
        "replays",
        services=services,
        source="dead_letters" if dead_letters else "parked",
        because=because,
        older_than=older_than,
        newer_than=newer_than,
        count=count,
        rate=rate,
        to=names(to),
        reason=reason,
    )
    if wait:
        follow(client, "replays", job, "ended", as_json)
    else:
        tell(job, as_json)
