"""Agents in this process, with producers and consumers, on memory or real brokers."""

import asyncio
from collections import Counter
from contextlib import suppress
from uuid import uuid4

import yaml
from msgspec.structs import replace

from brokers import wires
from brokers.connect import connect
from brokers.port import BrokerError
from config import load_settings
from shedder.agent import Agent
from tests.waiting import until

KEY = "a-key-for-tests-" * 2


def collect(stream):
    seen = []
    stream.subscribe(seen.append)
    return seen


class Consumer:
    """Serves one request at a time, each in `work` seconds, and answers echoes."""

    def __init__(self, broker, work, answers):
        self.broker, self.work, self.answers = broker, work, answers
        self.served, self.echoes = [], 0
        self.held = asyncio.Queue()

    async def run(self):
        while self.work is not None:
            request, acknowledge = await self.held.get()
            with suppress(BrokerError):
                if request.marks.get("shed_echo"):
                    self.echoes += 1
                    if self.answers:
                        await self.answer(request)
                    await acknowledge()
                    continue
                await asyncio.sleep(self.work)
                await acknowledge()
                self.served.append(request)

    async def answer(self, echo):
        plain = wires.Plain(correlation_id=wires.describe(echo).correlation_id)
        await self.broker.publish(echo.reply_to, [wires.build(b"", plain, self.broker.wire)])


class Running:
    def __init__(self, agent):
        self.agent, self.stopping = agent, asyncio.Event()
        self.task = asyncio.create_task(agent.run(self.stopping))

    async def stop(self):
        self.stopping.set()
        await self.task

    async def abandon(self):
        """End it at once, leaving undone whatever a clean stop would finish."""
        self.task.cancel()
        await asyncio.wait([self.task])


class Fleet:
    """Each fleet has a queue and an agent name of its own, so that fleets can share brokers."""

    def __init__(self, access, folder):
        self.access, self.folder = access, folder
        self.name = f"t{uuid4().hex[:8]}"
        self.queue = f"orders.{self.name}"
        self.running, self.clients, self.consumers = {}, {}, []
        self.sent = []
        self._tasks = []

    def __getitem__(self, label):
        return self.running[label].agent

    async def client(self, site):
        if site not in self.clients:
            settings = self.access[site].settings()
            self.clients[site] = await connect(settings, settings.url[0])
            await self.clients[site].declare(self.queue)
        return self.clients[site]

    def write(self, site, service=(), peers=None, label=None, **keys):
        """Save the site's settings. Its service is `orders`, with these keys."""
        peers = self.access.keys() - {site} if peers is None else peers
        settings = {
            "site": site,
            "agent": self.name,
            "broker": self.access[site].section(),
            "peers": peers if isinstance(peers, dict) else {p: self.access[p].url for p in peers},
            "fleet_key": KEY,
            "services": {"orders": {"sla": "2s", "queue": self.queue, **dict(service)}},
        }
        path = self.folder / f"{label or site}.yaml"
        path.write_text(yaml.safe_dump(settings | keys))
        return path

    def launch(self, label, terms=None):
        """Start an agent from its saved settings, without waiting for it."""
        path = self.folder / f"{label}.yaml"
        self.running[label] = Running(Agent(load_settings(path), path, terms))
        return self[label]

    async def start(self, *sites, service=(), **keys):
        """Start these sites' agents, and wait until each hears all the others."""
        for site in sites:
            await self.client(site)
            self.write(site, service, **keys)
            self.launch(site)
        await self.meeting(*sites)
        return [self[site] for site in sites]

    async def meeting(self, *labels):
        runs = lambda agent: {v.report.member for v in agent.fleet().agents}  # noqa: E731
        agents = [self[label] for label in labels]
        await self.until(lambda: all(a.ready and runs(a) >= {b.me for b in agents} for a in agents))

    async def stop(self, label):
        await self.running.pop(label).stop()

    async def abandon(self, label):
        await self.running.pop(label).abandon()

    async def until(self, condition, timeout=30.0):
        """Like `until`, but an agent's crash ends the wait with its own error."""

        def checked():
            for each in self.running.values():
                if each.task.done():
                    each.task.result()
            return condition()

        return await until(checked, timeout)

    async def reports_pass(self, agent, count):
        """Wait for this many more of its reports, to show that something does not happen."""
        seen = collect(agent.reports)
        await self.until(lambda: sum(r.member == agent.me and r.whole for r in seen) >= count)

    async def produce(self, site, count, queue=None, **fields):
        broker = await self.client(site)
        bodies = [str(len(self.sent) + n).encode() for n in range(count)]
        self.sent += bodies
        requests = [replace(wires.build(b, wires.Plain(), broker.wire), **fields) for b in bodies]
        await broker.publish(queue or self.queue, requests)

    async def consume(self, site, work=0.0, count=1, prefetch=1, answers=True):
        """Add consumers, and return a function that removes them. With no `work` they hang."""
        broker, cancels = await self.client(site), []
        for _ in range(count):
            consumer = Consumer(broker, work, answers)
            self.consumers.append((site, consumer))
            self._tasks.append(asyncio.create_task(consumer.run()))
            held = consumer.held
            cancels.append(
                await broker.consume(self.queue, lambda *r, q=held: q.put_nowait(r), prefetch)
            )

        async def leave():
            for cancel in cancels:
                await cancel()

        return leave

    def served(self, site=None):
        return [r for at, consumer in self.consumers if site in (None, at) for r in consumer.served]

    async def all_served(self, timeout=60.0):
        """Wait until every request has been served, and check that none was served twice."""
        await self.until(lambda: len(self.served()) >= len(self.sent), timeout)
        assert Counter(request.body for request in self.served()) == Counter(self.sent)

    async def depth(self, site, queue=None):
        queue = queue or self.queue
        return (await (await self.client(site)).sample([queue]))[queue].depth or 0

    def figures(self, label, about=None):
        """What one agent knows of `orders` at a site, by default its own."""
        agent = self[label]
        views = [
            v for v in agent.fleet().agents if v.report.member.site == (about or agent.me.site)
        ]
        return next((s for v in views for s in v.report.services if s.name == "orders"), None)

    async def close(self):
        try:
            await asyncio.gather(*(each.stop() for each in self.running.values()))
        finally:
            for task in self._tasks:
                task.cancel()
            for client in self.clients.values():
                await client.close()
