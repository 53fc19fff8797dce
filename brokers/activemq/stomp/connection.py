"""A STOMP 1.2 connection: stomp.py's protocol on an asyncio socket, with none of its threads."""

import asyncio
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from stomp.protocol import Protocol12  # type: ignore[import-untyped]
from stomp.utils import Frame, convert_frame  # type: ignore[import-untyped]

from brokers import wires
from brokers.activemq.line import BEAT, MAX_FRAME, SILENT_BEATS, Answers, Line, now_ms
from brokers.activemq.stomp import wire
from brokers.port import BrokerError, Refused
from config.settings import Endpoint
from model import Request

Headers = dict[str, str]
Handler = Callable[[Headers, bytes], None]

MAX_HEADERS_BYTES = 16 * 2**20
HEAP_A_MESSAGE = 3000
_START = re.compile(rb"[\r\n]*")
_COMMANDS = (b"MESSAGE\n", b"RECEIPT\n", b"ERROR\n", b"CONNECTED\n")


def _unescape(text: str) -> str:
    if "\\\\" in text:
        return "\\".join(map(_unescape, text.split("\\\\")))
    return text.replace("\\c", ":").replace("\\n", "\n").replace("\\r", "\r")


@lru_cache(maxsize=64)
def _header(line: str) -> tuple[str, str]:
    name, _, value = line.partition(":")
    return _unescape(name), _unescape(value)


def _parse_head(head: bytes) -> Frame:
    """As stomp.py would, but several times quicker: frames have most of their lines in common."""
    command, *lines = head.decode(errors="replace").split("\n")
    headers = dict(map(_header, lines))
    if len(headers) < len(lines):  # the first of a name counts
        headers |= map(_header, reversed(lines))
    return Frame(command, headers)


class Splitter:
    """Cuts frames from a stream, without searching a large body again as it grows."""

    def __init__(self) -> None:
        self._head: Frame | None = None
        self._searched = 0

    def frames(self, buffer: bytearray) -> Iterator[Frame]:
        while frame := self._head or self._read_head(buffer):
            self._head = frame
            end = self._body_end(frame, buffer)
            if end is None:
                return
            frame.body = bytes(buffer[:end])
            del buffer[: end + 1]
            self._head, self._searched = None, 0
            yield frame

    def _read_head(self, buffer: bytearray) -> Frame | None:
        if heartbeats := _START.match(buffer):
            del buffer[: heartbeats.end()]
        if not buffer.startswith(_COMMANDS) and not any(c.startswith(buffer) for c in _COMMANDS):
            raise ValueError("it is not STOMP; is this the broker's STOMP port?")
        end = buffer.find(b"\n\n")
        if end < 0:
            if len(buffer) > MAX_HEADERS_BYTES:
                raise ValueError("a frame's headers are too long")
            return None
        head = bytes(buffer[:end])
        del buffer[: end + 2]
        return _parse_head(head)

    def _body_end(self, frame: Frame, buffer: bytearray) -> int | None:
        if "content-length" in frame.headers:
            end = int(frame.headers["content-length"])
        else:
            # The broker leaves a NUL in compressed text as it is, but ends a frame with a newline.
            end = buffer.find(b"\0\n" if frame.cmd == "MESSAGE" else b"\0", self._searched)
            if end < 0:
                end, self._searched = len(buffer), max(0, len(buffer) - 1)
        if not 0 <= end <= MAX_FRAME:
            raise ValueError(f"a frame of {end} bytes is over the limit of {MAX_FRAME}")
        if end >= len(buffer):
            return None
        if buffer[end]:
            raise ValueError("a frame does not end where it says")
        return end


