"""Takes requests from one queue, and removes them in the transaction that stores their parcel."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress

from brokers.activemq import addresses
from brokers.activemq.line import Answers
from brokers.activemq.session import Hand, Session, Transaction
from brokers.activemq.statistics import Reading, body_size, depth, figure
from brokers.activemq.tally import Tally
from brokers.port import BrokerError
from model import Request

# Sizes are unknown until requests arrive, so a take grows by rounds.
FIRST_ROUND = 8
GROWTH = 8
LARGEST_ROUND = 500

# Selectors see only the page that the broker has in memory. Each browse loads another,
# and ends only after the queue's next turn at dispatching.
PAGE = 200
PAGES_A_TAKE = 10
MEMORY_TO_SPARE = 25  # percent
DISPATCH_TIME = 0.25

BLOCKED_FOR = 10.0
REMEMBERED_IDS = 50_000

GROUPS = "the requests at its head belong to message groups"
EXCLUSIVE = "it has an exclusive consumer"
WITHHELD = "the broker gives none of its requests to the agent, as with an exclusive consumer"


@asynccontextmanager
async def undone_on_error(transaction: Transaction) -> AsyncIterator[Transaction]:
    try:
        yield transaction
    except BaseException:
        with suppress(BrokerError):
            transaction.roll_back()
        raise


class Source:
    """Our dealings with one queue, on one connection."""

    def __init__(
        self,
        session: Session,
        queue: str,
        read: Callable[[str], Awaitable[Reading]],
        writable: Callable[[str], Awaitable[object]],
    ) -> None:
        self.session, self.queue, self.read, self.writable = session, queue, read, writable
        self.tally = Tally()
        self.hands: set[Hand] = set()
        self.changing = asyncio.Lock()  # held while our share of the figures is in flux
        self.used = False  # for more than samples
        # For exact waits: ids that the broker will announce as consumed, though no consumer did.
        self.unserved: OrderedDict[str, None] | None = None
        self._empty_takes = 0
        self._blocked = ("", 0.0)

    @property
    def ours(self) -> tuple[int, int]:
        return sum(h.consumers for h in self.hands), sum(len(h.requests) for h in self.hands)

    @property
    def blocked(self) -> str | None:
        """Why recent takes got nothing, though requests were waiting."""
        why, until = self._blocked
        return why if time.monotonic() < until else None

    async def browse(self, limit: int, dead_from: str | None) -> list[Request]:
        self.used = True
        async with self.changing:  # the broker counts a browser as a consumer
            await self.read(self.queue)
            selector = addresses.dead_letters_of(dead_from)
            return await self.session.browse(self.queue, limit, selector) if limit else []

    async def take(self, limit: int, max_bytes: int, dead_from: str | None) -> "Taken":
        self.used = True
        async with self.changing:
            reading = await self.read(self.queue)
            hand = await self.session.hand(self.queue, addresses.takeable(dead_from))
            self.hands.add(hand)
            try:
                await self._fill(hand, reading, limit, max_bytes)
            except BaseException:
                await self.release(hand)
                raise
            batch = Taken(self, hand, limit)
            if batch.requests:
                self._empty_takes, self._blocked = 0, ("", 0.0)
            else:
                await self.release(hand)
                if limit and depth(reading.queues[self.queue]) and dead_from is None:
                    await self._explain()
            return batch

    async def release(self, hand: Hand) -> None:
        if hand in self.hands:
            self.hands.remove(hand)
            with suppress(BrokerError):  # a lost connection has returned them already
                await hand.release()

    def remember(self, message_ids: Collection[str]) -> None:
        if self.unserved is not None:
            self.unserved.update(dict.fromkeys(message_ids))
            while len(self.unserved) > REMEMBERED_IDS:
                self.unserved.popitem(last=False)

    async def _fill(self, hand: Hand, reading: Reading, limit: int, max_bytes: int) -> None:
        figures = reading.queues[self.queue]
        ready = depth(figures)
        wanted = limit if ready is None else min(limit, ready)
        mean = body_size(figures)
        size, most = mean or max_bytes, FIRST_ROUND
        used = max(figure(f, "memoryPercentUsage") or 0 for f in (figures, reading.broker))
        pages = min(PAGES_A_TAKE, (ready or 0) // PAGE) if used < MEMORY_TO_SPARE else 0

        async def dispatched() -> None:
            if used < MEMORY_TO_SPARE:
                await self.session.browse(self.queue, 1, addresses.NOTHING)
            else:
                await asyncio.sleep(DISPATCH_TIME)

        while (held := len(hand.requests)) < wanted:
            room = max_bytes - sum(len(request.body) for request in hand.requests)
            if held and room <= 0:
                return
            count = max(1, min(wanted - held, most, LARGEST_ROUND, room // max(size, 1)))
            await hand.draw(count, dispatched)
            if not hand.requests and pages:
                for _ in range(pages):
                    await dispatched()
                await hand.draw(count, dispatched)
            if len(hand.requests) == held:
                return
            size = max(mean or 0, *(len(request.body) for request in hand.requests))
            most = GROWTH * len(hand.requests)

    async def _explain(self) -> None:
        """Once may be a consumer that was quicker than us. Twice running is not."""
        still_waiting = depth((await self.read(self.queue)).queues[self.queue])
        self._empty_takes = self._empty_takes + 1 if still_waiting else 0
        if still_waiting and await self.session.browse(self.queue, 1, addresses.GROUPED):
            self._blocked = GROUPS, time.monotonic() + BLOCKED_FOR
        elif self._empty_takes > 1:
            self._blocked = WITHHELD, time.monotonic() + BLOCKED_FOR


class Taken:
    def __init__(self, source: Source, hand: Hand, limit: int) -> None:
        self._source, self._hand = source, hand
        # The broker can race one more into the hand. That is no part of the batch, and goes back.
        self.requests = hand.requests[:limit]

    async def commit(
        self, queue: str, parcels: Sequence[Request], hand_back: Collection[int] = ()
    ) -> None:
        removed = sorted(set(range(len(self.requests))).difference(hand_back))
        try:
            if parcels:
                await self._source.writable(queue)
            if parcels or removed:
                await self._move(queue, parcels, removed)
        finally:
            await self.hand_back()

    async def hand_back(self) -> None:
        if self._hand in self._source.hands:
            async with self._source.changing:
                await self._source.release(self._hand)

    async def _move(self, queue: str, parcels: Sequence[Request], removed: list[int]) -> None:
        source, hand = self._source, self._hand
        async with undone_on_error(hand.begin()) as transaction:
            # A refused send does not spoil its transaction, so each is proven before the commit.
            await transaction.line.stored(transaction.send(queue, parcels))
            async with source.changing:
                await hand.remove(transaction, removed)
                if source.unserved is not None:
                    message_ids = hand.message_ids
                    source.remember([message_ids[index] for index in removed])
                try:
                    await committed(transaction, transaction.commit())
                except BaseException:
                    source.tally.restart()
                    raise
                source.tally.took(len(removed))
                await source.release(hand)


async def committed(transaction: Transaction, answers: Answers) -> None:
    """A commit that fails may have reached the journal first, so that is no certain refusal."""
    await transaction.line.result(answers.done)
    if answers.refusal:
        raise BrokerError(answers.refusal)
