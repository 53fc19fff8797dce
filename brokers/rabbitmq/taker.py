"""Takes requests from the head of a queue. Each batch has a channel to itself."""

import asyncio
import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from itertools import accumulate

from msgspec.structs import replace
from pika import spec

from brokers.port import BrokerError, Refused
from brokers.rabbitmq import properties
from brokers.rabbitmq.channel import Channel, Delivery, Rejected, refusal
from brokers.rabbitmq.footprint import Footprint
from brokers.rabbitmq.management import Management
from brokers.rabbitmq.publisher import Publisher
from brokers.rabbitmq.sampler import OUR_CONSUMER, Sampler
from brokers.rabbitmq.wear import Wear
from model import Request

# Beyond this many a consumer is much cheaper than gets, though it blinds us to `served`.
MOST_GETS = {"classic": 500, "quorum": 32}
LARGEST_PREFETCH = 65535
GROWTH = 8  # sizes are unknown until seen, so each wave is at most this many times all before
SILENCE = 0.05  # after which we look whether other consumers have had the rest
LONGEST_CONSUME = 100  # in silences
SETTLE_TIMEOUT = 2.0
RETRY = 1.0
IDLE_CHANNELS = 8
ROOM_FOR_MARKS = 4096


class Taker:
    def __init__(
        self,
        open_channel: Callable[[], Awaitable[Channel]],
        management: Management,
        footprints: defaultdict[str, Footprint],
        sampler: Sampler,
        publisher: Publisher,
        wear: Wear,
    ) -> None:
        self.management = management
        self.footprints = footprints
        self.sampler = sampler
        self.publisher = publisher
        self.wear = wear
        self.batches: set[Taken] = set()
        self._open_channel = open_channel
        self._idle: list[Channel] = []

    async def take(self, queue: str, limit: int, max_bytes: int, dead: bool) -> "Taken":
        self._idle = [channel for channel in self._idle if not channel.error]
        channel = self._idle.pop() if self._idle else await self._open_channel()
        batch = Taken(self, channel, queue)
        try:
            await batch.fill(limit, max_bytes, dead)
        except BaseException as error:
            channel.close()
            if isinstance(error, Rejected):
                await self.wear.survived(queue, past_returns=False)
                raise refusal(error) from None
            raise
        if batch.requests:
            self.batches.add(batch)
        else:
            self.release(channel)
        return batch

    def release(self, channel: Channel) -> None:
        channel.on_end = lambda error: None
        if len(self._idle) < IDLE_CHANNELS:
            self._idle.append(channel)
        else:
            channel.close()

    async def close(self) -> None:
        """Closing the connection would return what we hold, however worn it is."""
        for batch in list(self.batches):
            with suppress(BrokerError):
                await batch.hand_back()
            if batch.retrying:
                batch.retrying.cancel()


