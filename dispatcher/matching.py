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
from dispatcher.addresses import WayBack
from model import Member, Request


async def prepare(
    broker: Broker, me: Member, queue: str, requests: Sequence[Request], may_relay: bool
) -> Sequence[Request]:
    """The requests as they should be published to `queue`.

    `may_relay` lets their replies be relayed within this site as a mere precaution.
    """
    if broker.wire != "openwire":
        return requests
    ready, consumers, asked = list(requests), None, False
    for index, request in enumerate(requests):
        if request.reply_to is None:
            continue
        way = WayBack.read(request.reply_to)
        request = wires.convert(request, "openwire")
        native = wire.native_of(request)
        if native.jms_id is None:
            continue
        if not way.via:
            if not asked:
                consumers, asked = await cast(ActiveMQ, broker).consumed_over(queue), True
            if consumers == "openwire" or (consumers is None and not may_relay):
                continue
            if consumers is None or native.correlation_id is None:
                request = replace(request, reply_to=way.through(me).proxy_of(me.agent))
        ready[index] = wire.with_alias(request, way.address)
    return ready


def restore(reply: Request, requester: str) -> Request:
    """The reply as the requester at that address expects it."""
    return wire.without_alias(reply, requester) if reply.wire == "openwire" else reply