class Connection(Line):
    heartbeat = b"\n"

    def __init__(self) -> None:
        super().__init__()
        self.id = ""
        self.subscriptions = 0  # ever made
        self.delivered = 0  # about how much of the broker's heap all its messages took
        self._frames: list[bytes] = []
        self._stomp = Protocol12(self, auto_content_length=False)
        self._splitter = Splitter()
        self._handlers: dict[str, Handler] = {}
        self._transactions = itertools.count(1)
        self._connected: asyncio.Future[Headers] = self._loop.create_future()

    def set_listener(self, name: str, listener: object) -> None:
        """With `transmit`, what stomp.py's protocol asks of a transport."""

    def transmit(self, frame: Frame) -> None:
        self._frames += convert_frame(frame)

    @contextmanager
    def frames(self) -> Iterator[Protocol12]:
        """What is said inside goes out in one write, or not at all."""
        try:
            yield self._stomp
            self.write(b"".join(self._frames))
        finally:
            self._frames.clear()

    async def greet(self, endpoint: Endpoint) -> None:
        headers = {
            "accept-version": "1.2",
            "host": endpoint.host,
            "heart-beat": f"{SILENT_BEATS * BEAT * 1000:.0f},{BEAT * 1000:.0f}",
            "login": endpoint.user,
            "passcode": endpoint.password and endpoint.password.get_secret_value(),
        }
        # ActiveMQ unescapes these too, though the standard says not to.
        self._stomp._escape_headers(headers)
        with self.frames() as stomp:
            stomp.send_frame("CONNECT", headers)
        answer = await self.result(self._connected)
        if not answer.get("server", "").startswith("ActiveMQ/"):
            raise BrokerError("this STOMP server is not ActiveMQ Classic; for RabbitMQ use amqp://")
        self.id = answer.get("session", "")

    def parse(self, buffer: bytearray) -> None:
        for frame in self._splitter.frames(buffer):
            headers = frame.headers
            if frame.cmd == "MESSAGE":
                self.delivered += len(frame.body) + HEAP_A_MESSAGE
                if handler := self._handlers.get(headers.get("subscription")):
                    handler(headers, frame.body)
            elif frame.cmd == "CONNECTED" and not self._connected.done():
                self._connected.set_result(headers)
            else:
                refusal = None
                if frame.cmd == "ERROR":
                    refusal = f"the broker refused: {headers.get('message', '')[:300]}"
                if "receipt-id" in headers:
                    self.answered(int(headers["receipt-id"]), refusal)
                elif refusal:
                    self.end(refusal)

    def ask(self, command: str, headers: Headers) -> Answers:
        answers = self.expect()
        with self.frames() as stomp:
            stomp.send_frame(command, headers | {"receipt": str(answers.ids[0])})
        return answers

    def name(self, handler: Handler) -> str:
        """The id for a new subscription."""
        self.subscriptions += 1
        self._handlers[str(self.subscriptions)] = handler
        return str(self.subscriptions)

    def forget(self, subscription: str) -> None:
        self._handlers.pop(subscription, None)

    async def subscribe(self, destination: str, handler: Handler, headers: Headers) -> str:
        subscription = self.name(handler)
        headers = {"destination": destination, "id": subscription, **headers}
        try:
            await self.agreed(self.ask("SUBSCRIBE", headers))
        except asyncio.CancelledError:
            if not self.ended.done():
                self.unsubscribe(subscription)
            raise
        except Refused:
            self.forget(subscription)
            raise
        return subscription

    def unsubscribe(self, subscription: str) -> Answers:
        self.forget(subscription)
        return self.ask("UNSUBSCRIBE", {"id": subscription})

    def send(
        self, address: str, requests: Sequence[Request], within: Headers, receipts: bool = True
    ) -> Answers:
        """Without receipts, flow control blocks the whole connection."""
        destination, now = wire.destination(address), now_ms()
        try:
            heads = [wire.write(wires.convert(request, "stomp"), now) for request in requests]
        except ValueError as error:
            raise Refused(str(error)) from None
        answers = self.expect(len(requests) if receipts else 0)
        for receipt, headers in zip(answers.ids, heads, strict=False):
            headers["receipt"] = str(receipt)
        with self.frames() as stomp:
            for headers, request in zip(heads, requests, strict=True):
                stomp.send(destination, request.body, headers=headers | within)
        return answers

    def frame(self, address: str, request: Request) -> bytes:
        """A SEND, to be written later."""
        headers = wire.write(request, now_ms())
        self._stomp.send(wire.destination(address), request.body, headers=headers)
        frames, self._frames = self._frames, []
        return b"".join(frames)

    def begin(self) -> "Transaction":
        return Transaction(self, str(next(self._transactions)))

    async def disconnect(self) -> None:
        await self.agreed(self.ask("DISCONNECT", {}))


class Transaction:
    def __init__(self, connection: Connection, name: str) -> None:
        self.line: Line = connection
        self.name = name
        self._connection = connection
        with connection.frames() as stomp:
            stomp.begin(name)

    def send(self, address: str, requests: Sequence[Request]) -> Answers:
        return self._connection.send(address, requests, {"transaction": self.name})

    def stream(self, address: str, requests: Sequence[Request]) -> Answers:
        self._connection.send(address, requests, {"transaction": self.name}, receipts=False)
        # An empty transaction is the cheapest thing to get a receipt for.
        return self._connection.ask("ABORT", {"transaction": self._connection.begin().name})

    def commit(self) -> Answers:
        return self._connection.ask("COMMIT", {"transaction": self.name})

    def roll_back(self) -> None:
        self._connection.ask("ABORT", {"transaction": self.name})
