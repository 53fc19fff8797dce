"""Takes by pulling, so that the broker sends nothing that we did not ask for."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import cast

from brokers.activemq import session
from brokers.activemq.line import now_ms
from brokers.activemq.openwire import encode, wire
from brokers.activemq.openwire.connection import Connection, Subscription, Transaction
from brokers.activemq.openwire.decode import Dispatch, MessageId, Unreadable
from model import Request


def unreadable(frame: Unreadable) -> Request:
    return Request(b"", "openwire", pinned=f"it cannot be read: {frame.why}")


class Hand:
    def __init__(self, connection: Connection, queue: str, selector: str) -> None:
        self.requests: list[Request] = []
        self._selector = selector
        self._connection = connection
        self._subscription = Subscription(connection, queue)
        self._ids: list[MessageId | None] = []
        self._unanswered = 0
        self._answered: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def message_ids(self) -> list[str]:
        return [found.shown().decode(errors="replace") if found else "" for found in self._ids]

    @property
    def consumers(self) -> int:
        return int(self._subscription.active)

    async def draw(self, count: int, dispatched: Callable[[], Awaitable[None]]) -> None:
        """The broker answers each pull at once, with a message or with nothing."""
        if not self._subscription.active:
            await self._subscription.open(self._receive, 0, self._selector, priority=-1)
        self._unanswered = count
        self._answered = asyncio.get_running_loop().create_future()
        pull = encode.pull(self._subscription.id, self._subscription.address)
        self._connection.write(encode.frame(pull) * count)
        await self._connection.result(self._answered)

    def begin(self) -> Transaction:
        return Transaction(self._connection)

    async def remove(self, transaction: session.Transaction, indexes: Collection[int]) -> None:
        """One acknowledgement covers each unbroken run. If one fails, so does the commit."""
        consumer, within = self._subscription, cast(Transaction, transaction).id
        ids = {index: found.raw for index in indexes if (found := self._ids[index])}
        self._connection.tell(*encode.ack_runs(consumer.id, consumer.address, within, ids))

    async def release(self) -> None:
        await self._subscription.close()

    def _receive(self, frame: Dispatch | Unreadable) -> None:
        if isinstance(frame, Unreadable):
            self.requests.append(unreadable(frame))
            self._ids.append(None)
        elif frame.message:
            self.requests.append(wire.read(frame.message, now_ms()))
            self._ids.append(frame.message.id)
        self._unanswered -= 1
        if self._unanswered <= 0 and not self._answered.done():
            self._answered.set_result(None)
