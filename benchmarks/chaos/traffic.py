"""A steady producer at one site and a quick consumer at another, who outlast broker crashes."""

import asyncio
from contextlib import suppress
from functools import partial

from brokers.link import Link
from brokers.port import Acknowledge, Broker, BrokerError
from model import Request
from simulations.load import ensure_queue
from simulations.servers import Access
from simulations.tally import Tally

QUEUE = "orders"
HOME, AWAY = "sender", "helper"
SIZE = 200
TICK = 0.05
PREFETCH = 1000
MOST_AWAITED = 20_000  # the producer waits rather than build a backlog that outlasts the faults


class Traffic:
    def __init__(self, home: Access, away: Access, rate: float) -> None:
        self.tally = Tally()
        self.flowing = asyncio.Event()
        self._batch = max(1, round(rate * TICK))
        self._sending = asyncio.Lock()
        self._acks: asyncio.Queue[Acknowledge] = asyncio.Queue()
        self._home = Link(home.settings(), partial(ensure_queue, queue=QUEUE))
        self._away = Link(away.settings(), partial(self._subscribe, AWAY))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for job in (self._home.run, self._away.run, self._produce, self._acknowledge):
                group.create_task(job())

    async def halt(self) -> None:
        self.flowing.clear()
        async with self._sending:
            pass

    async def serve_at_home(self) -> None:
        await self._subscribe(HOME, await self._home.up())

    async def all_consumed(self) -> bool:
        """Whether both sites' queues are empty, so that no further copy will turn up."""
        try:
            for link in (self._home, self._away):
                sample = (await link.require().sample([QUEUE]))[QUEUE]
                if sample.depth != 0:
                    return False
        except BrokerError:
            return False
        return self._acks.empty()

    async def _produce(self) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            broker = await self._home.up()
            await self.flowing.wait()
            began = clock()
            if self.tally.awaited < MOST_AWAITED:
                async with self._sending:
                    await self._send(broker)
            await asyncio.sleep(began + TICK - clock())

    async def _send(self, broker: Broker) -> None:
        """Never sends a request twice. One that was not confirmed may arrive, but need not."""
        first = len(self.tally.entries)
        batch = [self.tally.issue(HOME, 0, 0, SIZE, broker.wire) for _ in range(self._batch)]
        with suppress(BrokerError):
            await broker.publish(QUEUE, batch)
            self.tally.confirm(range(first, first + len(batch)))

    async def _subscribe(self, site: str, broker: Broker) -> None:
        def receive(request: Request, acknowledge: Acknowledge) -> None:
            self.tally.serve(site, request)
            self._acks.put_nowait(acknowledge)

        await ensure_queue(broker, QUEUE)
        await broker.consume(QUEUE, receive, PREFETCH)

    async def _acknowledge(self) -> None:
        while True:
            acknowledge = await self._acks.get()
            with suppress(BrokerError):
                await acknowledge()
