"""The broker port on ActiveMQ, whichever protocol the session speaks."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from weakref import WeakValueDictionary

from msgspec.structs import replace

from brokers import wires
from brokers.activemq import addresses, statistics
from brokers.activemq.departures import Departure
from brokers.activemq.findings import findings
from brokers.activemq.line import Answers, now_ms
from brokers.activemq.session import Figures, Session
from brokers.activemq.statistics import Reading, Statistics, figure
from brokers.activemq.taking import EXCLUSIVE, Source, Taken, committed, undone_on_error
from brokers.port import Acknowledge, BrokerError, Cancel, NoSuchQueue, Refused
from config.settings import Service
from model import BrokerHealth, Request, Sample, Wire

SAMPLE_PATIENCE = 0.25  # for a take or a commit to end
MISSING = Sample(missing=True)
MAX_UNSENT_BYTES = 64 * 2**20
MAX_UNSENT = 2000
# Until its commit a transaction sits in the queue's memory, of which caches take up to 70%.
TRANSACTION_SHARE = 0.2


class ActiveMQ:
    """ActiveMQ creates any queue that is named to it, so each use first asks if it exists."""

    def __init__(self, session: Session) -> None:
        self.wire = session.wire
        self._session = session
        self._statistics = Statistics(session)
        self._sources: dict[str, Source] = {}
        self._publishing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._unsent: dict[Answers, int] = {}
        self._refused_topics: dict[str, str] = {}

    async def lost(self) -> str:
        return await asyncio.shield(self._session.line.ended)

    async def close(self) -> None:
        await self._session.close()

    async def queues(self) -> list[str]:
        names = (await self._statistics.read([">"])).queues
        return sorted(filter(addresses.is_one_name, names))

    async def sample(self, queues: Sequence[str]) -> dict[str, Sample]:
        named = sorted(filter(addresses.is_one_name, set(queues)))
        try:
            async with AsyncExitStack() as stack:
                ours = await self._hold_still(named, stack)
                reading, now = await self._statistics.read(named, heads=True), now_ms()
                samples = {
                    queue: self._source(queue).tally.sample(figures, ours.get(queue, (0, 0)), now)
                    for queue in named
                    if (figures := reading.queues.get(queue))
                }
        except Refused as refusal:
            return dict.fromkeys(queues, Sample(problem=str(refusal)))
        for queue in self._sources.keys() & set(named) - samples.keys():
            if not self._sources[queue].used:
                del self._sources[queue]
        for queue, sample in samples.items():
            samples[queue] = await self._with_consumers(queue, sample)
        return {queue: samples.get(queue, MISSING) for queue in queues}

    async def health(self) -> BrokerHealth:
        try:
            return statistics.health((await self._statistics.read()).broker)
        except Refused:
            return BrokerHealth()

    async def exists(self, address: str) -> bool:
        kind, name = addresses.split(address)
        if not addresses.is_one_name(name):
            return False
        # Any topic can be sent to. The plugin reads a kind in front of the name it is asked about.
        return kind == "topic" or name in (await self._statistics.read([address])).queues

    async def declare(self, queue: str) -> None:
        if not addresses.is_one_name(queue):
            raise Refused(f"{queue!r} is not the name of one queue")
        await self._session.create(queue)

    async def delete(self, queue: str) -> bool:
        try:
            figures = (await self._read(queue)).queues[queue]
        except NoSuchQueue:
            return True
        if figure(figures, "size") != 0 or figure(figures, "consumerCount") != 0:
            return False
        gone = await self._session.destroy(queue)
        if gone:
            self._sources.pop(queue, None)
        return gone

    async def publish(self, queue: str, requests: Sequence[Request]) -> None:
        kind, name = addresses.split(queue)
        # Reply addresses come and go, so they share one place in line.
        turn = self._publishing.setdefault(name if kind == "queue" else "", asyncio.Lock())
        done = 0
        try:
            async with AsyncExitStack() as stack:
                await stack.enter_async_context(turn)
                for part in _parts(requests, await self._writable(queue)):
                    if len(part) == 1:
                        await self._session.line.stored(self._session.post(queue, part[0]))
                        done += 1
                        continue
                    async with undone_on_error(self._session.begin()) as transaction:
                        # The first goes alone, so that a refusal does not cost the connection.
                        await transaction.line.stored(transaction.send(queue, part[:1]))
                        await transaction.line.stored(transaction.stream(queue, part[1:]))
                    answers = transaction.commit()
                    if done + len(part) == len(requests):
                        await stack.aclose()  # the order is settled, so the next call may start
                    await committed(transaction, answers)
                    done += len(part)
        except NoSuchQueue:
            raise
        except Refused as refusal:
            if kind.startswith("temp") and str(refusal).endswith((f": {queue}", "not exist.")):
                raise NoSuchQueue(f"the reply address {queue} is gone", range(done)) from None
            raise Refused(str(refusal), range(done)) from None

    async def consumed_over(self, address: str) -> Wire | None:
        """How a queue's consumers connect, if that is known. STOMP, if they differ."""
        kind, queue = addresses.split(address)
        if kind != "queue" or not addresses.is_one_name(queue):
            return None
        await self._session.consumers(queue)
        await self._statistics.read()  # its answer follows the advisories
        return self._session.consumed_over(queue)

    async def take(
        self, queue: str, limit: int, max_bytes: int, dead_from: str | None = None
    ) -> Taken:
        return await self._source(queue).take(limit, max_bytes, dead_from)

    async def browse(self, queue: str, limit: int, dead_from: str | None = None) -> list[Request]:
        return await self._source(queue).browse(limit, dead_from)

    async def consume(
        self, queue: str, handler: Callable[[Request, Acknowledge], None], prefetch: int
    ) -> Cancel:
        await self._read(queue)
        return await self._session.consume(queue, handler, prefetch)

    async def temporary(self, handler: Callable[[Request], None]) -> str:
        return await self._session.temporary(handler)

    async def broadcast(self, topic: str, body: bytes) -> None:
        if len(self._unsent) >= MAX_UNSENT or sum(self._unsent.values()) >= MAX_UNSENT_BYTES:
            raise Refused("the broker has not accepted what was sent before")
        request = replace(wires.build(body, wires.Plain(), self.wire), persistent=False)
        answers = self._session.post(f"topic://{topic}", request)
        self._unsent[answers] = len(body)
        answers.done.add_done_callback(partial(self._sent, topic, answers))
        if topic in self._refused_topics:
            raise BrokerError(self._refused_topics[topic])

    async def listen(self, topic: str, handler: Callable[[bytes], None]) -> None:
        await self._session.listen(f"topic://{topic}", lambda request: handler(request.body))

    async def watch_waits(self, queue: str, handler: Callable[[float, bool], None]) -> None:
        """Tell each request's wait, and whether it expired, for as long as this connection lasts.

        The wait runs from its first enqueue, at any site, to its acknowledgement or expiry.
        """
        if not addresses.is_one_name(queue):
            raise NoSuchQueue(f"{queue!r} is not the name of one queue")
        source = self._source(queue)
        source.used = True
        unserved = source.unserved = OrderedDict()

        def departed(expired: bool, departure: Departure) -> None:
            if departure.message_id in unserved:
                del unserved[departure.message_id]
                return
            if expired:  # the broker goes on to announce it as consumed
                source.remember([departure.message_id])
            if (wait := departure.wait()) is not None:
                handler(wait, expired)

        await self.health()  # so that the session knows what the broker can render
        for event, expired in (("MessageConsumed", False), ("Expired", True)):
            topic = f"topic://ActiveMQ.Advisory.{event}.Queue.{queue}"
            await self._session.departures(topic, partial(departed, expired))

    async def findings(
        self, services: Mapping[str, Service], own: Sequence[str]
    ) -> list[tuple[str, str]]:
        return await findings(self._session, self._statistics, services)

    def _source(self, queue: str) -> Source:
        if queue not in self._sources:
            self._sources[queue] = Source(self._session, queue, self._read, self._writable)
        return self._sources[queue]

    async def _hold_still(
        self, queues: Sequence[str], stack: AsyncExitStack
    ) -> dict[str, tuple[int, int] | None]:
        """Our share of each used queue's figures, or None if it will not stop changing.

        A first use begins with a reading, which the broker answers after the caller's.
        """

        def used() -> list[Source]:
            return [s for queue in queues if (s := self._sources.get(queue)) and s.used]

        steady = set()
        deadline = asyncio.get_running_loop().time() + SAMPLE_PATIENCE
        for source in used():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await stack.enter_async_context(source.changing)
                steady.add(source)
        return {source.queue: source.ours if source in steady else None for source in used()}

    async def _read(self, queue: str) -> Reading:
        if addresses.is_one_name(queue):
            reading = await self._statistics.read([queue])
            if queue in reading.queues:
                return reading
        raise NoSuchQueue(f"there is no queue {queue}")

    async def _writable(self, address: str) -> Figures:
        """A send to a full store would block the whole connection, and our samples with it."""
        kind, name = addresses.split(address)
        if kind != "queue" and not addresses.is_one_name(name):
            raise NoSuchQueue(f"{address!r} is not one address")
        reading = await (self._read(name) if kind == "queue" else self._statistics.read())
        if alarm := statistics.health(reading.broker).alarm:
            raise Refused(f"the broker blocks publishers: {alarm}")
        figures = reading.queues.get(name, reading.broker)
        if (figure(figures, "memoryPercentUsage") or 0) >= 100:
            raise Refused(f"queue {name} is full: its memory limit is reached")
        return figures

    async def _with_consumers(self, queue: str, sample: Sample) -> Sample:
        consumers = await self._session.consumers(queue) if sample.consumers != 0 else ()
        blocked = self._source(queue).blocked
        if not consumers and not blocked:
            return sample
        exclusive = any(consumer.exclusive for consumer in consumers)
        return replace(
            sample,
            # A prefetch of 0 means one at a time, on request.
            prefetch=max((max(consumer.prefetch, 1) for consumer in consumers), default=None),
            ordered=EXCLUSIVE if exclusive else blocked,
        )

    def _sent(self, topic: str, answers: Answers, _: object) -> None:
        del self._unsent[answers]
        if answers.refusal:
            self._refused_topics[topic] = answers.refusal
        else:
            self._refused_topics.pop(topic, None)


def _parts(requests: Sequence[Request], figures: Figures) -> Iterator[Sequence[Request]]:
    """Runs of requests that each fit in one transaction."""
    room = TRANSACTION_SHARE * (figure(figures, "memoryLimit") or float("inf"))
    start = size = 0
    for index, request in enumerate(requests):
        cost = len(request.body) + len(request.native) + 2 * statistics.MESSAGE_OVERHEAD
        if index > start and size + cost > room:
            yield requests[start:index]
            start, size = index, 0
        size += cost
    if requests:
        yield requests[start:]
