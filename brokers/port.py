"""What Shedder needs of a broker. Every wait has a time-out, and ends in a `BrokerError`."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Protocol

from model import BrokerHealth, Request, Sample, Wire


class BrokerError(Exception):
    """The step may or may not have happened. The text names the cause and holds no secret."""


class Refused(BrokerError):
    """The broker said no. It stored the requests at `accepted`, and for certain no others."""

    def __init__(self, why: str, accepted: Collection[int] = ()) -> None:
        super().__init__(why)
        self.accepted = frozenset(accepted)


class NoSuchQueue(Refused):
    """The queue does not exist, and has not been created."""


class Batch(Protocol):
    """Requests taken from a queue and not yet acknowledged. Call one method, once."""

    @property
    def requests(self) -> Sequence[Request]: ...

    async def commit(
        self, queue: str, parcels: Sequence[Request], hand_back: Collection[int] = ()
    ) -> None:
        """Store `parcels` in `queue`, then remove the requests, and return on proof of both.

        The requests at `hand_back` return to their places instead. On any error, those that
        were not removed return too.
        """

    async def hand_back(self) -> None:
        """Return every request to its place. Brokers may count this towards dead-lettering."""


Acknowledge = Callable[[], Awaitable[None]]
Cancel = Callable[[], Awaitable[None]]


class Broker(Protocol):
    """One connection. When it is lost, everything unacknowledged returns to its queue.

    Handlers run on the event loop, in order, and must neither block nor raise.
    """

    wire: Wire

    async def lost(self) -> str:
        """Wait until the connection has ended, and say why."""

    async def close(self) -> None: ...

    async def queues(self) -> list[str]: ...

    async def sample(self, queues: Sequence[str]) -> dict[str, Sample]:
        """One sample for each name. Consumes nothing, creates nothing, works under an alarm."""

    async def health(self) -> BrokerHealth: ...

    async def exists(self, address: str) -> bool:
        """False only if a queue or reply address is gone for certain."""

    async def declare(self, queue: str) -> None:
        """Make sure of a durable queue with no expiry, length limit or delivery limit."""

    async def delete(self, queue: str) -> bool:
        """Remove a queue if it is empty and has no consumers, and say whether it is gone."""

    async def publish(self, queue: str, requests: Sequence[Request]) -> None:
        """Append to an existing queue or reply address, in order, and return once confirmed.

        Calls that overlap keep the order in which they began.
        """

    async def take(
        self, queue: str, limit: int, max_bytes: int, dead_from: str | None = None
    ) -> Batch:
        """Up to `limit` requests from the head, without waiting for new arrivals.

        Bodies stay near `max_bytes` in all, but the first is taken whatever its size. With
        `dead_from`, a broker that can select takes only that queue's dead letters.
        """

    async def browse(self, queue: str, limit: int, dead_from: str | None = None) -> list[Request]:
        """The head of a queue, left in place. `Refused` where looking could cost a request."""

    async def consume(
        self, queue: str, handler: Callable[[Request, Acknowledge], None], prefetch: int
    ) -> Cancel:
        """Be an ordinary consumer. Requests may be acknowledged in any order."""

    async def temporary(self, handler: Callable[[Request], None]) -> str:
        """A reply address that lasts as long as this connection."""

    async def broadcast(self, topic: str, body: bytes) -> None:
        """Send to whoever listens now, with no confirm. Fails rather than pile up unsent."""

    async def listen(self, topic: str, handler: Callable[[bytes], None]) -> None: ...
