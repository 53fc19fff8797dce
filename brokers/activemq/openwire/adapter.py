"""The session for `tcp://` and `ssl://`."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial

from brokers.activemq.broker import ActiveMQ
from brokers.activemq.departures import Departure
from brokers.activemq.line import Answers, Line, now_ms
from brokers.activemq.openwire import encode, primitives, wire
from brokers.activemq.openwire.connection import Connection, Subscription, Transaction
from brokers.activemq.openwire.decode import Dispatch, Id, Joined, Left, Message, Unreadable
from brokers.activemq.openwire.hand import Hand, unreadable
from brokers.activemq.openwire.held import Held
from brokers.activemq.openwire.kinds import NOT_JMS
from brokers.activemq.session import Consumer, Figures
from brokers.port import Acknowledge, Broker, Cancel, Refused
from config.settings import BrokerSettings, Endpoint
from model import Request, Wire

STREAM_WINDOW = 10_000


class Session:
    wire: Wire = "openwire"

    def __init__(self, connection: Connection) -> None:
        self.line: Line = connection
        self._connection = connection
        self._consumers: dict[str, dict[Id, Consumer]] = {}
        self._read_over_stomp: set[str] = set()

    async def close(self) -> None:
        await self._connection.close(self._connection.disconnect())

    def begin(self) -> Transaction:
        return Transaction(self._connection)

    def post(self, address: str, request: Request) -> Answers:
        return self._connection.ask(*self._connection.messages(address, [request]))

    def frame(self, address: str, request: Request) -> bytes:
        return encode.frame(self._connection.messages(address, [request])[0])

    async def figures(self, handler: Callable[[str | None, bytes], None]) -> str:
        def receive(message: Message, place: int) -> None:
            if not self.line.ended.done():
                held.acknowledge(place)
            key = message.correlation_id
            handler(key.decode(errors="replace") if key else None, message.content or b"")

        consumer = Subscription(self._connection, await self._temporary())
        held = Held(consumer, receive)
        await consumer.open(held.receive, STREAM_WINDOW)
        return consumer.address

    def map(self, body: bytes) -> Figures:
        try:
            return primitives.values(body)
        except ValueError:
            return {}

    async def hand(self, queue: str, selector: str) -> Hand:
        return Hand(self._connection, queue, selector)

    async def browse(self, queue: str, limit: int, selector: str | None) -> list[Request]:
        found: list[Request] = []
        done = asyncio.get_running_loop().create_future()

        def receive(frame: Dispatch | Unreadable) -> None:
            if done.done():
                return
            if isinstance(frame, Unreadable):
                found.append(unreadable(frame))
            elif frame.message:
                found.append(wire.read(frame.message, now_ms()))
            if len(found) == limit or (isinstance(frame, Dispatch) and not frame.message):
                done.set_result(None)

        browser = Subscription(self._connection, queue)
        await browser.open(receive, limit + 1, selector, browser=True)
        try:
            await self._connection.result(done)
        finally:
            await browser.close()
        return found

    async def consume(
        self, queue: str, handler: Callable[[Request, Acknowledge], None], prefetch: int
    ) -> Cancel:
        async def acknowledge(place: int) -> None:
            held.acknowledge(place)

        def receive(message: Message, place: int) -> None:
            handler(wire.read(message, now_ms()), partial(acknowledge, place))

        consumer = Subscription(self._connection, queue)
        held = Held(consumer, receive)
        await consumer.open(held.receive, prefetch)
        return consumer.close

    async def listen(self, address: str, handler: Callable[[Request], None]) -> None:
        await self._follow(address, lambda message: handler(wire.read(message, now_ms())))

    async def temporary(self, handler: Callable[[Request], None]) -> str:
        address = await self._temporary()
        await self.listen(address, handler)
        return address

    async def create(self, queue: str) -> None:
        connection = self._connection
        await connection.agreed(connection.ask(encode.add_destination(connection.id, queue)))

    async def destroy(self, address: str) -> bool:
        """The broker refuses if a consumer has joined since we looked."""
        connection = self._connection
        try:
            await connection.agreed(
                connection.ask(encode.remove_destination(connection.id, address))
            )
        except Refused:
            return False
        return True

    async def consumers(self, queue: str) -> Collection[Consumer]:
        if queue not in self._consumers:
            self._consumers[queue] = {}
            topic = f"topic://ActiveMQ.Advisory.Consumer.Queue.{queue}"
            try:
                await self._follow(topic, partial(self._announced, queue))
            except Refused:
                pass  # without the permission, they stay unknown
            except asyncio.CancelledError:
                del self._consumers[queue]
                raise
        return self._consumers[queue].values()

    def consumed_over(self, queue: str) -> Wire | None:
        if queue in self._read_over_stomp:
            return "stomp"
        return "openwire" if self._consumers.get(queue) else None

    async def departures(self, topic: str, handler: Callable[[Departure], None]) -> None:
        def receive(advisory: Message) -> None:
            if isinstance(message := advisory.about, Message):
                shown = message.id.shown().decode(errors="replace")
                left_ms = advisory.broker_in_ms or now_ms()
                handler(Departure(shown, message.broker_in_ms, left_ms, message.properties))

        await self._follow(topic, receive)

    def _announced(self, queue: str, advisory: Message) -> None:
        about = advisory.about
        if isinstance(about, Left):
            self._consumers[queue].pop(about.consumer, None)
        elif isinstance(about, Joined) and not about.browser:
            taking = about.consumer.connection.startswith(encode.OUR_IDS.encode())
            if about.consumer.session == NOT_JMS:
                self._read_over_stomp.add(queue)
            # A STOMP client that asks for a receipt is announced before its prefetch is set.
            if about.prefetch or not (taking or about.consumer.session == NOT_JMS):
                self._consumers[queue][about.consumer] = Consumer(about.prefetch, about.exclusive)

    async def _temporary(self) -> str:
        address = f"temp-queue://{self._connection.id}:{next(self._connection.numbers)}"
        await self.create(address)
        return address

    async def _follow(self, address: str, handler: Callable[[Message], None]) -> None:
        consumer = Subscription(self._connection, address)

        def receive(frame: Dispatch | Unreadable) -> None:
            if isinstance(frame, Dispatch) and frame.message and not self.line.ended.done():
                self._connection.tell(encode.ack(consumer.id, address, frame.message.id.raw))
                handler(frame.message)

        await consumer.open(receive, STREAM_WINDOW)


async def connect(settings: BrokerSettings, endpoint: Endpoint) -> Broker:
    connection = Connection()
    await connection.open(settings, endpoint)
    return ActiveMQ(Session(connection))
