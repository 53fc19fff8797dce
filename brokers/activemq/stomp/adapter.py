"""The session for `stomp://` and `stomp+ssl://`."""

import asyncio
import itertools
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from xml.etree import ElementTree

import msgspec

from brokers.activemq.broker import ActiveMQ
from brokers.activemq.departures import Departure
from brokers.activemq.line import Answers, Line, now_ms
from brokers.activemq.session import NOT_HELD, Consumer, Figures
from brokers.activemq.stomp import wire
from brokers.activemq.stomp.connection import Connection, Handler, Headers, Transaction
from brokers.activemq.stomp.hand import Hand
from brokers.port import Acknowledge, Broker, BrokerError, Cancel
from config.settings import BrokerSettings, Endpoint
from model import Request, Wire

# Until a connection ends, the broker keeps each of its subscriptions on its heap, with every
# message taken through them. So takes have a connection of their own, replaced at these limits.
SUBSCRIPTIONS_A_CONNECTION = 2000
BYTES_A_CONNECTION = 16 * 2**20

_OWN_TEMPORARY = "/temp-queue/"


class _Bytes(msgspec.Struct):
    data: tuple[bytes]
    offset: int
    length: int


class _Subject(msgspec.Struct):
    """The message inside an advisory, as XStream writes it."""

    brokerInTime: int
    marshalledProperties: _Bytes | None = None


_advisory = msgspec.json.Decoder(dict[str, _Subject])


