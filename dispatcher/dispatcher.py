"""The dispatcher as the agent sees it: orders go in, and `Moved` events come out."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from brokers.link import Link
from brokers.port import Broker, BrokerError
from config.settings import Service, Store
from dispatcher.admit import Admitter
from dispatcher.courier import Courier
from dispatcher.post import Post
from dispatcher.replies import Proxies, forward
from dispatcher.site import Site
from dispatcher.store import Depot
from dispatcher.take import Taker
from dispatcher.tasks import clock
from model import Member, Moved, Order, Report, Request, names

log = logging.getLogger(__name__)

TIDY_EVERY = 15.0
PATIENCE = 5.0


class Dispatcher:
    def __init__(
        self,
        me: Member,
        home: Link,
        post: Post,
        services: Mapping[str, Service],
        on_moved: Callable[[Moved], None],
        on_echo: Callable[[str, Request], None] | None = None,
        booked: Callable[[], Awaitable[None]] | None = None,
        store: Store | None = None,
    ) -> None:
        depot = Depot(store) if store else None
        self._site = site = Site(me, home, post, services, depot, on_moved, booked, on_echo)
        self.replies = Proxies(site, lambda proxy: forward(site, self._courier, proxy))
        self._courier: Courier = Courier(site, self.replies.provide)
        self._admitter = Admitter(site, self.replies)
        self._taker = Taker(site, self._courier)
        self._attached: Broker | None = None

    @property
    def paused(self) -> bool:
        """Stops taking. Parcels on their way, in either direction, still arrive."""
        return self._site.paused

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._site.paused = paused

    async def attach(self, broker: Broker) -> None:
        """Call for each new connection to the home broker."""
        if broker is not self._attached:
            self._attached = broker
            self._site.declared.clear()
            self.replies.disconnected()
            await self._courier.outbox.attach(broker)
            self._site.chores.spawn(self._resume_replies(broker))

    async def run(self) -> None:
        """Until cancelled. Without `stop` first, the parcels in the outbox wait for a rescue."""
        site = self._site
        try:
            while True:
                await asyncio.sleep(TIDY_EVERY)
                self._admitter.forget_expired()
                with suppress(BrokerError):
                    await self.replies.sweep(site.home.require())
        finally:
            site.stopping = True
            await site.work.cancel()
            await site.chores.cancel()

    async def stop(self, patience: float = PATIENCE) -> None:
        """Wait for receipts, rescue what gets none, and return the deferred requests."""
        site = self._site
        site.stopping = True
        await site.work.finish(patience)
        self._courier.sender.close("the agent stopped before the receipt came")
        await site.work.finish(patience if site.home.broker else 0)
        await self._return_deferred(site.services, patience)
        if not await site.work.finish(patience if site.home.broker else 0):
            log.warning("%d requests wait in the outbox for the next run", self.outbox().total())
        await site.post.flush()

    def configure(self, services: Mapping[str, Service]) -> None:
        site, queues = self._site, {service.queue for service in services.values()}
        gone = {name: old for name, old in site.services.items() if old.queue not in queues}
        site.services = services
        if gone:  # no order will ever come for what they have deferred
            site.work.spawn(self._return_deferred(gone, PATIENCE))

    def submit(self, order: Order) -> None:
        self._site.work.spawn(self._taker.carry_out(order, clock()))

    def heard(self, report: Report) -> None:
        """Call for every fresh report from a peer."""
        if old := self._site.hear(report):
            self._courier.sender.replaced(old)

    def outbox(self) -> Counter[str]:
        """How many of each service's requests are in the outbox."""
        counts = self._courier.counts()
        del counts[""]
        return counts

    def problems(self) -> dict[str, str]:
        """Why parcels or replies are held up, by service, or under "" for no one service."""
        held = self.replies.problem()
        return ({"": held} if held else {}) | self._courier.problems()

    async def _resume_replies(self, broker: Broker) -> None:
        # Listing queues can fail where all else works, so it must not hold up the connection.
        while broker is self._attached:
            with suppress(BrokerError):
                await self.replies.resume(broker)
                return
            await asyncio.sleep(TIDY_EVERY)

    async def _return_deferred(self, services: Mapping[str, Service], patience: float) -> None:
        shelves = {names.deferred(service.queue): name for name, service in services.items()}
        with suppress(BrokerError):
            for queue, sample in (await self._site.home.require().sample(list(shelves))).items():
                if sample.depth:
                    name = shelves[queue]
                    await self._taker.return_deferred(name, services[name], patience)
