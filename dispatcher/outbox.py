"""The durable queue that holds every parcel between its take and its end."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from brokers.link import Link
from brokers.port import Acknowledge, Batch, Broker, BrokerError
from dispatcher.parcel import Parcel
from dispatcher.refusals import Rejected
from dispatcher.tasks import Tasks
from model import Request, names

PREFETCH = 2048
REMOVED_KEPT = 4 * PREFETCH
REMOVE_WITHIN = 5.0
PROBE = b"\0"


@dataclass
class Slot:
    """A parcel that this run is looking after, and the broker's deliveries of it."""

    deliveries: list[Acknowledge] = field(default_factory=list)
    delivered: asyncio.Event = field(default_factory=asyncio.Event)


class Outbox:
    """Parcels stay unacknowledged until they are done with, so a crash returns them all."""

    def __init__(
        self, home: Link, agent: str, tasks: Tasks, on_stray: Callable[[Parcel], None]
    ) -> None:
        self.queue = names.outbox(agent)
        self.unreadable: str | None = None
        self._home, self._tasks, self._on_stray = home, tasks, on_stray
        self._slots: dict[str, Slot] = {}
        self._removed: OrderedDict[str, None] = OrderedDict()
        self._proven = False

    async def attach(self, broker: Broker) -> None:
        self._proven, self.unreadable = False, None
        for slot in self._slots.values():
            slot.deliveries.clear()
            slot.delivered.clear()
        await broker.declare(self.queue)
        await broker.consume(self.queue, self._delivered, PREFETCH)

    async def prove(self) -> None:
        """Find out that it cannot be written before a take does, which would cost a hand-back."""
        if not self._proven:
            await self._home.require().publish(self.queue, [Request(PROBE)])
            self._proven = True

    async def store(
        self, batch: Batch, parcels: Sequence[Parcel], hand_back: Collection[int] = ()
    ) -> None:
        """Swap the batch for the parcels. After an error, any that were stored are strays."""
        self._slots |= {parcel.label.id: Slot() for parcel in parcels}
        try:
            await batch.commit(self.queue, [Request(p.dump()) for p in parcels], hand_back)
        except BrokerError:
            self._proven = False
            for parcel in parcels:
                if self._slots[parcel.label.id].deliveries:
                    self._on_stray(parcel)
                else:
                    del self._slots[parcel.label.id]
            raise

    async def remove(self, parcel_id: str) -> None:
        slot = self._slots[parcel_id]
        with suppress(TimeoutError):
            async with asyncio.timeout(REMOVE_WITHIN):
                await slot.delivered.wait()
        # An acknowledgement can be lost with its connection; the parcel must not then be rescued.
        del self._slots[parcel_id]
        self._removed[parcel_id] = None
        if len(self._removed) > REMOVED_KEPT:
            self._removed.popitem(last=False)
        for acknowledge in slot.deliveries:
            await _try(acknowledge)

    def _delivered(self, message: Request, acknowledge: Acknowledge) -> None:
        try:
            parcel = None if message.body == PROBE else Parcel.load(message.body)
        except Rejected as error:
            self.unreadable = f"a message is kept in {self.queue}: {error}"
            return
        if parcel is None or parcel.label.id in self._removed:
            self._tasks.spawn(_try(acknowledge))
            return
        stray = parcel.label.id not in self._slots
        slot = self._slots.setdefault(parcel.label.id, Slot())
        slot.deliveries.append(acknowledge)
        slot.delivered.set()
        if stray:
            self._on_stray(parcel)


async def _try(acknowledge: Acknowledge) -> None:
    with suppress(BrokerError):
        await acknowledge()
