"""An OpenWire connection: the login, numbered commands, consumers and transactions."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from secrets import token_urlsafe

from brokers import wires
from brokers.activemq.line import BEAT, SILENT_BEATS, Answers, Line, now_ms
from brokers.activemq.openwire import decode, encode
from brokers.activemq.openwire.decode import Dispatch, Failure, Hello, Response, Unreadable
from brokers.activemq.openwire.encode import Command
from brokers.activemq.openwire.kinds import NOT_JMS, VERSION, Kind
from brokers.activemq.openwire.primitives import NULL
from brokers.activemq.openwire.wire import Writer
from brokers.port import BrokerError, Refused
from config.settings import Endpoint
from model import Request

Handler = Callable[[Dispatch | Unreadable], None]

_SESSION = 1


class Connection(Line):
    # It asks for an answer, since a broker can be set to send no keep-alives of its own. It must
    # not be a keep-alive: the broker answers those outside its write lock, into other frames.
    heartbeat = encode.frame(Command(Kind.FLUSH), 2**31 - 1)

    def __init__(self) -> None:
        super().__init__()
        # Short, since it is in each message's id, and KahaDB spends most of its time writing those.
        self.id = f"{encode.OUR_IDS}{token_urlsafe(9)}-1:1"
        self.handlers: dict[int, Handler] = {}
        self.numbers = itertools.count(1)
        self._writer = Writer(self.id)
        self._owed: set[Callable[[], list[Command]]] = set()
        self._hello: asyncio.Future[Hello] = self._loop.create_future()

    async def greet(self, endpoint: Endpoint) -> None:
        self.write(encode.hello(int(SILENT_BEATS * BEAT * 1000)))
        try:
            hello = await self.result(self._hello)
        except BrokerError as error:
            raise BrokerError(f"{error}; is this the broker's OpenWire port?") from None
        if hello.version < VERSION:
            raise BrokerError(f"the broker speaks OpenWire {hello.version}, and we need {VERSION}")
        password = endpoint.password.get_secret_value() if endpoint.password else None
        await self.agreed(self.ask(encode.connection(self.id, endpoint.user, password)))
        sessions = [encode.session(self.id, number) for number in (_SESSION, NOT_JMS)]
        producers = map(encode.producer, self._writer.producers.values())
        await self.agreed(self.ask(*sessions, *producers))

    def parse(self, buffer: bytearray) -> None:
        for frame in decode.frames(buffer):
            if isinstance(frame, Response):
                self.answered(frame.to, frame.error and f"the broker refused: {frame.error}")
            elif isinstance(frame, Failure):
                self.end(f"the broker gave up the connection: {frame.why}")
            elif isinstance(frame, Hello):
                if not self._hello.done():
                    self._hello.set_result(frame)
            elif handler := self.handlers.get(frame.consumer):
                handler(frame)

    def tell(self, *commands: Command) -> None:
        self.write(b"".join(map(encode.frame, commands)))

    def tell_soon(self, commands: Callable[[], list[Command]]) -> None:
        """Call it once and send the result: on the loop's next turn, or before any other write."""
        if self.ended.done():
            raise BrokerError(self.ended.result())
        if not self._owed:
            self._loop.call_soon(self._send_owed)
        self._owed.add(commands)

    def write(self, data: bytes) -> None:
        self._send_owed()
        super().write(data)

    def _send_owed(self) -> None:
        while self._owed and not self.ended.done():
            super().write(b"".join(map(encode.frame, self._owed.pop()())))

    def ask(self, *commands: Command) -> Answers:
        answers = self.expect(len(commands))
        self.write(b"".join(map(encode.frame, commands, answers.ids)))
        return answers

    def messages(
        self, address: str, requests: Sequence[Request], transaction: bytes = NULL
    ) -> list[Command]:
        now = now_ms()
        try:
            route = encode.destination(address) + transaction
            return [
                self._writer.message(wires.convert(request, "openwire"), route, now)
                for request in requests
            ]
        except ValueError as error:
            raise Refused(str(error)) from None

    async def disconnect(self) -> None:
        await self.agreed(self.ask(encode.remove(encode.connection_id(self.id))))
        self.tell(Command(Kind.SHUTDOWN))


class Subscription:
    def __init__(self, connection: Connection, address: str) -> None:
        self.connection, self.address = connection, address
        self._number = next(connection.numbers)
        self.id = encode.consumer_id(connection.id, _SESSION, self._number)

    @property
    def active(self) -> bool:
        return self._number in self.connection.handlers

    async def open(
        self,
        handler: Handler,
        prefetch: int,
        selector: str | None = None,
        browser: bool = False,
        priority: int = 0,
    ) -> None:
        connection = self.connection
        connection.handlers[self._number] = handler
        command = encode.consumer(self.id, self.address, prefetch, selector, browser, priority)
        try:
            await connection.agreed(connection.ask(command))
        except asyncio.CancelledError:
            if not connection.ended.done():
                self._remove()
            raise
        except Refused:
            del connection.handlers[self._number]
            raise

    async def close(self) -> None:
        if self.active:
            await self.connection.agreed(self._remove())

    def _remove(self) -> Answers:
        del self.connection.handlers[self._number]
        return self.connection.ask(encode.remove(self.id))


class Transaction:
    def __init__(self, connection: Connection) -> None:
        self.line: Line = connection
        self._connection = connection
        self.id = encode.transaction_id(connection.id, next(connection.numbers))
        connection.tell(self._step(encode.BEGIN))

    def send(self, address: str, requests: Sequence[Request]) -> Answers:
        return self._connection.ask(*self._connection.messages(address, requests, self.id))

    def stream(self, address: str, requests: Sequence[Request]) -> Answers:
        self._connection.tell(*self._connection.messages(address, requests, self.id))
        return self._connection.ask(Command(Kind.FLUSH))

    def commit(self) -> Answers:
        return self._connection.ask(self._step(encode.COMMIT))

    def roll_back(self) -> None:
        self._connection.ask(self._step(encode.ROLL_BACK))

    def _step(self, step: int) -> Command:
        return encode.transaction(self._connection.id, self.id, step)
