"""Dispatchers joined by their posts, with no planner: the tests give the orders."""

import asyncio
import itertools
from contextlib import AsyncExitStack, asynccontextmanager
from uuid import uuid4

from msgspec.structs import replace
from pydantic import SecretStr

from brokers import wires
from brokers.connect import connect
from brokers.link import Link
from config.settings import Peer, Service
from dispatcher import Dispatcher, Post
from dispatcher.seal import read_header
from model import Member, Order, Report, Stamp, Ticket, names
from tests.waiting import until

KEY = SecretStr("a fleet key of thirty-two characters")
STAMP = Stamp(1, 0.0, 0.0)
ORDER_IDS = itertools.count(1)


def clock():
    return asyncio.get_running_loop().time()


class Node:
    """One site. `crash` and `start` give it a new run."""

    def __init__(self, fleet, site, access):
        self.fleet, self.site, self.access = fleet, site, access
        # Names of its own let many tests, and many sites, share a server.
        self.agent = f"t{uuid4().hex[:8]}"
        self.queue = f"orders.{self.agent}"
        self.settings = {"sla": 30, "queue": self.queue}
        self.keys, self.identity, self.store = [KEY], None, None
        self.moves, self.echoes, self.reports, self.notes = [], [], [], []
        self.wan = access  # how the others reach it
        self.tasks = []
        # Frames for which this is true are kept in `lost` instead of arriving.
        self.loses = lambda header: False
        self.lost, self.frames = [], []

    def configure(self, **settings):
        self.settings |= settings
        self.dispatcher.configure(self.services)

    @property
    def services(self):
        return {"orders": Service(**self.settings)}

    async def start(self):
        self.me = Member(self.site, self.agent, uuid4().hex)
        self.home = Link(self.access.settings())
        self.post = Post(
            self.me,
            self.home,
            self.keys,
            self.identity,
            on_report=self._heard,
            on_note=lambda *note: self.notes.append(note),
        )
        self.receive, self.post.receive = self.post.receive, self._receive
        self.dispatcher = Dispatcher(
            self.me,
            self.home,
            self.post,
            self.services,
            self.moves.append,
            on_echo=lambda service, echo: self.echoes.append(echo),
            store=self.store,
        )
        self.home.on_connect += [self.post.attach, self.dispatcher.attach]
        for other in self.fleet:
            if other is not self:
                self.post.add_peer(other.site, Peer.model_validate(other.wan.section()))
        runs = (self.dispatcher.run(), self.post.run(), self.home.run())
        self.tasks = [asyncio.create_task(run) for run in runs]
        await self.home.up()
        await until(lambda: all(route.connected for route in self.post.peers.values()))

    async def crash(self):
        tasks, self.tasks = self.tasks, []
        for task in tasks:
            task.cancel()
            await asyncio.wait([task])

    async def restart(self):
        await self.crash()
        await self.start()

    def _receive(self, frame):
        self.frames.append(frame)
        if self.loses(read_header(frame)[0]):
            self.lost.append(frame)
        else:
            self.receive(frame)

    def _heard(self, report, stamps):
        self.reports.append(report)
        self.dispatcher.heard(report)

    def report(self):
        report = Report(
            member=self.me, seq=1, clock=clock(), every=60, services=(), wire=self.client.wire
        )
        self.post.report(report, lambda site: [STAMP])

    async def greet(self, other):
        """Report until `other` has heard this run."""

        def heard():
            self.report()
            return any(report.member == self.me for report in other.reports)

        await until(heard)

    def ticket(self):
        return Ticket(self.me, self.client.wire, clock(), 0.0)

    async def order(self, to, count=1000, reason="overload", **more):
        """Give an order, and return its "done"."""
        to = to.ticket() if isinstance(to, Node) else to
        order = Order(
            id=next(ORDER_IDS), service="orders", count=count, reason=reason, to=to, **more
        )
        self.dispatcher.submit(order)
        done = await until(lambda: [m for m in self.told("done") if m.order == order.id])
        assert len(done) == 1
        return done[0]

    async def shed(self, to, count, **more):
        """Order until `count` have been looked at, and wait for the outbox to empty."""
        goal = self.count("taken") + self.count("done") + count

        async def finished():
            left = goal - self.count("taken") - self.count("done")
            self.last = await self.order(to, left, **more)
            return self.count("taken") + self.count("done") >= goal

        await until(finished)
        await self.settled()
        return self.last

    async def settled(self):
        await until(lambda: not self.dispatcher.outbox())

    def told(self, outcome):
        return [moved for moved in self.moves if moved.outcome == outcome]

    def count(self, outcome):
        return sum(moved.count for moved in self.told(outcome))

    def request(self, body, plain=None, **fields):
        return replace(wires.build(body, plain or wires.Plain(), self.client.wire), **fields)

    async def fill(self, count, first=0, queue=None, **fields):
        sent = [self.request(b"%d" % n, **fields) for n in range(first, first + count)]
        await self.client.publish(queue or self.queue, sent)
        return [request.body for request in sent]

    async def depth(self, queue=None):
        queue = queue or self.queue
        return (await self.client.sample([queue]))[queue].depth or 0

    async def read(self, count, queue=None):
        """Consume exactly `count` requests, and check that there are no more."""
        queue, got = queue or self.queue, []

        async def enough():
            if not await self.depth(queue):
                return len(got) >= count
            batch = await self.client.take(queue, 5000, 2**30)
            got.extend(batch.requests)
            await batch.commit(names.outbox(self.agent), [])
            return False

        await until(enough)
        assert len(got) == count
        return got

    async def bodies(self, count, queue=None):
        return [request.body for request in await self.read(count, queue)]


@asynccontextmanager
async def running(accesses, prepare=None):
    fleet = []
    fleet += [Node(fleet, site, access) for site, access in accesses.items()]
    async with AsyncExitStack() as stack:
        for node in fleet:
            node.client = await connect(node.access.settings())
            stack.push_async_callback(node.client.close)
            stack.push_async_callback(node.crash)
            await node.client.declare(node.queue)
            if prepare:
                prepare(node)
        await asyncio.gather(*(node.start() for node in fleet))
        yield fleet


def flagged(requests):
    return sum("shed_maybe_duplicate" in request.marks for request in requests)
