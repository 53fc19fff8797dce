import asyncio
import json
import os
import re
import secrets
import shlex
from pathlib import Path
from string import Template
from typing import Annotated, Any
from urllib.parse import quote

import typer
import yaml
from pydantic import TypeAdapter, ValidationError

from brokers.port import BrokerError
from config import Duration, Name
from config.errors import first_cause
from config.services import holds_requests, is_pattern
from config.settings import BrokerSettings
from config.units import ABOVE_ZERO
from config.urls import Endpoint
from console.doctor.broker import connect_any
from console.logs import silence_clients
from console.options import SITE_FILE
from console.output import Failure, say

TEMPLATE = Path(__file__).parents[2] / "config" / "site.template.yaml"


def init(
    broker_url: Annotated[
        str, typer.Argument(help="Such as amqp://user@localhost/prod or tcp://localhost:61616.")
    ],
    site: Annotated[str, typer.Option(help="This site's name in the fleet.")] = "home",
    sla: Annotated[str, typer.Option(help="The longest acceptable wait, to start from.")] = "30s",
    management: Annotated[
        str | None,
        typer.Option(metavar="URL", help="RabbitMQ's management API. Default: its usual port."),
    ] = None,
    ca: Annotated[Path | None, typer.Option(help="The CA that signed the broker.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = SITE_FILE,
) -> None:
    """Write a site.yaml for a broker's queues, in observe mode.

    A new fleet key and the broker's password go into a .env file beside it that only you can
    read. To keep the password off the command line, set BROKER_PASSWORD.
    """
    silence_clients()
    env_file = output.with_suffix(".env")
    for path in (output, env_file):
        if path.exists():
            raise Failure(f"{path} already exists. Remove it, or choose another --output.")
    _valid("--site", Name, site)
    _valid("--sla", Annotated[Duration, ABOVE_ZERO], sla)
    broker = _broker(broker_url, management, ca)
    try:
        queues = sorted(asyncio.run(_queues(broker)))
    except BrokerError as error:
        first, why = broker.url[0], str(error).removeprefix("cannot list the queues: ")
        if "management API" in why:
            why += "\nGive that API's address with --management."
        elif first.user and not first.password:
            why += "\nNo password was given: set BROKER_PASSWORD."
        raise Failure(f"Cannot list the queues at {first}: {why}") from None
    wanted = [queue for queue in queues if holds_requests(queue) and not is_pattern(queue)]
    # A site that joins a fleet keeps the key that it was given.
    variables = {"FLEET_KEY": os.environ.get("FLEET_KEY") or secrets.token_hex(32)}
    if password := broker.url[0].password:
        variables["BROKER_PASSWORD"] = password.get_secret_value()
    text = Template(TEMPLATE.read_text()).substitute(
        site=site,
        sla=sla,
        env_file=env_file.name,
        broker=_broker_lines(broker),
        scheme={"amqp": "amqps", "stomp": "stomp+ssl", "tcp": "ssl"}.get(
            broker.url[0].scheme, broker.url[0].scheme
        ),
        services="\n".join(f"  {_key(queue)}: {{}}" for queue in wanted or ["*"]),
    )
    try:
        with open(env_file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.writelines(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Failure(f"Cannot write {error.filename}: {error.strerror}") from None
    found = f"Queues listed: {len(wanted)}" if wanted else "No request queue yet: it watches all"
    say(f"Wrote {output}, in observe mode. {found}.")
    if others := [queue for queue in queues if queue not in wanted]:
        say(f"Left out, as they do not look like request queues: {', '.join(others)}")
    say(f"Wrote the secrets to {env_file}. Every site needs the same FLEET_KEY.")
    say("Set each service's SLA and add your peers, then:")
    say(f"  set -a; . {shlex.quote(os.path.join('.', env_file))}; set +a")
    for command in ("doctor", "run"):
        say(f"  shedder {command} {shlex.quote(str(output))}")


def _valid(option: str, kind: Any, value: object) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise Failure(f"{option}: {first_cause(error)}") from None


def _broker(url: str, management: str | None, ca: Path | None) -> BrokerSettings:
    first = _valid("BROKER_URL", BrokerSettings, url).url[0]
    if first.is_rabbitmq and not management:
        host = f"[{first.host}]" if ":" in first.host else first.host
        management = f"https://{host}:15671" if first.encrypted else f"http://{host}:15672"
    section = {
        "url": url,
        "password": os.environ.get("BROKER_PASSWORD") if first.user else None,
        "management": management,
        "tls": {"ca": ca and ca.absolute()},
    }
    broker: BrokerSettings = _valid("--management or --ca", BrokerSettings, section)
    return broker


async def _queues(settings: BrokerSettings) -> list[str]:
    broker = await connect_any(settings)
    try:
        return await broker.queues()
    finally:
        await broker.close()


def _broker_lines(broker: BrokerSettings) -> str:
    urls = [_with_login(endpoint) for endpoint in broker.url]
    lines = [f"  url: {urls[0] if len(urls) == 1 else json.dumps(urls)}"]
    lines += [f"  management: {url}" for url in broker.management]
    if broker.tls.ca:
        lines.append(f"  tls: {{ca: {json.dumps(str(broker.tls.ca), ensure_ascii=False)}}}")
    return "\n".join(lines)


def _with_login(endpoint: Endpoint) -> str:
    if not endpoint.user:
        return str(endpoint)
    login = quote(endpoint.user, safe="") + (":${BROKER_PASSWORD}" if endpoint.password else "")
    return str(endpoint).replace("://", f"://{login}@", 1)


def _key(queue: str) -> str:
    if re.fullmatch(r"\w[\w.-]*", queue):
        return queue
    return yaml.safe_dump(queue, default_style='"', allow_unicode=True, width=10**6).strip()
