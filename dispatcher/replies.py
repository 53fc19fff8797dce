"""Proxy queues, which collect the replies to moved requests, and the way from them to home."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from uuid import uuid4

from brokers import wires
from brokers.link import Link
from brokers.port import Acknowledge, Broker, BrokerError, Cancel, NoSuchQueue, Refused
from dispatcher import matching
from dispatcher.addresses import WayBack, is_proxy_of
from dispatcher.courier import Courier
from dispatcher.parcel import MAX_INLINE, Label, Parcel, split
from dispatcher.requesters import Requesters, made_on_use, ticket_along
from dispatcher.send import Terms
from dispatcher.site import Site
from dispatcher.tasks import clock
from model import Request, Sample, Ticket, names

log = logging.getLogger(__name__)

MOST_PROXIES = 1000
PREFETCH = 200
RETRY = 0.25
RESCUE_AFTER = 30.0
# How long we listen to a proxy once every request that names it has left its queue, and at most.
# The first is for consumers that acknowledge early or work long. The second applies instead
# while more than half of the places are used.
LINGER = 3600.0
CROWDED_LINGER = 300.0
LONGEST_IDLE = 86_400.0
# Until then, a sample may not show the requests that have just been published.
SETTLE = 10.0
# On ActiveMQ a late reply can make a proxy again that went before this run began.
LIST_EVERY = 300.0
UNSENT = f"{names.PREFIX}unsent-replies"
NOT_FOR_REPLIES = (names.outbox(""), names.deferred(""), names.parked(""))

Delivery = tuple[Request, Acknowledge]


@dataclass(eq=False)
class Proxy:
    name: str
    used_at: float
    # The queues that may hold requests naming it, and the `served` total that is past them all.
    awaited: dict[str, int | None]
    ready: asyncio.Lock = field(default_factory=asyncio.Lock)
    cancel: Cancel | None = None
    replies: list[Delivery] = field(default_factory=list)
    forwarding: bool = False
    problem: str | None = None

    @cached_property
    def way(self) -> WayBack:
        return WayBack.read(self.name)


@dataclass
class Consumed:
    """Replies that a consumer holds, as a batch that the outbox can store."""

    home: Link
    deliveries: Sequence[Delivery]

    @property
    def requests(self) -> list[Request]:
        return [reply for reply, _ in self.deliveries]

    async def commit(
        self, queue: str, parcels: Sequence[Request], hand_back: Collection[int] = ()
    ) -> None:
        await self.home.require().publish(queue, parcels)
        await asyncio.gather(*(acknowledge() for _, acknowledge in self.deliveries))

    async def hand_back(self) -> None:
        """They stay with the consumer."""


class Proxies:
    def __init__(self, site: Site, forward: Callable[[Proxy], Awaitable[None]]) -> None:
        self._site, self._forward = site, forward
        self._proxies: dict[str, Proxy] = {}
        self._requesters = Requesters(site)
        self._unwatched = False  # there may be proxy queues that we do not listen to
        self._listed_at = 0.0
        self.relayed = 0  # replies that reached a requester here
        self.dropped = 0  # replies whose requester had gone

    def problem(self) -> str | None:
        return next((proxy.problem for proxy in self._proxies.values() if proxy.problem), None)

    def disconnected(self) -> None:
        for proxy in self._proxies.values():
            proxy.cancel, proxy.replies, proxy.problem = None, [], None

    async def resume(self, broker: Broker) -> None:
        """Listen again, also to the proxies that an earlier run made."""
        for proxy in list(self._proxies.values()):
            await self._open(broker, proxy)
        await self._adopt(broker, MOST_PROXIES // 2)

    async def provide(
        self, queue: str, requests: Sequence[Request], may_refuse: bool = False
    ) -> Sequence[Request]:
        """The requests as they should be published to `queue`, with their proxies in place."""
        site, broker, agent = self._site, self._site.home.require(), self._site.me.agent
        relays = any(s.queue == queue and s.replies == "relay" for s in site.services.values())
        places = MOST_PROXIES // 2 - len(self._proxies) if relays and not site.stopping else 0
        requests = await matching.prepare(broker, site.me, queue, requests, max(places, 0))
        addresses = {queue, *(request.reply_to for request in requests if request.reply_to)}
        wanted = {address for address in addresses if is_proxy_of(address, agent)}
        new = wanted - self._proxies.keys()
        if new and len(self._proxies) + len(new) > MOST_PROXIES:
            if may_refuse:
                raise BrokerError(f"it relays to no more than {MOST_PROXIES} reply addresses")
            # These have nowhere else to go. A sweep finds their replies.
            self._unwatched = True
            for name in new:
                await broker.declare(name)
            wanted -= new
        proxies = [self._proxies.setdefault(name, Proxy(name, 0.0, {})) for name in wanted]
        for proxy in proxies:
            proxy.used_at = clock()
            if proxy.name != queue:
                proxy.awaited[queue] = None
        await asyncio.gather(*(self._open(broker, proxy) for proxy in proxies))
        return requests

    async def deliver(self, address: str, replies: Sequence[Request]) -> None:
        """Publish replies as a consumer here would have."""
        broker = self._site.home.require()
        if address.removeprefix("queue://").startswith(NOT_FOR_REPLIES):
            self._drop(address, replies, "it is one of Shedder's own queues")
            return
        try:
            try:
                await broker.publish(address, replies)
            except NoSuchQueue:
                if not made_on_use(broker, address):
                    raise
                await broker.declare(address)
                await broker.publish(address, replies)
            self.relayed += len(replies)
        except NoSuchQueue:
            self._drop(address, replies, "it is gone")

    def _drop(self, address: str, replies: Sequence[Request], why: str) -> None:
        log.info("dropped %d replies to %r: %s", len(replies), address, why)
        self.dropped += len(replies)

    async def sweep(self, broker: Broker) -> None:
        """Stop listening to idle proxies, look for late replies, and delete needless proxies."""
        queues = {queue for proxy in self._proxies.values() for queue in proxy.awaited}
        began = clock()
        samples = await broker.sample(list(queues)) if queues else {}
        for proxy in list(self._proxies.values()):
            if proxy.used_at < began - SETTLE:
                _note_progress(proxy, samples, began)
            if _spent(proxy, began, crowded=len(self._proxies) > MOST_PROXIES // 2):
                await self._retire(proxy)
        if self._unwatched or began - self._listed_at > LIST_EVERY:
            await self._adopt(broker, 0)
        for name in await self._requesters.needless():
            await self._delete(broker, name)

    async def _adopt(self, broker: Broker, most_empty: int) -> None:
        """Listen to every proxy queue that holds replies, and to so many that hold none."""
        self._listed_at = clock()
        found = [
            name
            for name in await broker.queues()
            if is_proxy_of(name, self._site.me.agent) and name not in self._proxies
        ]
        samples = await broker.sample(found) if found else {}
        empty = [name for name in found if not samples[name].depth]
        wanted = [name for name in found if samples[name].depth] + empty[:most_empty]
        wanted = wanted[: max(0, MOST_PROXIES - len(self._proxies))]
        self._unwatched |= len(wanted) < len(found)
        self._requesters.watch(set(found).difference(wanted))
        queues = [service.queue for service in self._site.services.values()]
        for name in wanted:
            proxy = self._proxies.setdefault(name, Proxy(name, clock(), dict.fromkeys(queues)))
            await self._open(broker, proxy)

    async def _open(self, broker: Broker, proxy: Proxy) -> None:
        async with proxy.ready:
            self._proxies[proxy.name] = proxy
            if proxy.cancel is None:
                await broker.declare(proxy.name)
                handler = partial(self._replied, proxy)
                proxy.cancel = await broker.consume(proxy.name, handler, PREFETCH)

    async def _retire(self, proxy: Proxy) -> None:
        async with proxy.ready:
            self._unwatched = True  # for good: on ActiveMQ a reply makes a deleted proxy again
            self._requesters.retired(proxy.name)
            cancel, proxy.cancel = proxy.cancel, None
            try:
                if cancel:
                    await cancel()
            finally:
                proxy.replies = []
                del self._proxies[proxy.name]

    async def _delete(self, broker: Broker, name: str) -> None:
        if name not in self._proxies:
            # Listed meanwhile, so that a request that names it waits, and then makes it again.
            self._proxies[name] = proxy = Proxy(name, clock(), {})
            async with proxy.ready:
                try:
                    await broker.delete(name)
                finally:
                    del self._proxies[name]

    def _replied(self, proxy: Proxy, reply: Request, acknowledge: Acknowledge) -> None:
        proxy.used_at = clock()
        proxy.replies.append((matching.restore(reply, proxy.way.address), acknowledge))
        if not proxy.forwarding:
            proxy.forwarding = True
            self._site.chores.spawn(self._drain(proxy))

    async def _drain(self, proxy: Proxy) -> None:
        try:
            while proxy.replies and not self._site.stopping:
                if proxy.way.starts_at(self._site.me):
                    await self._site.work.spawn(self._hand_over(proxy))
                else:
                    await self._forward(proxy)
        finally:
            proxy.forwarding = False

    async def _hand_over(self, proxy: Proxy) -> None:
        """One try at giving a proxy's replies to a requester at this site."""
        waiting = proxy.replies
        taken = _writable(proxy)
        done: Collection[int] = range(len(taken))
        try:
            await self.deliver(proxy.way.address, [reply for reply, _ in taken])
        except BrokerError as error:
            done = error.accepted if isinstance(error, Refused) else ()
            waiting[:0] = [delivery for at, delivery in enumerate(taken) if at not in done]
            proxy.problem = f"replies are held up: {error}"
        with suppress(BrokerError):
            await asyncio.gather(*(taken[at][1]() for at in done))
        if len(done) < len(taken):
            await asyncio.sleep(RETRY)
            proxy.problem = None


