"""One socket. pika does the handshake, TLS and heartbeats; the channels are ours."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from struct import Struct
from typing import Any

import pika
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.credentials import ExternalCredentials

from brokers.port import BrokerError, Refused
from brokers.rabbitmq.channel import Channel
from brokers.tls import client_context
from config.settings import Endpoint, Tls

CONNECT_TIMEOUT = 15.0
CLOSE_TIMEOUT = 3.0
HEARTBEAT = 10
# After each partial send pika copies what is left, which for a big request stalls the event loop.
LARGEST_WRITE = 2**20
FRAME = Struct(">BHI")  # kind, channel and size; the payload and one closing byte follow

# pika logs a traceback for each failure that we report in one line.
logging.getLogger("pika").setLevel(logging.CRITICAL)


def login(endpoint: Endpoint) -> tuple[str, str]:
    if endpoint.user is None:
        return "guest", "guest"
    return endpoint.user, endpoint.password.get_secret_value() if endpoint.password else ""


def by_certificate(endpoint: Endpoint, tls: Tls) -> bool:
    return endpoint.scheme == "amqps" and tls.cert is not None and endpoint.user is None


class Connection(AsyncioConnection):
    def __init__(self, parameters: pika.ConnectionParameters) -> None:
        self.blocked: str | None = None
        self.on_blocked: Callable[[str], None] = lambda reason: None
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.ending = False
        self._ready = asyncio.Event()
        self._ours: dict[int, Channel] = {}
        self._last_number = 0
        self._rest = b""
        super().__init__(
            parameters, lambda _: self._ready.set(), self._end, self._end, self.ended.get_loop()
        )
        self.add_on_connection_blocked_callback(self._block)
        self.add_on_connection_unblocked_callback(self._unblock)

    @classmethod
    async def to(cls, endpoint: Endpoint, tls: Tls, role: str) -> "Connection":
        secure = endpoint.scheme == "amqps"
        try:
            options = pika.SSLOptions(client_context(tls), endpoint.host) if secure else None
        except OSError as error:
            raise BrokerError(f"cannot load the files under tls: {error}") from error
        parameters = pika.ConnectionParameters(
            host=endpoint.host,
            port=endpoint.port,
            virtual_host=endpoint.vhost,
            credentials=(
                ExternalCredentials()
                if by_certificate(endpoint, tls)
                else pika.PlainCredentials(*login(endpoint))
            ),
            ssl_options=options,
            heartbeat=lambda _, offered: int(min(offered or HEARTBEAT, HEARTBEAT)),
            stack_timeout=CONNECT_TIMEOUT,
            client_properties={"connection_name": f"shedder ({role})"},
        )
        connection = cls(parameters)
        try:
            await connection._ready.wait()
        except asyncio.CancelledError:
            connection.abort("cancelled")
            raise
        connection.require_open()
        return connection

    def require_open(self) -> None:
        if self.ended.done():
            raise BrokerError(self.ended.result())
        if self.ending:
            raise BrokerError("the connection is closed")

    def require_unblocked(self) -> None:
        self.require_open()
        if self.blocked:
            raise Refused(f"the broker blocks publishers: {self.blocked}")

    @property
    def unsent(self) -> int:
        return self._transport.get_write_buffer_size() if self._transport else 0

    def open_channel(self) -> Channel:
        self.require_open()
        most = self.params.channel_max
        if len(self._ours) >= most:
            raise Refused(f"all {most} channels of the connection are in use")
        number = self._last_number % most + 1
        while number in self._ours:
            number = number % most + 1
        self._last_number = number
        self._ours[number] = Channel(number, self._write, partial(self._ours.pop, number))
        return self._ours[number]

    async def shut(self) -> None:
        # A blocked connection is not read, so a polite close would get no answer.
        if self.is_open and not self.blocked and not self.ended.done():
            self._end_channels("the connection is closed")
            self.close()
            await asyncio.wait([self.ended], timeout=CLOSE_TIMEOUT)
        self.abort("the connection is closed")
        await asyncio.sleep(0)  # pika closes the socket on the loop's next turn

    def abort(self, why: str) -> None:
        if not self.ended.done():
            self._end(self, BrokerError(why))
            self._terminate_stream(BrokerError(why))

    def _write(self, frames: bytes) -> None:
        if self.is_open:
            for at in range(0, len(frames), LARGEST_WRITE):
                self._adapter_emit_data(frames[at : at + LARGEST_WRITE])

    def _on_data_available(self, data_in: bytes) -> None:
        if not self._ready.is_set():
            super()._on_data_available(data_in)
            return
        self.bytes_received += len(data_in)  # pika's sign of life
        data, at = self._rest + data_in, 0
        while len(data) - at > FRAME.size:
            kind, number, size = FRAME.unpack_from(data, at)
            end = at + FRAME.size + size
            if end >= len(data):
                break
            if data[end] != pika.spec.FRAME_END:
                self.abort("the broker sent a malformed frame")
                return
            if channel := self._ours.get(number):
                channel.receive(kind, data[at + FRAME.size : end])
            elif number == 0:
                super()._on_data_available(data[at : end + 1])
            at = end + 1
        self._rest = data[at:]

    def _block(self, _: object, blocked: Any) -> None:
        self.blocked = str(blocked.method.reason)
        self.on_blocked(self.blocked)

    def _unblock(self, *_: object) -> None:
        self.blocked = None

    def _end(self, _: object, error: BaseException) -> None:
        if not self.ended.done():
            self.ended.set_result(_cause(error))
            self._ready.set()
            self._end_channels(self.ended.result())

    def _end_channels(self, why: str) -> None:
        self.ending = True
        channels, self._ours = self._ours, {}
        for channel in channels.values():
            channel.end(BrokerError(why))


def _cause(error: Any) -> str:
    """pika wraps the telling error in several layers, each in its own way."""
    inner = [
        *getattr(error, "exceptions", ()),
        getattr(error, "exception", None),
        *error.args,
        error.__cause__,
    ]
    for candidate in inner:
        if isinstance(candidate, BaseException):
            return _cause(candidate)
    return str(getattr(error, "reply_text", None) or error) or type(error).__name__
