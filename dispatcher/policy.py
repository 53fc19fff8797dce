"""What happens to each request that an order takes. Pure, so that the simulator can use it."""

from typing import Literal, NamedTuple

from brokers import wires
from config.settings import Service
from dispatcher.addresses import LONGEST_NAME, is_one_destination, relayed
from dispatcher.headers import hops, number, text
from dispatcher.packing import MIB
from dispatcher.parcel import MAX_INLINE, MAX_REQUEST
from model import Member, Order, Pick, Request, Source, Ticket, Wire, names


class Verdict(NamedTuple):
    action: Literal[
        "go",  # where the order says
        "stay",  # to the tail of the queue that it came from
        "park",
        "leave",  # a dead letter that is not ours to move, or not now
        "pinned",  # it cannot be written back unchanged
        "echo",
    ]
    why: str | None = None


GO = Verdict("go")
FOREIGN = Verdict("leave", "other queues' dead letters")
POISON = Verdict("leave", "dead letters that did not expire")


def queue_of(service: Service, source: Source) -> str:
    """Empty for dead letters, if the service names no queue for them."""
    return {
        "queue": service.queue,
        "dead_letters": service.dead_letters or "",
        "deferred": names.deferred(service.queue),
        "parked": names.parked(service.queue),
    }[source]


def set_aside_for(request: Request, source: Source) -> str | None:
    """The reason that a replay can pick."""
    if source == "parked":
        return text(request, "shed_parked_reason")
    return request.death.reason if request.death else None


def set_aside_at(request: Request) -> float | None:
    """When it was parked. Of a dead letter, brokers tell only when it was sent."""
    marked = number(request, "shed_parked_at") or number(request, "shed_enqueued_at")
    at_ms = marked or request.sent_at_ms
    return None if at_ms is None else at_ms / 1000


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value).lower() if isinstance(value, bool) else str(value)


class Policy(NamedTuple):
    me: Member
    service: Service
    order: Order
    now: float  # wall time
    has_store: bool = False

    def judge(self, request: Request) -> Verdict:
        order = self.order
        dead = order.source == "dead_letters"
        if dead and (request.death is None or request.death.queue != self.service.queue):
            return FOREIGN
        if "shed_echo" in request.marks:
            return Verdict("echo")
        if dead and request.death and request.death.reason != "expired" and not self._replay:
            return POISON
        if request.pinned:
            return Verdict("pinned", request.pinned)
        if len(request.body) > MAX_REQUEST:
            return Verdict("pinned", f"a request is larger than {MAX_REQUEST // MIB} MiB")
        if dead and not self._replay and hops(request) >= self.service.max_hops:
            return Verdict("park", "they expired with no hop left")
        if order.pick and not self._picked(request, order.pick):
            return Verdict("leave" if dead else "stay")
        why = self._bar(request, order.to) if isinstance(order.to, Ticket) else None
        return GO if why is None else Verdict("leave" if dead else "stay", why)

    @property
    def _replay(self) -> bool:
        return self.order.reason == "replay"

    def _picked(self, request: Request, pick: Pick) -> bool:
        if pick.reason not in (None, set_aside_for(request, self.order.source)):
            return False
        if pick.older_than is None and pick.newer_than is None:
            return True
        if (at := set_aside_at(request)) is None:
            return False
        age = self.now - at
        return (pick.older_than is None or age >= pick.older_than) and (
            pick.newer_than is None or age <= pick.newer_than
        )

    def _bar(self, request: Request, ticket: Ticket) -> str | None:
        """Why it may not go to this helper."""
        service, site = self.service, ticket.helper.site
        if service.sites is not None and site not in service.sites:
            return f"{site} is not in `sites`"
        if (request.marks or not service.max_hops) and (why := self._journey_bar(request, site)):
            return why
        if request.reply_to and (why := self._reply_bar(request.reply_to, request.wire, ticket)):
            return why
        if len(request.body) > MAX_INLINE and not self.has_store:
            return f"they are larger than {MAX_INLINE // MIB} MiB, and no `store` is set"
        if service.stay_if:
            headers = wires.describe(request).headers
            for name, value in service.stay_if.items():
                if name in headers and _as_text(headers[name]) == value:
                    return f"their {name} header matches `stay_if`"
        return wires.obstacle(request, ticket.wire)

    def _journey_bar(self, request: Request, site: str) -> str | None:
        # An unreadable list allows no site.
        allowed = (text(request, "shed_sites") or "").split(",")
        if "shed_sites" in request.marks and site not in allowed:
            return f"{site} is not in the `sites` of the service where they started"
        past = self.order.past_limit
        extra = past == "any" or (past == "home" and text(request, "shed_origin") == site)
        if not self._replay and hops(request) >= self.service.max_hops + extra:
            return "they have no hop left"
        return None

    def _reply_bar(self, address: str, wire: Wire, ticket: Ticket) -> str | None:
        if self.service.replies != "relay":
            stay = self.service.replies == "stay"
            return "they have a reply address, and `replies` is stay" if stay else None
        # Spring AMQP reads this as an exchange and a routing key, and other clients as a queue.
        if wire == "amqp" and "/" in address and not address.startswith("amq."):
            return "their reply address has a slash, so it may name an exchange"
        if wire in wires.ACTIVEMQ and not is_one_destination(address):
            return "their reply address may name several destinations"
        if len(relayed(address, self.me, ticket.helper)) > LONGEST_NAME:
            return "their reply address is too long to relay"
        return None