def _writable(proxy: Proxy) -> list[Delivery]:
    """Take the replies that wait. Those that cannot be written again stay with the consumer."""
    for reply, _ in proxy.replies:
        if reply.pinned:
            proxy.problem = f"a reply is kept in {proxy.name}: {reply.pinned}"
    taken = [delivery for delivery in proxy.replies if not delivery[0].pinned]
    proxy.replies.clear()
    return taken


def _note_progress(proxy: Proxy, samples: dict[str, Sample], now: float) -> None:
    for queue, past in list(proxy.awaited.items()):
        sample = samples.get(queue, Sample())
        held = None if sample.depth is None else sample.depth + (sample.in_flight or 0)
        if sample.missing or held == 0 or (past is not None and (sample.served or 0) >= past):
            del proxy.awaited[queue]
            proxy.used_at = now
        elif past is None and held is not None and sample.served is not None:
            proxy.awaited[queue] = sample.served + held


def _spent(proxy: Proxy, now: float, crowded: bool) -> bool:
    linger = min(LINGER, CROWDED_LINGER) if crowded else LINGER
    idle = now - proxy.used_at
    return not proxy.forwarding and idle > (LONGEST_IDLE if proxy.awaited else linger)


async def forward(site: Site, courier: Courier, proxy: Proxy) -> None:
    """One try at sending a proxy's replies to the reachable site nearest their requester."""
    issued, ticket = clock(), ticket_along(site, proxy.way)
    if ticket:
        with suppress(BrokerError, TimeoutError):
            async with asyncio.timeout(1):
                await courier.outbox.prove()
                await courier.room(proxy.name, ticket)
            await site.work.spawn(_send(site, courier, proxy, Terms(ticket, issued, RESCUE_AFTER)))
            return
    await asyncio.sleep(RETRY)


