"""What a site sees of its own broker."""

from typing import NamedTuple

from msgspec import Struct


class Sample(Struct, frozen=True, kw_only=True, gc=False):
    """One look at one queue. Our own consumer and our own takes are left out of every figure."""

    depth: int | None = None  # ready, so takeable; always fresh
    in_flight: int | None = None  # with a consumer and not yet acknowledged
    consumers: int | None = None
    bytes: int | None = None

    # Running totals from any starting point. They may restart, and may be `lag` seconds behind.
    served: int | None = None
    expired: int | None = None
    redelivered: int | None = None
    lag: float = 0.0
    in_flight_lag: float = 0.0  # how old `in_flight` may be

    head_age: float | None = None  # how long the first ready request has been on this broker
    prefetch: int | None = None  # the largest among the consumers; 0 is no limit
    max_length: int | None = None
    max_bytes: int | None = None
    auto_ack: bool = False  # a consumer acknowledges nothing, so what waits inside it is hidden
    ordered: str | None = None  # why order matters here, such as a single active consumer
    missing: bool = False  # there is no such queue
    problem: str | None = None  # why a figure is unknown


class Look(NamedTuple):
    """A service's queues. One that is None was not sampled this time."""

    queue: Sample
    dead_letters: Sample | None = None
    deferred: Sample | None = None
    parked: Sample | None = None


class BrokerHealth(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    memory: float | None = None  # share of the limit in use, 0 to 1
    disk: float | None = None
    alarm: str | None = None  # set while the broker blocks publishers


class Echoed(Struct, frozen=True, gc=False):
    """An echo event was answered, or its SLA passed with no answer."""

    service: str
    latency: float
    breach: bool
