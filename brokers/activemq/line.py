"""One socket to a broker: TLS, heartbeats, and the answers that we wait for."""

import asyncio
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

from brokers.port import BrokerError, Refused
from brokers.tls import client_context
from config.settings import BrokerSettings, Endpoint

T = TypeVar("T")

TIMEOUT = 15.0
BEAT = 1.0
SILENT_BEATS = 15
GATHER = 0.01
TRICKLE = 32 * 2**10  # bytes in one read
MAX_FRAME = 512 * 2**20


def now_ms() -> int:
    return int(time.time() * 1000)


class Answers:
    """The broker's word on a run of numbered frames."""

    def __init__(self, ids: range) -> None:
        self.ids = ids
        self.missing = len(ids)
        self.refusal: str | None = None
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if not ids:
            self.done.set_result(None)


class Line(asyncio.Protocol):
    """A protocol supplies `heartbeat`, `greet` and `parse`."""

    heartbeat: bytes

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._buffer = bytearray()
        self._expected: dict[int, Answers] = {}
        self._next_id = 1
        self._silent = 0
        self._gathering = 0
        self._timer: asyncio.TimerHandle | None = None
        self.ended: asyncio.Future[str] = self._loop.create_future()

    async def greet(self, endpoint: Endpoint) -> None:
        raise NotImplementedError

    def parse(self, buffer: bytearray) -> None:
        """Remove and handle every whole frame. ValueError ends the connection."""
        raise NotImplementedError

    async def open(self, settings: BrokerSettings, endpoint: Endpoint) -> None:
        try:
            tls = client_context(settings.tls) if endpoint.encrypted else None
            async with asyncio.timeout(TIMEOUT):
                await self._loop.create_connection(
                    lambda: self, endpoint.host, endpoint.port, ssl=tls
                )
            await self.greet(endpoint)
        except (OSError, UnicodeError) as error:
            raise BrokerError(f"cannot connect: {str(error) or 'no answer'}") from None
        except BaseException:
            self.end("the login failed")
            raise
        self._timer = self._loop.call_later(BEAT, self._beat)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)  # asyncio has set TCP_NODELAY

    def data_received(self, data: bytes) -> None:
        self._silent = 0
        self._buffer += data
        try:
            self.parse(self._buffer)
        except ValueError as error:
            self.end(f"cannot read what the broker sent: {error}")
        if self._gathering and self._transport and len(data) < TRICKLE and not self.ended.done():
            self._transport.pause_reading()
            self._loop.call_later(GATHER, self._resume)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Many small frames are due. Waking for each would cost more than reading it does."""
        self._gathering += 1
        try:
            yield
        finally:
            self._gathering -= 1

    def _resume(self) -> None:
        if self._transport and not self.ended.done():
            self._transport.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        self.end(f"the connection broke: {error}" if error else "the broker closed the connection")

    def end(self, why: str) -> None:
        if self.ended.done():
            return
        self.ended.set_result(why)
        if self._timer:
            self._timer.cancel()
        if self._transport:
            self._transport.abort()

    def write(self, data: bytes) -> None:
        if self.ended.done() or not self._transport:
            raise BrokerError(self.ended.result())
        self._transport.write(data)

    def expect(self, count: int = 1) -> Answers:
        answers = Answers(range(self._next_id, self._next_id + count))
        # OpenWire's ids are signed and 32 bits wide.
        self._next_id = answers.ids.stop if answers.ids.stop < 2**30 else 1
        self._expected.update(dict.fromkeys(answers.ids, answers))
        return answers

    def answered(self, frame_id: int, refusal: str | None = None) -> None:
        if answers := self._expected.pop(frame_id, None):
            answers.refusal = answers.refusal or refusal
            answers.missing -= 1
            if not answers.missing:
                answers.done.set_result(None)

    async def within(self, future: asyncio.Future[T], timeout: float) -> bool:
        """Whether `future` is done in time. An ended connection raises."""
        if not future.done():
            either: list[asyncio.Future[T] | asyncio.Future[str]] = [future, self.ended]
            await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not future.done() and self.ended.done():
            raise BrokerError(self.ended.result())
        return future.done()

    async def result(self, future: asyncio.Future[T]) -> T:
        """After silence we cannot know what the broker holds for us, so hang up."""
        if not await self.within(future, TIMEOUT):
            self.end(f"the broker gave no answer in {TIMEOUT:.0f} s")
            raise BrokerError(self.ended.result())
        return future.result()

    async def agreed(self, answers: Answers) -> None:
        await self.result(answers.done)
        if answers.refusal:
            raise Refused(answers.refusal)

    async def stored(self, answers: Answers) -> None:
        """Flow control is an answer withheld, on a connection that is otherwise well."""
        if not await self.within(answers.done, TIMEOUT):
            raise BrokerError("the broker is holding back producers: its memory or store is full")
        await self.agreed(answers)

    async def close(self, goodbye: Awaitable[object]) -> None:
        try:
            async with asyncio.timeout(1):
                await goodbye
        except (BrokerError, TimeoutError):
            pass
        finally:
            self.end("the connection is closed")
        await asyncio.sleep(0)  # the transport closes its socket on the next turn

    def _beat(self) -> None:
        # Beats are counted, not timed, so that a pause of ours is not blamed on the broker.
        self._silent += 1
        if self._silent > SILENT_BEATS:
            self.end(f"the broker has been silent for {SILENT_BEATS * BEAT:.0f} s")
        elif not self.ended.done():
            self.write(self.heartbeat)
            self._timer = self._loop.call_later(BEAT, self._beat)
