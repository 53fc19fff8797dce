"""Two sites, and what can be done to them. Each fault blocks until it is over."""

import asyncio
import random
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace

import stomp  # type: ignore[import-untyped]

from benchmarks.chaos import doomed
from benchmarks.chaos.traffic import AWAY, HOME, QUEUE
from benchmarks.fleet import AgentProcess, alike, fleet, start_together
from brokers.connect import connect
from simulations.proxy import Proxy, Way
from simulations.servers import Access
from simulations.servers.activemq import POLICY, ActiveMQ
from simulations.servers.base import HOST, START_TIMEOUT, Server
from simulations.servers.rabbitmq import RabbitMQ
from simulations.wan import Wan

RTT = 0.08
SITES = (HOME, AWAY)

# ActiveMQ has no alarm to switch on. It blocks producers when one queue has filled its memory.
MEMORY_MB = 64
BALLAST = "ballast"
HELD_IN_MEMORY = f"""
<policyEntry queue="{BALLAST}" producerFlowControl="false">
  <pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>
</policyEntry>"""


class Sites:
    """One site drains into the other for as long as they last."""

    def __init__(self, wan: Wan, agents: Mapping[str, AgentProcess], seed: int) -> None:
        self.wan = wan
        self.agents = agents
        self.random = random.Random(seed)
        self._rescue_after = 0.0
        self._drain = ""

    def configure(self, rescue_after: float) -> None:
        self._rescue_after = rescue_after
        for agent in self.agents.values():
            agent.configure(services=_services(rescue_after))
            agent.call("POST", "reload", {})

    def begin_drain(self) -> None:
        self._drain = self.agents[HOME].call("POST", "drains", {})["id"]

    def drain(self) -> dict[str, object]:
        return dict(self.agents[HOME].call("GET", f"drains/{self._drain}"))

    def reset(self) -> None:
        for link in self._some_links():
            link.reset()

    def black_hole(self, long: bool) -> None:
        self._cut(list(self.wan.links.values()), "both", long)

    def one_way_cut(self, long: bool) -> None:
        link = self.random.choice(list(self.wan.links.values()))
        self._cut([link], self.random.choice(("up", "down")), long)

    def kill_agent(self, site: str) -> None:
        self.agents[site].kill()
        self.agents[site].start()

    def kill_at(self, site: str, steps: Sequence[str]) -> None:
        """One run for each step, each finding what the one before has left."""
        agent = self.agents[site]
        usual = agent.program
        for step in steps:
            agent.kill()
            agent.program = [sys.executable, "-P", doomed.__file__, step]
            agent.launch()
            assert agent.process
            if (status := agent.process.wait(START_TIMEOUT)) != -signal.SIGKILL:
                raise RuntimeError(f"the agent ended with {status} before it was {step}")
        agent.program = usual
        self.kill_agent(site)

    def freeze_agent(self) -> None:
        process = self.agents[self.random.choice(SITES)].usage
        process.suspend()
        self._wait(long=self.random.random() < 0.5)
        process.resume()

    def lose_state(self) -> None:
        site = self.random.choice(SITES)
        self.agents[site].lose_state()
        self.agents[site].start()
        if site == HOME:
            self.begin_drain()

    def kill_broker(self, site: str) -> None:
        server = self._server(site)
        server.kill()
        server.start()

    def alarm(self) -> None:
        server = self._server(self.random.choice(SITES))
        assert isinstance(server, RabbitMQ | ActiveMQ)
        switch = server.alarm if isinstance(server, RabbitMQ) else partial(_ballast, server)
        switch(True)
        self._wait(long=True)
        switch(False)

    def _server(self, site: str) -> Server:
        server = self.wan.brokers[site].server
        assert server
        return server

    def _some_links(self) -> list[Proxy]:
        return self.random.sample(list(self.wan.links.values()), self.random.randint(1, 2))

    def _cut(self, links: list[Proxy], way: Way, long: bool) -> None:
        """Half of all cuts end in a reset, which loses what they had held up."""
        for link in links:
            link.cut(way)
        self._wait(long)
        reset = self.random.random() < 0.5
        for link in links:
            if reset:
                link.reset()
            link.heal()

    def _wait(self, long: bool) -> None:
        """Long is past `rescue_after`."""
        time.sleep(self.random.uniform(0.1, 0.8) + (self._rescue_after if long else 0))


def _ballast(server: ActiveMQ, on: bool) -> None:
    """Fill the broker's memory, or empty it again. Our own adapters would refuse to."""
    queue, megabytes = f"/queue/{BALLAST}", MEMORY_MB + 1
    client = stomp.Connection([(HOST, server.stomp_port)])
    received: SimpleQueue[object] = SimpleQueue()
    client.set_listener("ballast", SimpleNamespace(on_message=received.put))
    client.connect(wait=True)
    if on:
        for _ in range(megabytes):
            client.send(queue, "x" * 2**20)
        asyncio.run(_await_alarm(server.openwire))
    else:
        client.subscribe(queue, id="ballast")
        for _ in range(megabytes):
            received.get(timeout=START_TIMEOUT)
    client.disconnect()


async def _await_alarm(access: Access) -> None:
    broker = await connect(access.settings())
    try:
        async with asyncio.timeout(START_TIMEOUT):
            while not (await broker.health()).alarm:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
    finally:
        await broker.close()


def _services(rescue_after: float) -> dict[str, object]:
    # A rescue counts as a hop, and one request may meet many faults.
    return {QUEUE: {"sla": 10, "rescue_after": rescue_after, "max_hops": 10}}


@contextmanager
def two_sites(kind: str, seed: int, logs: Path | None) -> Iterator[Sites]:
    """Each site has a broker process of its own, so that one can crash alone."""
    with ExitStack() as stack:
        servers: dict[str, RabbitMQ | ActiveMQ] = {}
        for site in SITES:
            servers[site] = (
                RabbitMQ()
                if kind == "rabbitmq"
                else ActiveMQ(policies=POLICY + HELD_IN_MEMORY, memory=f"{MEMORY_MB} mb")
            )
            stack.callback(servers[site].close)
        start_together(list(servers.values()))
        brokers = {site: _access(server, kind) for site, server in servers.items()}
        wan = stack.enter_context(Wan(brokers, lambda *_: RTT))
        agents = stack.enter_context(fleet(alike(wan, services=_services(30)), logs))
        yield Sites(wan, agents, seed)


def _access(server: RabbitMQ | ActiveMQ, kind: str) -> Access:
    if isinstance(server, RabbitMQ):
        return server.site("prod")
    return server.stomp if kind == "activemq" else server.openwire
