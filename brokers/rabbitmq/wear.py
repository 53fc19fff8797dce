"""Keeps our hand-backs from using up a quorum queue's delivery limit.

The queue counts every return, and past the limit it dead-letters the request or drops it. So a
request that has used half its limit is not returned: a copy goes to the tail. One that cannot be
copied is returned, and a marker queue then stops every run from taking, until the queue empties.
A crash returns a request too, so the marker also stands for as long as we hold a worn one.

A crash can also come before a request's count has been read. Returned requests come first, so until
a connection is past those, a token stands for each of its takes. Those left behind count crashes.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from brokers.port import BrokerError, Refused
from brokers.rabbitmq import properties
from brokers.rabbitmq.facts import DEFAULT_DELIVERY_LIMIT
from brokers.rabbitmq.management import Management
from brokers.rabbitmq.queues import Queues
from model import Request, names

ASSUMED_LIMIT = 2  # when the management API cannot say

Outcome = Literal["copied", "return", "keep"]


def marker(queue: str) -> str:
    return f"{names.PREFIX}stuck.{queue}"


def tokens(queue: str) -> str:
    return f"{names.PREFIX}tries.{queue}"


class Wear:
    def __init__(
        self,
        management: Management,
        queues: Queues,
        publish: Callable[[str, Sequence[Request]], Awaitable[None]],
    ) -> None:
        self._management = management
        self._queues = queues
        self._publish = publish
        self._marked: dict[str, bool] = {}
        self._token_in: set[str] = set()
        self._past_returns: set[str] = set()

    def worn(self, queue: str, returns: int) -> bool:
        limit = self._limit(queue)
        return limit is not None and returns >= limit // 2

    async def check(self, queue: str) -> None:
        """Call before each take."""
        if await self._is_marked(queue) or await self._crashed_too_often(queue):
            raise Refused(
                f"a request in {queue} cannot move, and taking it again could drop it at the "
                f"delivery limit; taking resumes when {queue} empties or {marker(queue)} is deleted"
            )

    async def survived(self, queue: str, past_returns: bool) -> None:
        """Call after each take that `check` allowed."""
        if past_returns:
            self._past_returns.add(queue)
        if queue in self._token_in:
            self._token_in.remove(queue)
            remove = self._queues.discard if past_returns else self._queues.drop_one
            with suppress(BrokerError):  # failing the take would return its requests once more
                await remove(tokens(queue))

    async def holding(self, queue: str, returns: int) -> bool:
        """Whether the marker now stands for a request with so many returns, until `let_go`."""
        if self.worn(queue, returns):
            with suppress(BrokerError):  # failing the take would return it once more
                await self._queues.create(marker(queue))
                return True
        return False

    async def let_go(self, queue: str) -> None:
        if not self._marked.get(queue):
            with suppress(BrokerError):
                await self._queues.delete(marker(queue))

    async def emptied(self, queue: str) -> None:
        if self._management.known(tokens(queue)):
            self._management.forget(tokens(queue))
            with suppress(Refused):
                await self._queues.discard(tokens(queue))
        if self._marked.get(queue) or self._management.known(marker(queue)):
            self._management.forget(marker(queue))
            with suppress(Refused):
                self._marked[queue] = not await self._queues.delete(marker(queue))

    async def spare(self, queue: str, worn: Sequence[tuple[Request, int]]) -> list[Outcome]:
        """What became of each. `keep`: nothing is safe now, so hold it and ask again."""
        outcomes: list[Outcome] = ["keep"] * len(worn)
        free = [place for place, (request, _) in enumerate(worn) if not request.pinned]
        stored: Sequence[int] = free
        try:
            if free:
                await self._publish(queue, [worn[place][0] for place in free])
        except BrokerError as error:
            stored = [free[i] for i in error.accepted] if isinstance(error, Refused) else []
        for place in stored:
            outcomes[place] = "copied"
        for place, (request, returns) in enumerate(worn):
            if request.pinned:
                outcomes[place] = await self._spare_pinned(queue, request, returns)
        return outcomes

    async def _spare_pinned(self, queue: str, request: Request, returns: int) -> Outcome:
        facts = self._management.known(queue)
        limit = facts.delivery_limit if facts else DEFAULT_DELIVERY_LIMIT
        try:
            if limit is not None and returns >= limit:
                await self._queues.create(names.parked(queue))
                await self._publish(names.parked(queue), [_for_parking(request)])
                return "copied"
            await self._mark(queue)
        except BrokerError:
            return "keep"
        return "return"

    async def _crashed_too_often(self, queue: str) -> bool:
        facts = self._management.known(queue)
        limit = facts.delivery_limit if facts else None
        if limit is None or queue in self._past_returns or queue in self._token_in:
            return False
        with suppress(Refused):  # a queue that we cannot have must not stop all shedding
            await self._queues.create(tokens(queue))
            if await self._queues.depth(tokens(queue)) < max(limit // 2, 1):
                await self._publish(tokens(queue), [Request(b"")])
                self._token_in.add(queue)
            else:
                await self._mark(queue)
                await self._queues.discard(tokens(queue))
        return self._marked.get(queue, False)

    async def _mark(self, queue: str) -> None:
        if not self._marked.get(queue):
            await self._queues.create(marker(queue))
            self._marked[queue] = True

    async def _is_marked(self, queue: str) -> bool:
        if self._limit(queue) is None:
            return False
        if queue not in self._marked and self._management.facts.value is not None:
            self._marked[queue] = self._management.known(marker(queue)) is not None
        if self._marked.get(queue, True):
            self._marked[queue] = await self._queues.exists(marker(queue))
        return self._marked[queue]

    def _limit(self, queue: str) -> int | None:
        if facts := self._management.known(queue):
            return facts.delivery_limit
        return None if queue.startswith(names.PREFIX) else ASSUMED_LIMIT


def _for_parking(request: Request) -> Request:
    """The last resort, for one that others wore out: without its user_id, but not lost."""
    native = properties.native_of(request)
    user, native.user_id = (native.user_id or b"").decode(errors="replace"), None
    marks = request.marks | {
        "shed_parked_at": int(time.time() * 1000),
        "shed_parked_reason": f"at its delivery limit, and its user_id {user!r} could not be kept",
    }
    return replace(request, native=properties.pack(native), marks=marks, pinned=None)
