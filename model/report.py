"""What sites tell each other on the health topic."""

from msgspec import Struct

from model.request import Wire
from model.sample import BrokerHealth


class Member(Struct, frozen=True, array_like=True, gc=False):
    """One run of one agent. Several agents may split a site's services between them."""

    site: str
    agent: str
    run: str


class Ask(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How much a site needs to shed, and to which sites it would send."""

    count: int
    helpers: tuple[str, ...] = ()
    age: float = 0.0  # how long those requests have waited
    size: int | None = None  # their mean size in bytes
    drain: bool = False


class Grant(Struct, frozen=True, array_like=True, gc=False):
    """Run `run` may have sent this run `credit` requests in all."""

    run: str
    credit: int
    bytes: int | None = None  # where the queue has a size limit: what fits until the next report


class Spend(Struct, frozen=True, array_like=True, gc=False):
    """What this run has sent run `run` in all, and how much of that awaits a receipt."""

    run: str
    spent: int
    on_way: int


class ServiceReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    sla: float
    depth: int | None = None
    bytes: int | None = None
    in_flight: int | None = None
    consumers: int | None = None
    arrival_rate: float | None = None  # from producers, without what other sites sent
    service_rate: float | None = None
    capacity: float | None = None
    wait: float | None = None
    expiry_rate: float | None = None
    redelivery_rate: float | None = None
    room: int | None = None  # how many more requests it could serve in time
    dead_letters: int | None = None
    deferred: int | None = None
    deferred_age: float | None = None
    parked: int | None = None
    outbox: int = 0
    echo_latency: float | None = None
    # Running totals for this run, so that a lost or repeated report changes no count.
    echo_breaches: int | None = None
    sla_misses: int | None = None  # counted for each request, where exact waits are on
    draining: bool = False
    observing: bool = False
    auto_ack: bool = False  # its `room` is a guess, as its consumers hide what they hold
    refusal: str | None = None  # why it grants nothing
    problem: str | None = None  # what an operator should know, such as why requests cannot leave
    ask: Ask | None = None
    grants: tuple[Grant, ...] = ()
    spends: tuple[Spend, ...] = ()


class Report(Struct, frozen=True, kw_only=True, omit_defaults=True):
    member: Member
    seq: int
    clock: float  # the sender's monotonic clock, which deadlines are set on
    every: float  # when to expect the next whole report
    services: tuple[ServiceReport, ...]
    whole: bool = True  # False: sent early, with only the services whose ask or grants changed
    wire: Wire = "plain"
    version: str = ""
    broker: BrokerHealth = BrokerHealth()
    connected: bool = True  # to its own broker
    cpu: float | None = None  # the host's, 0 to 1
    paused: bool = False


class Stamp(Struct, frozen=True, array_like=True, gc=False):
    """Travels beside a report, one for each recipient, to time the link and prove freshness."""

    seq: int
    clock: float
    wall: float
    heard_run: str | None = None  # the last stamp from the recipient: its run, its clock,
    heard_clock: float = 0.0
    held: float = 0.0  # and how long ago it arrived


class LinkQuality(Struct, frozen=True, kw_only=True, gc=False):
    rtt: float | None = None
    jitter: float | None = None
    loss: float | None = None  # share of reports that did not arrive
    throughput: float | None = None  # bytes a second
    clock_offset: float | None = None  # the peer's wall clock minus ours
