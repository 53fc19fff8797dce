from typing import Annotated

import typer

from console.client import Client
from console.options import Config, JsonFlag, Url
from console.output import print_json, say, span, table


def parked(
    service: Annotated[str | None, typer.Argument(help="Default: every service.")] = None,
    limit: Annotated[int, typer.Option(help="How many to list from each queue.")] = 20,
    as_json: JsonFlag = False,
    config: Config = None,
    url: Url = None,
) -> None:
    """List parked and dead-lettered requests, with their reasons."""
    listings = Client(config, url).get("parked", service=service, limit=limit)
    if as_json:
        print_json(listings)
        return
    listings = [each for each in listings if each["count"] or each["requests"] or each["problem"]]
    if not listings:
        say("Nothing is parked or dead-lettered.")
    for each in listings:
        count = "an unknown number" if each["count"] is None else f"{each['count']:,}"
        say(f"{each['service']}: {count} in {each['queue']}", "bold")
        if each["problem"]:
            say(each["problem"], "yellow")
        if rows := [
            [r["id"], span(r["age"]), r["size"], r["hops"], r["reason"]] for r in each["requests"]
        ]:
            table("", ["id", ">age", ">bytes", ">hops", "reason"], rows)
