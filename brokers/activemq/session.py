"""What the ActiveMQ adapter needs of a protocol."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from brokers.activemq.departures import Departure
from brokers.activemq.line import Answers, Line
from brokers.port import Acknowledge, Cancel
from model import Request, Wire

Figures = Mapping[str, Any]

NOT_HELD = "the consumer no longer holds that request"


class Consumer(NamedTuple):
    """One of the application's consumers, as the broker announced it."""

    prefetch: int
    exclusive: bool


class Transaction(Protocol):
    line: Line

    def send(self, address: str, requests: Sequence[Request]) -> Answers:
        """The broker answers for each, and syncs its journal for each."""

    def stream(self, address: str, requests: Sequence[Request]) -> Answers:
        """One answer after all of them. If one fails, the broker refuses the commit."""

    def commit(self) -> Answers: ...

    def roll_back(self) -> None: ...


class Hand(Protocol):
    """Our consumer on one queue for the length of one take."""

    @property
    def requests(self) -> Sequence[Request]:
        """All that it holds, in the order they came."""

    @property
    def message_ids(self) -> Sequence[str]: ...

    @property
    def consumers(self) -> int:
        """How many consumers the broker counts it as."""

    async def draw(self, count: int, dispatched: Callable[[], Awaitable[None]]) -> None:
        """Ask for up to `count` more, and return when no more are coming.

        `dispatched` returns once the queue has had a turn at handing out what it holds.
        """

    def begin(self) -> Transaction: ...

    async def remove(self, transaction: Transaction, indexes: Collection[int]) -> None:
        """Acknowledge these within the transaction. The rest return at `release` or before."""

    async def release(self) -> None:
        """Leave the queue. The frames are written before the first wait."""


class Session(Protocol):
    wire: Wire
    line: Line

    async def close(self) -> None: ...

    def begin(self) -> Transaction: ...

    def post(self, address: str, request: Request) -> Answers: ...

    def frame(self, address: str, request: Request) -> bytes:
        """A send that asks for no answer. If the broker refuses it, the connection ends."""

    async def figures(self, handler: Callable[[str | None, bytes], None]) -> str:
        """A reply address for statistics. The handler gets each one's correlation id and body."""

    def map(self, body: bytes) -> Figures: ...

    async def hand(self, queue: str, selector: str) -> Hand: ...

    async def browse(self, queue: str, limit: int, selector: str | None) -> list[Request]: ...

    async def consume(
        self, queue: str, handler: Callable[[Request, Acknowledge], None], prefetch: int
    ) -> Cancel:
        """Acknowledgements await no answer: the broker would sync its journal for each."""

    async def listen(self, address: str, handler: Callable[[Request], None]) -> None: ...

    async def temporary(self, handler: Callable[[Request], None]) -> str: ...

    async def create(self, queue: str) -> None: ...

    async def destroy(self, address: str) -> bool: ...

    async def consumers(self, queue: str) -> Collection[Consumer]:
        """Those that are known so far. The first call starts to watch."""

    def consumed_over(self, queue: str) -> Wire | None:
        """STOMP if any watched consumer has ever used it, or else OpenWire if one is there now."""

    async def departures(self, topic: str, handler: Callable[[Departure], None]) -> None:
        """Follow one of the broker's advisory topics about messages."""
