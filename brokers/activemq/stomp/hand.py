"""Takes an exact number of requests, though STOMP has no way to ask for that."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import cast

from brokers.activemq import session
from brokers.activemq.stomp.connection import Connection, Headers, Transaction
from model import Request

USUAL_DELAY = 0.01


class Hand:
    """Each draw is a subscription whose prefetch is the number wanted."""

    def __init__(
        self,
        connection: Connection,
        destination: str,
        selector: str,
        read: Callable[[Headers, bytes], Request],
        released: Callable[["Hand"], None],
    ) -> None:
        self.connection = connection
        self.requests: list[Request] = []
        self.message_ids: list[str] = []
        self._destination, self._selector = destination, selector
        self._read, self._released = read, released
        self._acks: list[str] = []
        self._subscriptions: list[str] = []
        self._window = 0
        self._full: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def consumers(self) -> int:
        return len(self._subscriptions)

    async def draw(self, count: int, dispatched: Callable[[], Awaitable[None]]) -> None:
        # An earlier draw that came short still has its window open.
        if (more := len(self.requests) + count - self._window) > 0:
            self._window += more
            self._full = asyncio.get_running_loop().create_future()
            headers = {
                "ack": "client-individual",
                "selector": self._selector,
                "activemq.prefetchSize": str(more),
                "activemq.priority": "-1",  # the application's consumers come first
            }
            self._subscriptions.append(
                await self.connection.subscribe(self._destination, self._receive, headers)
            )
        while not await self.connection.within(self._full, USUAL_DELAY):
            held = len(self.requests)
            await dispatched()
            if len(self.requests) == held:
                return

    def begin(self) -> Transaction:
        return self.connection.begin()

    async def remove(self, transaction: session.Transaction, indexes: Collection[int]) -> None:
        """Acknowledgements open the window, and whatever came through it would be handed back.

        So an exclusive consumer that takes nothing holds the queue still, for the length of one
        write, while we acknowledge and leave. The acknowledgements stand until the commit.
        """
        connection = self.connection
        gate, shut = connection.name(lambda *_: None), connection.expect(2)
        headers = {"activemq.exclusive": "true", "activemq.prefetchSize": "0"}
        with connection.frames() as stomp:
            stomp.subscribe(
                self._destination, gate, "client-individual", headers, receipt=str(shut.ids[0])
            )
            for index in indexes:
                stomp.ack(self._acks[index], cast(Transaction, transaction).name)
            for subscription in self._subscriptions:
                stomp.unsubscribe(subscription)
            stomp.unsubscribe(gate, receipt=str(shut.ids[1]))
        for subscription in (gate, *self._subscriptions):
            connection.forget(subscription)
        self._subscriptions = []
        await connection.agreed(shut)

    async def release(self) -> None:
        try:
            for answers in [self.connection.unsubscribe(s) for s in self._subscriptions]:
                await self.connection.agreed(answers)
        finally:
            self._released(self)

    def _receive(self, headers: Headers, body: bytes) -> None:
        self.requests.append(self._read(headers, body))
        self.message_ids.append(headers.get("message-id", ""))
        self._acks.append(headers.get("ack", ""))
        if len(self.requests) >= self._window and not self._full.done():
            self._full.set_result(None)