def _obstacle(reply: Request, ticket: Ticket) -> str | None:
    return "it is too large" if len(reply.body) > MAX_INLINE else wires.obstacle(reply, ticket.wire)


async def _send(site: Site, courier: Courier, proxy: Proxy, terms: Terms) -> None:
    waiting, taken = proxy.replies, _writable(proxy)
    going: list[Request] = []
    unsent: list[Request] = []
    for reply, _ in taken:
        # Left in the proxy queue, such replies would fill our prefetch and hold back the rest.
        if why := _obstacle(reply, terms.ticket):
            proxy.problem = f"a reply is kept in {UNSENT}: {why}"
        (unsent if why else going).append(reply)
    label = partial(Label, sender=site.me, service="", taken_at=time.time(), relay=True)
    home = partial(label, fate="reply", queue=proxy.name, helper=terms.ticket.helper)
    aside = partial(label, fate="stay", queue=UNSENT)
    parcels = [
        await Parcel.pack(labelled(id=uuid4().hex, count=len(part)), part)
        for labelled, replies in ((home, going), (aside, unsent))
        for part in split(replies)
    ]
    try:
        await courier.outbox.store(Consumed(site.home, taken), parcels)
    except BrokerError:
        # If the connection has gone, so has this list, and the broker delivers them again.
        waiting[:0] = taken
        await asyncio.sleep(RETRY)
        return
    for parcel in parcels:
        courier.dispatch(parcel, None, terms)
