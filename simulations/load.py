"""Producers and consumers that play a scenario's requests on brokers, in real time."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import NamedTuple

from brokers.connect import connect
from brokers.port import Acknowledge, Broker
from model import Request
from simulations.scenario import Scenario
from simulations.servers import Access
from simulations.tally import Tally
from simulations.workload import requests

PATIENCE = 15.0  # with no request served for this long, the rest are taken for lost


class _Due(NamedTuple):
    number: int
    at: float
    request: Request


async def ensure_queue(broker: Broker, queue: str) -> None:
    """Unlike `declare`, this accepts a queue that has been given an expiry."""
    if (await broker.sample([queue]))[queue].missing:
        await broker.declare(queue)


class Load:
    """One playing of a scenario. A service's queue is its name after `prefix`."""

    def __init__(self, scenario: Scenario, brokers: Mapping[str, Access], prefix: str = "") -> None:
        self.scenario = scenario
        self.tally = Tally()
        self.delays: list[float] = []  # how much later than planned each send and each ack came
        self._brokers = brokers
        self._prefix = prefix
        self._clock = asyncio.get_running_loop().time

    async def play(self, start: float, least: float = 0.0, most: float = math.inf) -> None:
        """Attach the consumers now, and begin the load at `start` on the event loop's clock.

        Ends when every request has been served, from `least` to `most` seconds after the load.
        """
        async with AsyncExitStack() as stack:
            producing = await self._connect(stack)
            consuming = await self._connect(stack)
            async with asyncio.TaskGroup() as group:
                pools = []
                for site, service in self.scenario.places():
                    await ensure_queue(producing[site], self._prefix + service)
                    pools.append(
                        group.create_task(self._pool(consuming[site], site, service, start))
                    )
                await self._produce(producing, start)
                ended = self._clock()
                await self._await_served(ended + most)
                await self._sleep_until(ended + least)
                for pool in pools:
                    pool.cancel()

    async def _connect(self, stack: AsyncExitStack) -> dict[str, Broker]:
        brokers = {}
        for site, access in self._brokers.items():
            brokers[site] = await connect(access.settings())
            stack.push_async_callback(brokers[site].close)
        return brokers

    async def _sleep_until(self, moment: float) -> None:
        await asyncio.sleep(moment - self._clock())

    async def _produce(self, brokers: Mapping[str, Broker], start: float) -> None:
        unsent: dict[tuple[str, str], list[_Due]] = {}

        async def send(site: str, service: str) -> None:
            """What falls due while a publish is under way goes together in the next one."""
            while batch := unsent[site, service]:
                unsent[site, service] = []
                self.delays += [self._clock() - due.at for due in batch]
                await brokers[site].publish(self._prefix + service, [due.request for due in batch])
                self.tally.confirm(due.number for due in batch)
            del unsent[site, service]

        async with asyncio.TaskGroup() as sends:
            for number, (at, site, name, work) in enumerate(requests(self.scenario)):
                await self._sleep_until(start + at)
                service, wire = self.scenario.services[name], brokers[site].wire
                request = self.tally.issue(site, service.sla, work, service.size, wire)
                if (site, name) not in unsent:
                    sends.create_task(send(site, name))
                unsent.setdefault((site, name), []).append(_Due(number, start + at, request))

    async def _await_served(self, deadline: float) -> None:
        served, progressed = self.tally.served, self._clock()
        while self.tally.awaited and self._clock() < min(deadline, progressed + PATIENCE):
            await asyncio.sleep(0.1)
            if self.tally.served > served:
                served, progressed = self.tally.served, self._clock()

    async def _pool(self, broker: Broker, site: str, service: str, start: float) -> None:
        """One queue's consumers, who come and go as the scenario says."""
        place = self.scenario.sites[site][service]
        present: list[_Consumer] = []
        async with asyncio.TaskGroup() as group:
            for at, count in place.consumers.items():
                if at:
                    await self._sleep_until(start + at)
                while len(present) > count:
                    present.pop().leave()
                while len(present) < count:
                    present.append(_Consumer())
                    queue = self._prefix + service
                    group.create_task(self._work(present[-1], broker, site, queue, place.prefetch))

    async def _work(
        self, consumer: "_Consumer", broker: Broker, site: str, queue: str, prefetch: int
    ) -> None:
        cancel = await broker.consume(queue, consumer.receive, prefetch)
        while delivery := await consumer.next():
            request, acknowledge = delivery
            done_at = self._clock() + self.tally.serve(site, request)
            await self._sleep_until(done_at)
            await acknowledge()
            self.delays.append(self._clock() - done_at)
        await cancel()


class _Consumer:
    """Works on one request at a time. Told to leave, it finishes that one and begins no other."""

    def __init__(self) -> None:
        self._prefetched: asyncio.Queue[tuple[Request, Acknowledge] | None] = asyncio.Queue()
        self._leaving = False

    def receive(self, request: Request, acknowledge: Acknowledge) -> None:
        self._prefetched.put_nowait((request, acknowledge))

    def leave(self) -> None:
        self._leaving = True
        self._prefetched.put_nowait(None)

    async def next(self) -> tuple[Request, Acknowledge] | None:
        delivery = await self._prefetched.get()
        return None if self._leaving else delivery
