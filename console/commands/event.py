from typing import Annotated

import typer

from console.client import Client
from console.options import Config, JsonFlag, Url
from console.output import print_json, say, span


def event(
    name: str,
    value: str,
    service: Annotated[str | None, typer.Option(help="Default: about the whole site.")] = None,
    ttl: Annotated[str, typer.Option(help="How long the value holds.")] = "60s",
    as_json: JsonFlag = False,
    config: Config = None,
    url: Url = None,
) -> None:
    """Push a value for the rules to use. The rules file must declare its name."""
    answer = Client(config, url).post("events", name=name, value=value, service=service, ttl=ttl)
    if as_json:
        print_json(answer)
        return
    say(f"{name} is {answer['value']:g} for the next {span(answer['ttl'])}.")
