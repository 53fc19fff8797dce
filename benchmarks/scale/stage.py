"""A real broker with idle consumers, a real agent beside it, and a crowd of other sites."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.fleet import AgentProcess, fleet
from benchmarks.scale.crowd import HOME, Crowd
from brokers.connect import connect
from brokers.port import Acknowledge, Broker
from model import Request
from simulations.load import ensure_queue
from simulations.proxy import Proxy
from simulations.servers import Access

AWAY = "away"
PATIENCE = 90.0
PREFETCH = 100
SETTLE = 10.0  # for the broker's first statistics, and for what an agent does only at its start


def service_names(count: int) -> list[str]:
    return [f"service-{number:03}" for number in range(count)]


def other_sites(sites: int) -> list[str]:
    return [f"site-{number:03}" for number in range(1, sites)]


@asynccontextmanager
async def connected(access: Access) -> AsyncIterator[Broker]:
    broker = await connect(access.settings())
    try:
        yield broker
    finally:
        await broker.close()


@asynccontextmanager
async def served(access: Access, services: Sequence[str]) -> AsyncIterator[Broker]:
    """A queue for each service, with a consumer that takes no time."""
    async with connected(access) as broker, asyncio.TaskGroup() as acknowledgements:

        async def finish(acknowledge: Acknowledge) -> None:
            await acknowledge()

        def serve(request: Request, acknowledge: Acknowledge) -> None:
            acknowledgements.create_task(finish(acknowledge))

        for service in services:
            await ensure_queue(broker, service)
            await broker.consume(service, serve, PREFETCH)
        yield broker


@dataclass
class Stage:
    agent: AgentProcess
    sites: int
    links: list[Proxy]  # from the agent to the crowd's broker, and from the crowd to the agent's

    async def fresh_sites(self) -> int:
        view = await asyncio.to_thread(self.agent.call, "GET", "fleet?limit=0")
        absent = "silent", "unreachable", "unknown"
        return sum(site["state"] not in absent for site in view["sites"])

    async def assembled(self) -> None:
        async with asyncio.timeout(PATIENCE):
            while await self.fresh_sites() < self.sites:  # noqa: ASYNC110
                await asyncio.sleep(1)


@asynccontextmanager
async def stage(
    brokers: dict[str, Access],
    sites: int,
    services: Sequence[str],
    sla: float,
    logs: Path | None = None,
    **keys: object,
) -> AsyncIterator[Stage]:
    """The agent has a connection to each of the other sites, and has heard from them all."""
    others, key = other_sites(sites), secrets.token_hex(32)
    settings = {
        "site": HOME,
        "broker": brokers[HOME].section(),
        "fleet_key": key,
        "services": {name: {"sla": f"{sla:g}s"} for name in services},
    }
    async with AsyncExitStack() as stack:
        links = []
        if others:
            links = [stack.enter_context(Proxy(brokers[at].port, 0)) for at in (AWAY, HOME)]
            settings["peers"] = dict.fromkeys(others, brokers[AWAY].via(links[0].port).url)
            own = await stack.enter_async_context(connected(brokers[AWAY]))
            home = await stack.enter_async_context(connected(brokers[HOME].via(links[1].port)))
            crowd = asyncio.create_task(Crowd(others, services, sla, key).play(own, home))
            stack.callback(crowd.cancel)
        agents = await asyncio.to_thread(stack.enter_context, fleet({HOME: settings | keys}, logs))
        built = Stage(agents[HOME], sites, links)
        await built.assembled()
        yield built


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


async def cpu_percent(seconds: float, *processes: psutil.Process) -> list[float]:
    """Each one's use of one core, over the next `seconds`."""
    began, before = time.monotonic(), [cpu_seconds(process) for process in processes]
    await asyncio.sleep(seconds)
    scale = 100 / (time.monotonic() - began)
    return [round((cpu_seconds(p) - b) * scale, 1) for p, b in zip(processes, before, strict=True)]


def megabytes(process: psutil.Process) -> int:
    return round(float(process.memory_info().rss) / 1e6)
