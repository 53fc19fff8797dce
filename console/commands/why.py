from typing import Annotated

import typer

from console.client import Client
from console.options import Config, JsonFlag, Url, past_time
from console.output import moment, print_json, say, table


def why(
    service: str,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="15m (ago), 02:10, or 2026-06-01T02:10Z.")
    ] = None,
    as_json: JsonFlag = False,
    config: Config = None,
    url: Url = None,
) -> None:
    """Say why a service's work is moving, or is not."""
    answer = Client(config, url).get("why", service=service, at=past_time(at) if at else None)
    if as_json:
        print_json(answer)
        return
    say(f"{service}, {moment(answer['at'])}", "bold")
    for sentence in answer["sentences"]:
        say(sentence)
    if answer["earlier"]:
        say()
        rows = [[moment(each["at"]), each["why"]] for each in answer["earlier"]]
        table("", ["decided", "why"], rows)
