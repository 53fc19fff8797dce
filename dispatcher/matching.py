"""Keeps a JMS reply matched to its request by message id, for JMS and STOMP consumers alike.

A request whose replies we relay gets an alias, and the relay puts its first id back on them.
Any other shows its first id, which only a JMS consumer can acknowledge.
"""

from collections.abc import Sequence
from typing import cast

from msgspec.structs import replace

from brokers import wires
from brokers.activemq.broker import ActiveMQ
from brokers.activemq.openwire import wire
from brokers.port import Broker
from dispatcher.addresses import WayBack, is_one_destination
from model import Member, Request


async def prepare(
    broker: Broker, me: Member, queue: str, requests: Sequence[Request], places: int
) -> Sequence[Request]:
    """The requests as they should be published to `queue`.

    `places` is how many addresses may get a proxy at this site as a mere precaution.
    """
    if broker.wire != "openwire":
        return requests
    ready = list(requests)
    by_id = {}
    for index, request in enumerate(requests):
        if request.reply_to:
            ready[index] = wires.convert(request, "openwire")
            if wire.native_of(ready[index]).jms_id:
                by_id[index] = WayBack.read(request.reply_to)
    unrelayed = dict.fromkeys(way for way in by_id.values() if not way.via)
    consumers = await cast(ActiveMQ, broker).consumed_over(queue) if unrelayed else None
    relayable = [way for way in unrelayed if is_one_destination(way.address)]
    proxied = set(relayable[:places] if consumers is None else relayable)
    for index, way in by_id.items():
        request = ready[index]
        if not way.via:
            if consumers == "openwire" or (consumers is None and way not in proxied):
                continue
            # With STOMP consumers at work, a correlation id is taken to be what is matched.
            by_alias = consumers is None or wire.native_of(request).correlation_id is None
            if by_alias and way in proxied:
                request = replace(request, reply_to=way.through(me).proxy_of(me.agent))
        ready[index] = wire.with_alias(request, way.address)
    return ready


def restore(reply: Request, requester: str) -> Request:
    """The reply as the requester at that address expects it."""
    return wire.without_alias(reply, requester) if reply.wire == "openwire" else reply
