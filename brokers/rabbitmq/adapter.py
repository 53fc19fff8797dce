"""The broker port on RabbitMQ.

An alarm makes the broker stop reading any socket that publishes. So there are two: one that only
publishes, and one for all the rest, which is opened on first use. They end together.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from uuid import uuid4

from pika import spec

from brokers.port import Acknowledge, Batch, Broker, BrokerError, Cancel, Refused
from brokers.rabbitmq import properties
from brokers.rabbitmq.channel import NOT_FOUND, Channel, Delivery, Rejected, refusal
from brokers.rabbitmq.connection import Connection, by_certificate, login
from brokers.rabbitmq.findings import findings
from brokers.rabbitmq.footprint import Footprint
from brokers.rabbitmq.management import Management, refresh
from brokers.rabbitmq.publisher import Publisher, message
from brokers.rabbitmq.queues import Queues
from brokers.rabbitmq.sampler import Sampler, health_of
from brokers.rabbitmq.taker import LARGEST_PREFETCH, Taker
from brokers.rabbitmq.wear import Wear
from config.settings import BrokerSettings, Endpoint, Service
from model import BrokerHealth, Request, Sample, Wire
from model.names import PREFIX

MOST_UNSENT = 16 * 2**20
MOST_BROWSED = 64 * 2**20
_NO_PROPERTIES = b"\x00\x00"


class RabbitMQ:
    wire: Wire = "amqp"

    def __init__(self, settings: BrokerSettings, endpoint: Endpoint, writer: Connection) -> None:
        self._connect = partial(Connection.to, endpoint, settings.tls, "reading")
        self._writer = writer
        self._reader: Connection | None = None
        self._connecting = asyncio.Lock()
        self._topics: dict[str, Channel] = {}
        self._footprints: defaultdict[str, Footprint] = defaultdict(Footprint)
        self._management = api = Management(settings, endpoint)
        user = None if by_certificate(endpoint, settings.tls) else login(endpoint)[0]
        self._publisher = Publisher(writer, user, api)
        self._sampler = Sampler(self._channel, api, self._footprints)
        self._queues = Queues(self._channel, api)
        self._wear = Wear(api, self._queues, self._publisher.publish)
        self._taker = Taker(
            self._channel, api, self._footprints, self._sampler, self._publisher, self._wear
        )
        writer.ended.add_done_callback(lambda ended: self._abort(ended.result()))

    async def _channel(self) -> Channel:
        async with self._connecting:
            self._writer.require_open()
            if self._reader is None:
                self._reader = await self._connect()
                self._reader.ended.add_done_callback(lambda ended: self._abort(ended.result()))
                if self._writer.ended.done():
                    self._abort(self._writer.ended.result())
        return self._reader.open_channel()

    def _abort(self, why: str) -> None:
        self._writer.abort(why)
        if self._reader:
            self._reader.abort(why)

    async def lost(self) -> str:
        return await asyncio.shield(self._writer.ended)

    async def close(self) -> None:
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._taker.close(), 5)
            await asyncio.gather(*(c.shut() for c in (self._writer, self._reader) if c))
        finally:
            self._abort("the connection is closed")
            await self._management.close()

    async def queues(self) -> list[str]:
        self._writer.require_open()
        if (facts := await self._management.facts.current()) is None:
            raise BrokerError(f"cannot list the queues: {self._management.facts.problem}")
        return list(facts)

    async def sample(self, queues: Sequence[str]) -> dict[str, Sample]:
        self._writer.require_open()
        began = time.monotonic()
        samples = await self._sampler.sample(queues)
        for queue, sample in samples.items():
            ours = self._footprints.get(queue)
            if sample.depth == 0 and not (ours and (ours.held or ours.changed_at > began)):
                await self._wear.emptied(queue)
        return samples

    async def health(self) -> BrokerHealth:
        self._writer.require_open()
        await refresh(self._management.nodes)
        return health_of(self._management.nodes.value or (), self._writer.blocked)

    async def findings(
        self, services: Mapping[str, Service], own: Sequence[str]
    ) -> list[tuple[str, str]]:
        return await findings(self._management, self._channel, services, own)

    async def declare(self, queue: str) -> None:
        await self._queues.declare(queue)
        self._sampler.forget_refusal(queue)

    async def exists(self, address: str) -> bool:
        return await self._queues.exists(address)

    async def delete(self, queue: str) -> bool:
        if queue in self._footprints and self._footprints[queue].held:
            return False
        if gone := await self._queues.delete(queue):
            self._sampler.forget(queue)
            self._footprints.pop(queue, None)
        return gone

    async def publish(self, queue: str, requests: Sequence[Request]) -> None:
        await self._publisher.publish(queue, requests)
        # The next grant waits on seeing whether consumers hold these or have finished them.
        if self._sampler.watches(queue):
            self._management.totals.hurry()

    async def take(
        self, queue: str, limit: int, max_bytes: int, dead_from: str | None = None
    ) -> Batch:
        # They could be stored nowhere, and each hand-back may count against them.
        self._writer.require_unblocked()
        return await self._taker.take(queue, limit, max_bytes, dead=dead_from is not None)

    async def browse(self, queue: str, limit: int, dead_from: str | None = None) -> list[Request]:
        facts = await self._management.look_up(queue)
        harmless = facts.delivery_limit is None if facts else queue.startswith(PREFIX)
        if not harmless and await self._queues.exists(queue):
            raise Refused(f"looking at {queue} could count towards a delivery limit")
        batch = await self._taker.take(queue, limit, MOST_BROWSED, dead=dead_from is not None)
        await batch.hand_back()
        return batch.requests

    async def consume(
        self, queue: str, handler: Callable[[Request, Acknowledge], None], prefetch: int
    ) -> Cancel:
        channel, name = await self._channel(), queue.encode()
        window = spec.Basic.Qos(prefetch_count=min(prefetch, LARGEST_PREFETCH))

        async def acknowledge(tag: int) -> None:
            channel.send(spec.Basic.Ack(tag))

        def receive(delivery: Delivery) -> None:
            handler(properties.read(delivery, name).request, partial(acknowledge, delivery.tag))

        async def cancel() -> None:
            channel.on_end = lambda error: None
            await channel.shut()

        channel.ask(window)
        await self._subscribe(channel, spec.Basic.Consume(queue=queue), receive)
        return cancel

    async def temporary(self, handler: Callable[[Request], None]) -> str:
        queue = f"{PREFIX}reply.{uuid4().hex}"
        channel, name = await self._channel(), queue.encode()
        channel.ask(_private(queue))
        await self._subscribe(
            channel,
            spec.Basic.Consume(queue=queue, no_ack=True),
            lambda delivery: handler(properties.read(delivery, name).request),
        )
        return queue

    async def broadcast(self, topic: str, body: bytes) -> None:
        self._writer.require_unblocked()
        if self._writer.unsent > MOST_UNSENT:
            raise Refused("the link to the broker is not keeping up")
        channel = self._topics.get(topic)
        if channel is None or channel.error:
            error = channel.error if channel else None
            channel = self._topics[topic] = self._writer.open_channel()
            # Listeners create the exchange, so that a peer needs only the right to write.
            if isinstance(error, Rejected) and error.code != NOT_FOUND:
                raise refusal(error)
        method = channel.marshal(spec.Basic.Publish(exchange=topic))
        frame_max = self._writer.params.frame_max
        channel.write(message(method, channel.number, _NO_PROPERTIES, body, frame_max))

    async def listen(self, topic: str, handler: Callable[[bytes], None]) -> None:
        queue = f"{PREFIX}listen.{uuid4().hex}"
        channel = await self._channel()
        channel.ask(spec.Exchange.Declare(exchange=topic, type="fanout", durable=True))
        channel.ask(_private(queue))
        channel.ask(spec.Queue.Bind(queue=queue, exchange=topic))
        await self._subscribe(
            channel,
            spec.Basic.Consume(queue=queue, no_ack=True),
            lambda delivery: handler(delivery.body),
        )

    async def _subscribe(
        self, channel: Channel, consume: spec.Basic.Consume, receive: Callable[[Delivery], None]
    ) -> None:
        channel.on_delivery = receive
        try:
            await channel.call(consume)
        except BaseException as error:
            channel.close()
            if isinstance(error, Rejected):
                raise refusal(error) from None
            raise
        # A subscription must not end unnoticed. Reconnecting makes them all again.
        channel.on_end = self._subscription_ended

    def _subscription_ended(self, error: BrokerError) -> None:
        if self._reader and not self._reader.ending:
            self._abort(str(error))


def _private(queue: str) -> spec.Queue.Declare:
    return spec.Queue.Declare(queue=queue, exclusive=True, arguments={"x-queue-type": "classic"})


async def connect(settings: BrokerSettings, endpoint: Endpoint) -> Broker:
    return RabbitMQ(settings, endpoint, await Connection.to(endpoint, settings.tls, "publishing"))
