"""Real agents on in-memory brokers, each with its own site.yaml, API and command line."""

import asyncio
import io
import json
import shlex
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import httpx
import yaml

from brokers import memory
from brokers.connect import connect
from config import load_settings
from console.cli import main
from console.server import serving
from model import Request
from shedder.agent import Agent
from simulations.servers import brokers_for
from simulations.servers.base import free_port
from simulations.wan import Wan
from tests.waiting import until


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def _main(arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(each) for each in arguments])
        except SystemExit as exit:
            return Ran(exit.code, out.getvalue(), err.getvalue())


async def shedder(*arguments):
    """Runs a command on another thread, so that agents on this loop can answer it."""
    return await asyncio.to_thread(_main, arguments)


@dataclass
class Site:
    file: Path
    agent: Agent
    url: str
    http: httpx.AsyncClient  # with the token
    broker: memory.Connection

    @property
    def server(self):
        return memory.SERVERS[self.agent.settings.broker.url[0].host]

    async def cli(self, *arguments):
        return await shedder(*arguments, "--config", self.file)

    async def get(self, path, **query):
        return (await self.http.get(path, params=query)).raise_for_status().json()

    async def publish(self, count, queue="orders"):
        await self.broker.publish(queue, [Request(b"%d" % n) for n in range(count)])

    async def consume(self, queue="orders", prefetch=10):
        """Gives the list that the requests served are added to."""
        served, acknowledging = [], set()

        def serve(request, acknowledge):
            served.append(request)
            acknowledging.add(task := asyncio.ensure_future(acknowledge()))
            task.add_done_callback(acknowledging.discard)

        await self.broker.consume(queue, serve, prefetch)
        return served


@asynccontextmanager
async def running(folder, changes=None, names=("london", "paris"), queues=("orders",)):
    """`changes` gives each site's own settings. Yields once every API is up."""
    async with AsyncExitStack() as stack:
        brokers = stack.enter_context(brokers_for("memory", names))
        wan, stop, sites = Wan(brokers, rtt=None), asyncio.Event(), []
        for name in names:
            settings = wan.site_yaml(name) | {
                "http": {"listen": free_port()},
                "services": {queue: {"sla": "3s"} for queue in queues},
            }
            file = folder / f"{name}.yaml"
            file.write_text(yaml.safe_dump(settings | (changes or {}).get(name, {})))
            agent = Agent(load_settings(file), file)
            broker = await connect(agent.settings.broker)
            stack.push_async_callback(broker.close)
            for queue in queues:
                await broker.declare(queue)
            url = await stack.enter_async_context(serving(agent))
            http = await stack.enter_async_context(httpx.AsyncClient(base_url=url, verify=False))
            sites.append(Site(file, agent, url, http, broker))
        agents = asyncio.gather(*(site.agent.run(stop) for site in sites))
        try:
            await until(
                lambda: (
                    agents.done() or all(s.agent.ready and s.agent.fleet().agents for s in sites)
                )
            )
            for site in sites:
                site.http.headers["Authorization"] = f"Bearer {site.agent.token}"
            yield sites
        finally:
            stop.set()
            await agents


async def acquainted(*sites):
    await until(lambda: all(len(site.agent.fleet().agents) == len(sites) for site in sites))


def exported(env_file):
    return dict(line.split("=", 1) for line in shlex.split(env_file.read_text()))