class Session:
    wire: Wire = "stomp"

    def __init__(self, connection: Connection, settings: BrokerSettings, endpoint: Endpoint):
        self.line: Line = connection
        self._main = connection
        self._taking: Connection | None = None
        self._settings, self._endpoint = settings, endpoint
        self._hands: set[Hand] = set()
        self._browsing: list[Connection] = []
        self._replacing = asyncio.Lock()
        self._temporaries = itertools.count(1)
        self._has_xstream = False  # known once statistics have come
        connection.ended.add_done_callback(lambda _: self._end_the_rest())

    async def close(self) -> None:
        self._end_the_rest()
        await self._main.close(self._main.disconnect())

    def begin(self) -> Transaction:
        return self._main.begin()

    def post(self, address: str, request: Request) -> Answers:
        return self._main.send(address, [request], {})

    def frame(self, address: str, request: Request) -> bytes:
        return self._main.frame(address, request)

    async def figures(self, handler: Callable[[str | None, bytes], None]) -> str:
        def receive(headers: Headers, body: bytes) -> None:
            self._has_xstream = True
            handler(headers.get("correlation-id"), body)

        return await self._temporary(receive, self._rendered("jms-map-xml"))

    def map(self, body: bytes) -> Figures:
        """A JMS map as XStream writes it."""
        try:
            entries = ElementTree.fromstring(body)
        except ElementTree.ParseError:
            return {}
        return {entry[0].text or "": entry[1].text for entry in entries if len(entry) == 2}

    async def hand(self, queue: str, selector: str) -> Hand:
        connection = await self._for_taking()
        hand = Hand(connection, wire.destination(queue), selector, self._read, self._released)
        self._hands.add(hand)
        return hand

    async def browse(self, queue: str, limit: int, selector: str | None) -> list[Request]:
        found: list[Request] = []
        done = asyncio.get_running_loop().create_future()

        def receive(headers: Headers, body: bytes) -> None:
            ended = headers.get("browser") == "end" and "timestamp" not in headers
            if not ended and len(found) < limit:
                found.append(self._read(headers, body))
            if (ended or len(found) == limit) and not done.done():
                done.set_result(None)

        headers = {
            "browser": "true",
            "ack": "client-individual",
            "activemq.prefetchSize": str(limit + 1),
        } | ({"selector": selector} if selector else {})
        connection = await self._for_taking()
        self._browsing.append(connection)
        try:
            subscription = await connection.subscribe(wire.destination(queue), receive, headers)
            try:
                await connection.result(done)
            finally:
                left = connection.unsubscribe(subscription)
            await connection.agreed(left)
        finally:
            self._browsing.remove(connection)
            self._retire(connection)
        return found

    async def consume(
        self, queue: str, handler: Callable[[Request, Acknowledge], None], prefetch: int
    ) -> Cancel:
        connection, active = self._main, True
        held: set[str] = set()

        async def acknowledge(ack: str) -> None:
            if not active or ack not in held:
                raise BrokerError(NOT_HELD)
            held.remove(ack)
            with connection.frames() as stomp:
                stomp.ack(ack)

        def receive(headers: Headers, body: bytes) -> None:
            held.add(ack := headers.get("ack", ""))
            handler(self._read(headers, body), partial(acknowledge, ack))

        async def cancel() -> None:
            nonlocal active
            if active:
                active = False
                await connection.agreed(connection.unsubscribe(subscription))

        headers = {"ack": "client-individual", "activemq.prefetchSize": str(prefetch)}
        subscription = await connection.subscribe(wire.destination(queue), receive, headers)
        return cancel

    async def listen(self, address: str, handler: Callable[[Request], None]) -> None:
        await self._main.subscribe(
            wire.destination(address), lambda *frame: handler(self._read(*frame)), {}
        )

    async def temporary(self, handler: Callable[[Request], None]) -> str:
        return await self._temporary(lambda *frame: handler(self._read(*frame)), {})

    async def create(self, queue: str) -> None:
        """A consumer that takes nothing is enough to make the queue."""
        headers = {"ack": "client-individual", "activemq.prefetchSize": "0"}
        subscription = await self._main.subscribe(wire.destination(queue), lambda *_: None, headers)
        await self._main.agreed(self._main.unsubscribe(subscription))

    async def destroy(self, address: str) -> bool:
        """STOMP has no frame for this."""
        return False

    async def consumers(self, queue: str) -> Collection[Consumer]:
        """Unknown: the broker would render advisories as XML for each of our own takes."""
        return ()

    def consumed_over(self, queue: str) -> Wire | None:
        return None

    async def departures(self, topic: str, handler: Callable[[Departure], None]) -> None:
        def receive(headers: Headers, body: bytes) -> None:
            with suppress(ValueError):
                (message,) = _advisory.decode(body).values()
                held = message.marshalledProperties
                message_id = headers.get("orignalMessageId", "")  # sic
                raw = held.data[0][held.offset : held.offset + held.length] if held else None
                handler(Departure(message_id, message.brokerInTime, now_ms(), raw))

        headers = self._rendered("jms-advisory-json")
        await self._main.subscribe(wire.destination(topic), receive, headers)

    def _rendered(self, form: str) -> Headers:
        """Left to choose this form itself, the broker spends several times as long on a message.

        But if it is named to a broker without XStream, that hangs up.
        """
        return {"transformation": form} if self._has_xstream else {}

    async def _temporary(self, handler: Handler, headers: Headers) -> str:
        """The broker names a connection's temporary queues by counting them, as we do."""
        number = next(self._temporaries)
        await self._main.subscribe(f"{_OWN_TEMPORARY}{number}", handler, headers)
        return f"temp-queue://{self._main.id}:{number}"

    def _read(self, headers: Headers, body: bytes) -> Request:
        if own := re.fullmatch(f"{_OWN_TEMPORARY}([0-9]+)", headers.get("reply-to", "")):
            headers["reply-to"] = f"/remote-temp-queue/{self._main.id}:{own[1]}"
        return wire.read(headers, body, now_ms())

    async def _for_taking(self) -> Connection:
        async with self._replacing:
            if self._taking is None or _spent(self._taking):
                self._retire(self._taking)
                self._taking = Connection()
                try:
                    if not self._main.ended.done():
                        await self._taking.open(self._settings, self._endpoint)
                except BaseException:
                    self._taking.end("the connection could not be opened")
                    raise
                if self._main.ended.done():
                    self._end_the_rest()
            return self._taking

    def _released(self, hand: Hand) -> None:
        self._hands.discard(hand)
        self._retire(hand.connection)

    def _retire(self, connection: Connection | None) -> None:
        in_use = connection in self._browsing or any(
            h.connection is connection for h in self._hands
        )
        if connection and _spent(connection) and not in_use:
            connection.end("the connection was replaced")

    def _end_the_rest(self) -> None:
        for connection in {self._taking, *self._browsing, *(h.connection for h in self._hands)}:
            if connection:
                connection.end("the connection is closed")


def _spent(connection: Connection) -> bool:
    return (
        connection.ended.done()
        or connection.subscriptions >= SUBSCRIPTIONS_A_CONNECTION
        or connection.delivered >= BYTES_A_CONNECTION
    )


async def connect(settings: BrokerSettings, endpoint: Endpoint) -> Broker:
    connection = Connection()
    await connection.open(settings, endpoint)
    return ActiveMQ(Session(connection, settings, endpoint))
