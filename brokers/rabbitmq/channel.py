"""An AMQP channel whose methods are pipelined, and whose messages stay as raw bytes.

pika's own channel waits for each reply before it sends the next method, and makes several
objects of every frame. Sampling many queues and moving many requests can afford neither.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from struct import Struct as Layout
from typing import Any, cast

from msgspec import Struct
from pika import frame, spec
from pika.amqp_object import Method
from pika.exceptions import ShortStringTooLong

from brokers.port import BrokerError, NoSuchQueue, Refused

TIMEOUT = 30.0
NOT_ALLOWED, NOT_FOUND, LOCKED, PRECONDITION_FAILED = 403, 404, 405, 406

_INDEX = Layout(">I")
_LONG = Layout(">Q")
_CONFIRM = Layout(">QB")
_COUNTS = Layout(">II")


class Rejected(BrokerError):
    """The broker closed the channel over a method, and ignored all that followed it."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = code

    @property
    def missing(self) -> bool:
        """A queue whose node is down, or that has crashed, is "not found" as well."""
        return self.code == NOT_FOUND and str(self).startswith("NOT_FOUND - no ")


def refusal(error: Rejected) -> Refused:
    return (NoSuchQueue if error.code == NOT_FOUND else Refused)(str(error))


def passive(queue: str) -> spec.Queue.Declare:
    """Asks for a queue's counts, and is refused if there is no such queue."""
    return spec.Queue.Declare(queue=queue, passive=True)


class Delivery(Struct, gc=False):
    tag: int
    redelivered: bool
    exchange: bytes
    routing_key: bytes
    properties: bytes = b""
    body: bytes = b""


class Counts(Struct, frozen=True, gc=False):
    ready: int
    consumers: int


class Channel:
    """Usable at once: whatever is sent queues up behind the `Channel.Open`."""

    def __init__(
        self, number: int, write: Callable[[bytes], None], release: Callable[[], object]
    ) -> None:
        self.number = number
        self.error: BrokerError | None = None
        self.on_delivery: Callable[[Delivery], None] = lambda delivery: None
        self.on_confirm: Callable[[int, bool, bool], None] = lambda tag, multiple, stored: None
        self.on_return: Callable[[], None] = lambda: None
        self.on_end: Callable[[BrokerError], None] = lambda error: None
        self._write = write
        self._release = release
        self._replies: deque[asyncio.Future[Any]] = deque()
        self._arriving: Delivery | None = None  # None while a returned message arrives
        self._missing = 0
        self._parts: list[bytes] = []
        self.ask(spec.Channel.Open())

    def marshal(self, method: Method) -> bytes:
        try:
            return frame.Method(self.number, method).marshal()
        except ShortStringTooLong:
            raise NoSuchQueue("RabbitMQ has no names of more than 255 bytes") from None

    def require_open(self) -> None:
        if self.error:
            raise self.error.with_traceback(None)

    def write(self, frames: bytes) -> None:
        self.require_open()
        self._write(frames)

    def send(self, method: Method) -> None:
        self.write(self.marshal(method))

    def ask(self, method: Method) -> asyncio.Future[Any]:
        """Send a method that has a reply. The future gives None if the channel ends first."""
        return self.ask_all([self.marshal(method)])[0]

    def ask_all(self, marshalled: Sequence[bytes]) -> list[asyncio.Future[Any]]:
        self.write(b"".join(marshalled))
        loop = asyncio.get_running_loop()
        replies = [loop.create_future() for _ in marshalled]
        self._replies += replies
        return replies

    async def answer(self, reply: asyncio.Future[Any]) -> Any:
        if not reply.done():
            await asyncio.wait([reply], timeout=TIMEOUT)
        if not reply.done():
            self.close(BrokerError(f"the broker did not answer within {TIMEOUT:.0f} s"))
        if reply.result() is None:
            assert self.error
            raise self.error.with_traceback(None)
        return reply.result()

    async def call(self, method: Method) -> Any:
        return await self.answer(self.ask(method))

    async def count(self, queue: str) -> Counts:
        return cast(Counts, await self.call(passive(queue)))

    def close(self, error: BrokerError | None = None) -> None:
        """The broker takes back whatever is unacknowledged."""
        if not self.error:
            self.send(spec.Channel.Close(200, "", 0, 0))
            self.end(error or BrokerError("the channel is closed"))

    async def shut(self) -> None:
        """Close, and wait until the broker has."""
        if not self.error:
            self.close()
            self._replies.append(asyncio.get_running_loop().create_future())
            await asyncio.wait([self._replies[-1]], timeout=TIMEOUT)

    def end(self, error: BrokerError) -> None:
        first = self.error is None
        self.error = self.error or error
        while self._replies:
            self._replies.popleft().set_result(None)
        if first:
            self.on_end(error)

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == spec.FRAME_METHOD:
            self._method(_INDEX.unpack_from(payload)[0], payload)
            return
        if kind == spec.FRAME_HEADER:
            (self._missing,) = _LONG.unpack_from(payload, 4)
            if self._arriving:
                self._arriving.properties = payload[12:]
        else:
            self._parts.append(payload)
            self._missing -= len(payload)
        if not self._missing:
            if self._arriving and not self.error:
                self._arriving.body = b"".join(self._parts)
                self.on_delivery(self._arriving)
            self._arriving = None
            self._parts.clear()

    def _method(self, index: int, payload: bytes) -> None:
        match index:
            case spec.Basic.Deliver.INDEX:
                self._arriving = _delivery(payload, 5 + payload[4])
            case spec.Basic.GetOk.INDEX:
                self._arriving = _delivery(payload, 4)
            case spec.Queue.DeclareOk.INDEX if not self.error:
                counts = Counts(*_COUNTS.unpack_from(payload, len(payload) - _COUNTS.size))
                self._replies.popleft().set_result(counts)
            case spec.Channel.CloseOk.INDEX:
                self._release()
                self.end(BrokerError("the channel is closed"))
            case spec.Channel.Close.INDEX:
                self._closed_by_broker(spec.Channel.Close().decode(payload, 4))
            case _ if self.error:
                pass
            case spec.Basic.Ack.INDEX | spec.Basic.Nack.INDEX:
                tag, bits = _CONFIRM.unpack_from(payload, 4)
                self.on_confirm(tag, bool(bits & 1), index == spec.Basic.Ack.INDEX)
            case spec.Basic.Return.INDEX:
                self.on_return()
            case spec.Basic.GetEmpty.INDEX:
                pass
            case spec.Basic.Cancel.INDEX:
                self.close(BrokerError("the broker cancelled our consumer: its queue is gone"))
            case _:
                self._replies.popleft().set_result(True)

    def _closed_by_broker(self, close: Any) -> None:
        self._write(self.marshal(spec.Channel.CloseOk()))  # type: ignore[no-untyped-call]
        # If our own close crossed this one, its reply is still to come.
        if not self.error:
            self._release()
            self.end(Rejected(close.reply_code, str(close.reply_text)))


def _delivery(payload: bytes, at: int) -> Delivery:
    key_at = at + 10 + payload[at + 9]
    return Delivery(
        _LONG.unpack_from(payload, at)[0],
        payload[at + 8] == 1,
        payload[at + 10 : key_at],
        payload[key_at + 1 : key_at + 1 + payload[key_at]],
    )