class Taken:
    def __init__(self, taker: Taker, channel: Channel, queue: str) -> None:
        self.requests: list[Request] = []
        self.retrying: asyncio.Task[None] | None = None
        self._taker = taker
        self._channel = channel
        self._queue = queue
        self._ours = taker.footprints[queue]
        self._deliveries: list[Delivery] = []
        self._held: list[Request] = []
        self._returns: list[int] = []
        self._unsettled: set[int] = set()  # places in `_held`
        self._gets = 0  # the first so many came by basic.get, the rest by consuming
        self._subscriptions: list[range] = []
        self._quorum = self._marked = False
        self._counted = (0, 0, 0)  # our part in the footprint
        self._used = False
        channel.on_end = lambda _: self._lost()

    async def fill(self, limit: int, max_bytes: int, dead: bool) -> None:
        channel, queue, management = self._channel, self._queue, self._taker.management
        ready = (await channel.count(queue)).ready
        await management.learn([queue])
        facts = management.known(queue)
        if facts and facts.type == "stream":
            raise Refused(f"{queue} is a stream, from which nothing can be taken")
        if not ready:
            return
        await self._taker.wear.check(queue)
        async with self._ours.changing():
            channel.on_delivery = self._deliveries.append
            before = after = await channel.count(queue)
            size = self._taker.sampler.mean_size(queue)
            while after.ready and (have := len(self._deliveries)) < limit:
                wanted = min(limit - have, after.ready)
                if have:
                    sizes = [len(delivery.body) for delivery in self._deliveries]
                    mean = max(sum(sizes) / have, size, 1)
                    wanted = min(wanted, int((max_bytes - sum(sizes)) / mean))
                    if wanted < 1:
                        break
                most_gets = MOST_GETS.get(facts.type if facts else "quorum", 0)
                bulk = self._subscriptions or have + wanted > most_gets
                if have > GROWTH and bulk and not self._taker.sampler.ordered(queue):
                    await self._consume(min(wanted, LARGEST_PREFETCH), max_bytes)
                else:
                    self._get(min(wanted, have * GROWTH or 1))
                after = await channel.count(queue)
                if not self._subscriptions:
                    self._gets = len(self._deliveries)
                if len(self._deliveries) == have:
                    break
            self._quorum = facts.type == "quorum" if facts else after.consumers > before.consumers
            # Left unanswered, a straggler would be removed by a later batch's multiple ack.
            channel.on_delivery = lambda late: channel.send(spec.Basic.Nack(late.tag, requeue=True))
            self._unsettled = set(range(len(self._deliveries)))
            self._account()
        await self._read(dead)
        if self._quorum and self._returns:
            self._marked = await self._taker.wear.holding(queue, max(self._returns))
        await self._taker.wear.survived(queue, not after.ready or self._returns[-1:] == [0])
        # Large bodies behind small ones take a wave by surprise. Those go back with the batch.
        totals = list(accumulate(len(delivery.body) for delivery in self._deliveries))
        surprised = totals and totals[-1] > 2 * max_bytes
        self.requests = self._held[: bisect(totals, max_bytes) or 1] if surprised else self._held

    def _get(self, count: int) -> None:
        self._channel.write(self._channel.marshal(spec.Basic.Get(queue=self._queue)) * count)

    async def _consume(self, count: int, max_bytes: int) -> None:
        """Cancelled before anything is acknowledged, so that the window never refills."""
        channel, deliveries = self._channel, self._deliveries
        start = len(deliveries)
        full = asyncio.get_running_loop().create_future()

        def receive(delivery: Delivery) -> None:
            nonlocal max_bytes
            deliveries.append(delivery)
            max_bytes -= len(delivery.body)
            if (len(deliveries) == start + count or max_bytes < 0) and not full.done():
                full.set_result(None)

        channel.on_delivery = receive
        self._ours.consumed_at = float("inf")
        # Quorum queues keep a cancelled consumer's tag for as long as it holds anything.
        tag = f"{OUR_CONSUMER}.{len(self._subscriptions)}"
        try:
            channel.ask(spec.Basic.Qos(prefetch_count=count))
            await channel.call(spec.Basic.Consume(queue=self._queue, consumer_tag=tag))
            for _ in range(LONGEST_CONSUME):
                seen = len(deliveries)
                await asyncio.wait([full], timeout=SILENCE)
                if full.done():
                    break
                if seen == len(deliveries) and not (await channel.count(self._queue)).ready:
                    break
            await channel.call(spec.Basic.Cancel(consumer_tag=tag))
        finally:
            self._ours.consumed_at = time.monotonic()
        self._subscriptions.append(range(start, len(deliveries)))

    async def _read(self, dead: bool) -> None:
        publisher, queue = self._taker.publisher, self._queue.encode()
        reads = [
            properties.read(d, queue, quorum=self._quorum, dead=dead) for d in self._deliveries
        ]
        await publisher.learn_rights([read.native for read in reads])
        for delivery, read in zip(self._deliveries, reads, strict=True):
            request = read.request
            # Room is kept once: a request that has marks already may fill it.
            room = ROOM_FOR_MARKS // 4 if request.marks else ROOM_FOR_MARKS
            pinned = publisher.obstacle(read.native, len(delivery.properties) + room)
            self._held.append(replace(request, pinned=pinned) if pinned else request)
        self._returns = [read.returns for read in reads]

    async def commit(
        self, queue: str, parcels: Sequence[Request], hand_back: Collection[int] = ()
    ) -> None:
        self._used = True
        try:
            if self.requests:
                self._channel.require_open()
            if parcels:
                await self._taker.publisher.publish(queue, parcels)
        except BaseException:
            with suppress(BrokerError):
                await self._return_all()
            raise
        if self.requests:
            await self._finish(set(range(len(self.requests))).difference(hand_back))

    async def hand_back(self) -> None:
        if not self._used:
            self._used = True
            await self._return_all()

    async def _return_all(self) -> None:
        if self._unsettled:
            await self._finish(())

    async def _finish(self, remove: Collection[int]) -> None:
        try:
            wear, back = self._taker.wear, sorted(self._unsettled.difference(remove))
            worn = [i for i in back if self._quorum and wear.worn(self._queue, self._returns[i])]
            outcomes = await wear.spare(
                self._queue, [(self._held[i], self._returns[i]) for i in worn]
            )
            copied = [i for i, outcome in zip(worn, outcomes, strict=True) if outcome == "copied"]
            kept = {i for i, outcome in zip(worn, outcomes, strict=True) if outcome == "keep"}
            await self._settle([*remove, *copied], sorted({*back} - kept - {*copied}))
        except BaseException:
            self._channel.close()
            raise
        if not self._unsettled:
            self._taker.batches.discard(self)
            self._taker.release(self._channel)
            if self._marked:
                await wear.let_go(self._queue)
        elif not self.retrying:
            self.retrying = asyncio.create_task(self._retry())

    async def _retry(self) -> None:
        with suppress(BrokerError):
            while self._unsettled:
                await asyncio.sleep(RETRY)
                await self._return_all()

    async def _settle(self, remove: Sequence[int], back: Sequence[int]) -> None:
        channel, queue = self._channel, self._queue
        tags = [delivery.tag for delivery in self._deliveries]
        async with self._ours.changing():
            before = await channel.count(queue) if self._quorum else None
            if len(back) == len(tags):
                channel.send(spec.Basic.Nack(tags[-1], multiple=True, requeue=True))
            else:
                for index in back:
                    channel.send(spec.Basic.Nack(tags[index], requeue=True))
            if remove and len(remove) + len(back) == len(self._unsettled):
                channel.send(spec.Basic.Ack(tags[max(remove)], multiple=True))
            else:
                for index in remove:
                    channel.send(spec.Basic.Ack(tags[index]))
            ours = self._ours.consumers
            self._unsettled.difference_update(remove, back)
            self._account()
            gone = ours - self._ours.consumers
            # The round trip is the proof. A quorum queue applies what we sent a little later,
            # which shows when it stops counting us as consumers.
            after = await channel.count(queue)
            deadline = time.monotonic() + SETTLE_TIMEOUT
            while (
                before and after.consumers > before.consumers - gone and time.monotonic() < deadline
            ):
                await asyncio.sleep(0.002)
                after = await channel.count(queue)

    def _lost(self) -> None:
        self._taker.batches.discard(self)
        self._unsettled.clear()
        self._account()
        if not self._ours.lock.locked():
            self._ours.changed_at = time.monotonic()

    def _account(self) -> None:
        unsettled, ours = self._unsettled, self._ours
        consuming = sum(not unsettled.isdisjoint(places) for places in self._subscriptions)
        gets = len(unsettled.intersection(range(self._gets)))
        now = len(unsettled), (gets + consuming) * self._quorum, consuming
        ours.held += now[0] - self._counted[0]
        ours.consumers += now[1] - self._counted[1]
        ours.consuming += now[2] - self._counted[2]
        if self._counted[2]:
            ours.consumed_at = time.monotonic()
        self._counted = now
