"""The way to one site: a connection for small messages, and one for parcels when needed."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from brokers.link import Link
from brokers.port import Broker, BrokerError
from config.settings import Peer
from dispatcher.tasks import Tasks, clock
from dispatcher.windows import Meter

WAITING_MESSAGES = 256
# Opening a connection takes several round trips, which the first parcels of a burst cannot spare.
# Meanwhile light ones share the reports' connection, and so do others up to a total.
LIGHT_BYTES, SHARED_BYTES = 64 * 1024, 640 * 1024
BULK_OPENS_WITHIN = 3.0
BULK_IDLE = 300.0


class NotSent(BrokerError):
    """It is certain that nothing left this site."""


class Route:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.meter = Meter()
        self._waiting: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue(WAITING_MESSAGES)

    @property
    def connected(self) -> bool:
        return self.link.broker is not None

    @property
    def problem(self) -> str | None:
        return self.link.problem

    @property
    def throughput(self) -> float | None:
        return self.meter.throughput

    def send(self, topic: str, frame: bytes) -> None:
        """Best effort. When the site is slow, the oldest message gives way."""
        if self._waiting.full():
            self._waiting.get_nowait()
            self._waiting.task_done()
        self._waiting.put_nowait((topic, frame))

    async def flush(self) -> None:
        await self._waiting.join()

    async def run(self) -> None:
        while True:
            topic, frame = await self._waiting.get()
            with suppress(BrokerError):
                await (await self.link.up()).broadcast(topic, frame)
            self._waiting.task_done()


class PeerRoute(Route):
    def __init__(self, peer: Peer, on_linked: Callable[[], None]) -> None:
        async def linked(_: Broker) -> None:
            # The link shows its broker only once this has returned.
            asyncio.get_running_loop().call_soon(on_linked)

        super().__init__(Link(peer, linked))
        self.peer = peer
        self._tasks = Tasks()
        self._bulk: Link | None = None
        self._shared = 0
        self._free_at = 0.0

    async def run(self) -> None:
        self._tasks.spawn(self.link.run())
        try:
            await super().run()
        finally:
            await self._tasks.cancel()

    async def carry(self, topic: str, frame: bytes) -> None:
        """Send in order and within `max_bandwidth`, without holding up reports and receipts."""
        broker = await self._bulk_broker(len(frame))
        start = max(clock(), self._free_at)
        limit = self.peer.max_bandwidth
        self._free_at = start + (len(frame) / limit if limit else 0)
        if start > clock():
            await asyncio.sleep(start - clock())
        await broker.broadcast(topic, frame)

    async def _bulk_broker(self, size: int) -> Broker:
        if self._bulk is None and self.connected:
            self._bulk, self._shared = Link(self.peer), 0
            self._free_at = max(self._free_at, clock())
            self._tasks.spawn(self._hold_bulk(self._bulk))
        self._shared += size
        if self._bulk and self.connected and size > LIGHT_BYTES and self._shared > SHARED_BYTES:
            with suppress(TimeoutError):
                async with asyncio.timeout(BULK_OPENS_WITHIN):
                    return await self._bulk.up()
        if broker := (self._bulk and self._bulk.broker) or self.link.broker:
            return broker
        raise NotSent(self.problem)

    async def _hold_bulk(self, link: Link) -> None:
        running = self._tasks.spawn(link.run())
        while (left := self._free_at + BULK_IDLE - clock()) > 0:
            await asyncio.wait([running], timeout=left)
        self._bulk = None
        running.cancel()
