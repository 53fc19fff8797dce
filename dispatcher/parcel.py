"""Parcels as the outbox stores them, and what sender and helper say about them."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from msgspec import Struct

from dispatcher.packing import MIB, aside, compress, decode, encode, expand, unpacked_size
from dispatcher.refusals import Rejected
from model import Member, Reason, Request, Source

VERSION = 1

PARCEL_REQUESTS = 500
PARCEL_BYTES = MIB
# RabbitMQ takes messages of up to 16 MiB unless told otherwise.
MAX_INLINE = 15 * MIB
MAX_REQUEST = 256 * MIB
MAX_UNPACKED = MAX_REQUEST + 64 * MIB

Fate = Literal[
    "move",  # to the service's queue at a helper, or at home for another chance
    "stay",  # back to the tail of the queue that it came from
    "defer",
    "resume",  # from the deferred queue to the service's queue
    "park",
    "reply",
]


class Label(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Requests travel as they were taken. This holds all that is needed to mark them on arrival."""

    id: str
    sender: Member
    service: str
    count: int
    fate: Fate
    queue: str  # where it is unpacked at the sender's site
    taken_at: float  # on the sender's wall clock
    helper: Member | None = None
    reason: Reason = "overload"
    source: Source = "queue"
    wait: float = 0.0
    sla: float = 0.0
    sites: tuple[str, ...] | None = None
    boost: int = 0
    relay: bool = False
    # Requests sent before this may have been to the tail, and had their life shortened then.
    turned_at: float = 0.0

    @property
    def lane(self) -> str:
        """What it shares a limit with: its service's parcels, or its proxy queue's."""
        return self.service or self.queue


class Parcel(Struct, frozen=True, array_like=True):
    label: Label
    cargo: bytes

    @classmethod
    async def pack(cls, label: Label, requests: Sequence[Request]) -> "Parcel":
        data = encode(requests)
        if len(data) > MAX_UNPACKED:
            raise Rejected("too_big", f"a parcel holds at most {MAX_UNPACKED // MIB} MiB")
        return cls(label, await aside(len(data), partial(compress, data)))

    async def unpack(self) -> list[Request]:
        data = await aside(unpacked_size(self.cargo), partial(expand, self.cargo, MAX_UNPACKED))
        requests = decode(data, list[Request])
        if len(requests) != self.label.count:
            raise Rejected("malformed", "the parcel does not hold what its label says")
        return requests

    def dump(self) -> bytes:
        return bytes([VERSION]) + encode(self)

    @classmethod
    def load(cls, body: bytes) -> "Parcel":
        if body and body[0] != VERSION:
            raise Rejected("unknown_version", f"format {body[0]} is not known to this version")
        return decode(memoryview(body)[1:], cls)


class Stored(Struct, frozen=True, array_like=True):
    """Stands in for cargo that waits in the store."""

    size: int
    sha256: bytes


class Place(Struct, frozen=True, array_like=True):
    """A parcel's place among those of one service that one run sends to another."""

    id: str
    service: str
    seq: int
    floor: int  # the sender has finished with everything before this
    attempt: int


class Shipment(Struct, frozen=True, array_like=True):
    parcel: Parcel
    place: Place
    taken: float  # both on the helper's monotonic clock
    deadline: float
    stored: Stored | None = None


Answer = Literal[
    "admitted",
    "missing",  # it has not arrived: send it again
    "turned_away",  # nothing was published, through no fault of the requests
    "refused",  # the broker stored those in `accepted`, and for certain no others
    "unsure",
]


class Receipt(Struct, frozen=True, array_like=True):
    id: str
    answer: Answer
    why: str | None = None
    accepted: frozenset[int] = frozenset()
    asked: int | None = None  # the attempt named in the query that this answers


def split(requests: Sequence[Request]) -> list[Sequence[Request]]:
    """Cut a batch into parcels, with a big request on its own."""
    parts, start, size = [], 0, 0
    for index, request in enumerate(requests):
        own = len(request.body) + len(request.native)
        if index > start and (size + own > PARCEL_BYTES or index - start == PARCEL_REQUESTS):
            parts.append(requests[start:index])
            start, size = index, 0
        size += own
    return [*parts, requests[start:]] if requests else []
