"""`shedder demo`."""

import asyncio
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from config import parse_duration
from config.settings import Log
from console.logs import start_logging
from console.output import Failure
from console.server import serving
from simulations.demo.fleet import HOT, RTT, SITES, Demo
from simulations.demo.view import INTRODUCTION, WIDTH, View
from simulations.interrupts import treat_signals_as_ctrl_c
from simulations.servers import MissingServer, brokers_for
from simulations.wan import Wan

SHORTEST, LONGEST = 1.0, 3600.0


class Kind(StrEnum):
    memory = "memory"
    activemq = "activemq"
    openwire = "openwire"
    rabbitmq = "rabbitmq"


def _duration(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if not SHORTEST <= seconds <= LONGEST:
        raise typer.BadParameter("expected a duration from 1s to 1h")
    return seconds


def demo(
    duration: Annotated[
        str, typer.Option("--for", metavar="DURATION", help="How long the load lasts.")
    ] = "20s",
    broker: Annotated[
        Kind, typer.Option(help="Any but memory starts private servers (make brokers).")
    ] = Kind.memory,
) -> None:
    """Watch three sites ride out a spike, with Shedder and without."""
    seconds = _duration(duration)
    console = Console(highlight=False)
    console.width = min(console.width, WIDTH)
    start_logging("demo", Log(level="error"))
    treat_signals_as_ctrl_c()
    console.print(INTRODUCTION)
    if broker != Kind.memory:
        console.print(f"Starting {broker} on loopback, with {RTT * 1000:g}ms between sites.")
    try:
        with (
            brokers_for(broker.value, SITES, timed=True) as brokers,
            Wan(brokers, lambda *_: RTT) as wan,
            tempfile.TemporaryDirectory(prefix="shedder-demo-") as state,
        ):
            asyncio.run(_show(wan, seconds, Path(state), console))
    except MissingServer as error:
        raise Failure(str(error)) from None
    except KeyboardInterrupt:
        raise typer.Exit(130) from None


async def _show(wan: Wan, duration: float, state: Path, console: Console) -> None:
    fleet = Demo(wan, duration, state)
    view = View(fleet, console)
    agent, stop = fleet.agents[HOT], asyncio.Event()
    finished = False
    try:
        async with serving(agent) as url, asyncio.TaskGroup() as group:
            for each in fleet.agents.values():
                group.create_task(each.run(stop))
            await agent.opened.wait()
            console.out(f"Dashboard: {url}/#token={agent.token}\n")
            following = group.create_task(view.follow())
            await fleet.play()
            following.cancel()
            stop.set()
        finished = True
    finally:
        view.conclude(finished)
