"""A message on a queue, held so that it can be written back exactly."""

from typing import Literal

from msgspec import Struct

Wire = Literal["plain", "amqp", "stomp", "openwire"]
Mark = str | int | bool

# The only headers that Shedder reads and writes. Any other name belongs to the publisher.
MARKS = frozenset(
    {
        "shed",
        "shed_id",
        "shed_origin",
        "shed_enqueued_at",
        "shed_hops",
        "shed_path",
        "shed_reason",
        "shed_sites",
        "shed_maybe_duplicate",
        "shed_echo",
        "shed_life_ms",
        "shed_expires_at",
        "shed_parked_at",
        "shed_parked_reason",
    }
)


class Death(Struct, frozen=True, array_like=True, gc=False):
    """Why the broker dead-lettered a request."""

    queue: str
    reason: Literal["expired", "rejected", "overflow"]
    life_ms: int | None = None  # the life it was sent with, where the broker kept that


class Request(Struct, frozen=True, array_like=True, gc=False):
    """What Shedder may change is lifted out. All the rest stays opaque, in `native`.

    Parcels store these fields by position, so a new one goes last and has a default.
    """

    body: bytes
    wire: Wire = "plain"
    native: bytes = b""
    marks: dict[str, Mark] = {}
    persistent: bool = True
    priority: int | None = None
    # What is left, except as read from AMQP, whose expiration arrives undiminished.
    life_ms: int | None = None
    # A queue's name, or on ActiveMQ `topic://NAME`, `temp-queue://ID` or `temp-topic://ID`.
    reply_to: str | None = None

    # Seen when it was taken, and never written.
    sent_at_ms: int | None = None
    death: Death | None = None
    # Why it cannot even be put back on its own queue unchanged; it can only be handed back.
    pinned: str | None = None
