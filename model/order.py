"""What the planner tells the dispatcher to do, and what came of it."""

from typing import Literal

from msgspec import Struct

from model.report import Member
from model.request import Wire

Reason = Literal["overload", "expired", "drain", "replay", "rescue"]
Source = Literal["queue", "dead_letters", "deferred", "parked"]


class Ticket(Struct, frozen=True, gc=False):
    """What a parcel needs to be admitted: the helper's run, and a time on that run's clock."""

    helper: Member
    wire: Wire
    clock: float  # the helper's monotonic clock when the order was made, or a little before
    rtt: float


class Pick(Struct, frozen=True, kw_only=True):
    """Which parked or dead-lettered requests a replay takes."""

    reason: str | None = None
    older_than: float | None = None
    newer_than: float | None = None


class Order(Struct, frozen=True, kw_only=True):
    """Look at up to `count` requests from the head of `source`."""

    id: int
    service: str
    count: int
    reason: Reason
    source: Source = "queue"
    to: Ticket | Literal["queue", "deferred"]  # a helper, or a queue at home
    wait: float = 0.0  # the estimated age of the head, for brokers that keep no times
    max_bytes: int | None = None  # of bodies, to respect the helper's limit
    # A drain may pass `max_hops` once; so may a site with no consumers, sending requests home.
    past_limit: Literal["no", "home", "any"] = "no"
    pick: Pick | None = None


Outcome = Literal[
    "taken",  # left `source` for the outbox
    "done",  # the order is over; `count` is how many requests it looked at and left at home
    "delivered",  # the receipt came, or the move within this site is complete
    "rescued",  # came back to the service's queue at home
    "admitted",  # came from `peer` into the service's queue
    "parked",
]


class Moved(Struct, frozen=True, kw_only=True):
    """One step in the journey of `count` requests."""

    outcome: Outcome
    service: str
    count: int
    reason: Reason
    order: int | None = None  # None for another run's or another site's parcel
    peer: Member | None = None  # None within this site
    parcel: str | None = None
    taken_at: float | None = None  # the sender's wall clock, so both sides book the same day
    bytes: int = 0  # as sent over the WAN
    again: int = 0  # how many of them had been shed before
    age: float | None = None  # their mean wait so far
    problem: str | None = None  # why they stayed, came back or were parked
    # With "done": requests were handed back, so taking again would only count against them.
    stuck: bool = False


class Decision(Struct, frozen=True, kw_only=True):
    """One sentence on why a service's work is moving, or is not."""

    service: str
    state: str  # a short key; a new decision is made when it changes
    why: str
