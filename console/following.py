"""What `drain` and `replay` share: listing, cancelling and waiting."""

import time
from typing import Annotated, Any
from urllib.parse import quote

import typer

from console.client import Client, NoAnswer
from console.output import Failure, complain, listing, moment, print_json, say

Services = Annotated[list[str] | None, typer.Argument(help="Default: every service.")]
To = Annotated[list[str] | None, typer.Option(metavar="SITE", help="Only to these sites.")]
Rate = Annotated[
    str | None, typer.Option(help="At most this fast, such as 200/s. In a drain, for each service.")
]
ListFlag = Annotated[bool, typer.Option("--list", help="List them, and start nothing.")]
Cancel = Annotated[str | None, typer.Option(metavar="ID", help="Cancel this one.")]

POLL_SECONDS = 0.5
PATIENCE_SECONDS = 60.0  # enough for the agent to restart, or its standby to take over


def list_jobs(client: Client, kind: str, as_json: bool) -> None:
    listing(
        client.get(kind),
        as_json,
        f"There are no {kind}.",
        ["id", "state", "services", ">moved", ">remaining", "starts", "reason", "why"],
        lambda job: [
            *(job["id"], job["state"], ", ".join(job["plan"]["services"]) or "all"),
            *(job["moved"], job["remaining"]),
            moment(job["plan"].get("start_at") or job["created_at"]),
            *(job["plan"]["reason"], job["why"]),
        ],
    )


def cancel_job(client: Client, kind: str, id: str, reason: str, as_json: bool) -> None:
    tell(client.delete(f"{kind}/{quote(id, safe='')}", reason=reason), as_json)


def tell(job: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(job)
    else:
        say(_progress(job))


def follow(client: Client, kind: str, job: dict[str, Any], goal: str, as_json: bool) -> None:
    """Returns once the job's state is `goal`, and fails if it is over in any other way."""
    said, heard_at = "", time.monotonic()
    while job["state"] != goal and job["ended_at"] is None:
        if _progress(job) != said:
            complain(said := _progress(job))
        time.sleep(POLL_SECONDS)
        try:
            job, heard_at = client.get(f"{kind}/{job['id']}"), time.monotonic()
        except NoAnswer:
            if time.monotonic() - heard_at > PATIENCE_SECONDS:
                raise
    tell(job, as_json)
    if job["state"] != goal:
        raise Failure(f"It is over ({job['state']}) without having finished.")


def _progress(job: dict[str, Any]) -> str:
    remaining = "unknown" if job["remaining"] is None else f"{job['remaining']:,}"
    figures = f"{job['id']} {job['state']}: moved {job['moved']:,}, remaining {remaining}."
    return f"{figures} {job['why'] or ''}".strip()
