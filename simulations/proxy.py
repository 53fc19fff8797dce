"""A WAN link on loopback: a TCP proxy with delay, a bandwidth cap and faults."""

import asyncio
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self, cast

LOOPBACK = "127.0.0.1"
WINDOW_BYTES = 8 << 20  # what one connection may have under way, like TCP's largest window
ROUTER_BYTES = 64 << 10  # what one connection may have waiting for a capped link

Way = Literal["up", "down", "both"]  # up is from the client to the server


@dataclass
class _Lane:
    """One direction of the link, shared by every connection."""

    delay: float
    bytes_per_second: float | None
    carried: int = 0
    busy_until: float = 0.0
    cut: bool = False

    def arrival(self, size: int, now: float) -> float:
        if self.bytes_per_second is None:
            return now + self.delay
        self.busy_until = max(self.busy_until, now) + size / self.bytes_per_second
        return self.busy_until + self.delay

    @property
    def window(self) -> float:
        if self.bytes_per_second is None:
            return WINDOW_BYTES
        return self.bytes_per_second * self.delay + ROUTER_BYTES


class _End(asyncio.Protocol):
    """One socket. What it reads travels along its lane, and is written to the other end."""

    def __init__(self, lane: _Lane, ends: set["_End"]) -> None:
        self._lane = lane
        self._ends = ends
        self._loop = asyncio.get_running_loop()
        self._under_way: deque[tuple[float, bytes]] = deque()  # empty bytes: the socket closed
        self._size = 0
        self._timer: asyncio.TimerHandle | None = None
        self._full = False
        self.other: _End | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        if self._lane.bytes_per_second is not None:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, ROUTER_BYTES)
        self._ends.add(self)

    def data_received(self, data: bytes) -> None:
        self._under_way.append((self._lane.arrival(len(data), self._loop.time()), data))
        self._size += len(data)
        if self._size > self._lane.window:
            self._transport.pause_reading()
        if self._timer is None:
            self.deliver()

    def connection_lost(self, exc: Exception | None) -> None:
        self.data_received(b"")
        self.resume_writing()

    def pause_writing(self) -> None:
        self._full = True

    def resume_writing(self) -> None:
        self._full = False
        if self.other:
            self.other.deliver()

    def deliver(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._under_way and self.other and not (self._lane.cut or self.other._full):
            due, data = self._under_way[0]
            if due > self._loop.time():
                self._timer = self._loop.call_at(due, self.deliver)
                break
            self._under_way.popleft()
            self._size -= len(data)
            self._lane.carried += len(data)
            if not data:
                self.other._transport.close()
                self._ends.discard(self)
            elif not self.other._transport.is_closing():
                self.other._transport.write(data)
        if self._size <= self._lane.window:
            self._transport.resume_reading()

    def reset(self) -> None:
        self._under_way.clear()
        self._ends.discard(self)
        self.other = None
        if not self._transport.is_closing():
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._transport.abort()


class Proxy:
    """Listens on `port` and forwards to the loopback port `target`, from a thread of its own.

    `rtt` is the round trip in seconds; `bits_per_second` caps each direction. Use it in a `with`.
    """

    def __init__(self, target: int, rtt: float = 0.0, bits_per_second: float | None = None) -> None:
        self._target = target
        rate = None if bits_per_second is None else bits_per_second / 8
        self._up, self._down = _Lane(rtt / 2, rate), _Lane(rtt / 2, rate)
        self._ends: set[_End] = set()
        self._listener = socket.create_server((LOOPBACK, 0))
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._accepting = self._loop.create_task(self._accept())
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._shut(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._listener.close()

    @property
    def bytes_up(self) -> int:
        return self._up.carried

    @property
    def bytes_down(self) -> int:
        return self._down.carried

    @property
    def total_bytes(self) -> int:
        return self.bytes_up + self.bytes_down

    def reset(self) -> None:
        """Break every open connection, losing what is under way. New ones are accepted."""
        self._call(self._reset)

    def cut(self, way: Way = "both") -> None:
        """Carry nothing, and tell neither side. As in TCP, what was sent arrives after `heal`."""
        self._call(lambda: self._set_cut(up=way != "down", down=way != "up"))

    def heal(self) -> None:
        self._call(lambda: self._set_cut(up=False, down=False))

    def _call(self, change: Callable[[], None]) -> None:
        async def apply() -> None:
            change()

        asyncio.run_coroutine_threadsafe(apply(), self._loop).result()

    def _set_cut(self, up: bool, down: bool) -> None:
        self._up.cut, self._down.cut = up, down
        for end in list(self._ends):
            end.deliver()

    def _reset(self) -> None:
        for end in list(self._ends):
            end.reset()

    async def _accept(self) -> None:
        while True:
            accepted, _ = await self._loop.sock_accept(self._listener)
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._join(accepted)

    async def _join(self, accepted: socket.socket) -> None:
        client, server = _End(self._up, self._ends), _End(self._down, self._ends)
        await self._loop.connect_accepted_socket(lambda: client, accepted)
        with suppress(OSError):
            await self._loop.create_connection(lambda: server, LOOPBACK, self._target)
        if not {client, server} <= self._ends:  # refused, or reset while connecting
            for end in {client, server} & self._ends:
                end.reset()
            return
        client.other, server.other = server, client
        client.deliver()
        server.deliver()

    async def _shut(self) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._reset()
        await asyncio.sleep(0)  # transports close their sockets on the next turn of the loop
