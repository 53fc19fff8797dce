"""Reads a request's opaque properties, and carries them from one wire to another."""

import re
from functools import cache
from importlib import import_module
from typing import Protocol, cast

from msgspec.structs import replace

from brokers.plain import Plain
from model import Request, Wire

__all__ = ["ACTIVEMQ", "BY_MESSAGE_ID", "Plain", "build", "convert", "describe", "obstacle"]

HIGHEST_JMS_PRIORITY = 9
LONGEST_AMQP_NAME = 255
BY_MESSAGE_ID = "its reply is matched by its message id, which would change"
ACTIVEMQ = ("stomp", "openwire")
_NOT_JAVAS = re.compile(rb"[\x00\xf0-\xff]")


class Codec(Protocol):
    """What each wire's module offers."""

    def describe(self, request: Request) -> Plain:
        """As much of the properties as `Plain` can hold."""

    def build(self, request: Request, plain: Plain) -> Request:
        """The same request on this wire, with these properties."""

    def obstacle(self, request: Request, wire: Wire) -> str | None:
        """Why this wire's request would not arrive intact on `wire`, which may be its own."""


_MODULES: dict[Wire, str] = {
    "plain": "brokers.plain",
    "amqp": "brokers.rabbitmq.wire",
    "stomp": "brokers.activemq.stomp.wire",
    "openwire": "brokers.activemq.openwire.wire",
}


@cache
def _codec(wire: Wire) -> Codec:
    return cast(Codec, import_module(_MODULES[wire]))


def describe(request: Request) -> Plain:
    return _codec(request.wire).describe(request)


def build(body: bytes, plain: Plain, wire: Wire = "plain") -> Request:
    return _codec(wire).build(Request(body), plain)


def obstacle(request: Request, wire: Wire) -> str | None:
    """Why the request must stay at home rather than go to a broker that speaks `wire`."""
    why = _codec(request.wire).obstacle(request, wire)
    if why or wire == request.wire:
        return why
    # Rather than list what each wire lacks, carry the request over and look at what arrives.
    described = describe(request)
    sent = _to_carry(described, request.wire, wire)
    try:
        carried = _codec(wire).build(request, sent)
        return (
            _misread(request, described, wire)
            or _codec(wire).obstacle(carried, wire)
            or _changed(sent, describe(carried))
        )
    except (ValueError, OverflowError) as error:
        return f"its headers cannot be written for that broker: {error}"


def convert(request: Request, wire: Wire) -> Request:
    if request.wire == wire:
        return request
    return _codec(wire).build(request, _to_carry(describe(request), request.wire, wire))


def _to_carry(plain: Plain, source: Wire, target: Wire) -> Plain:
    """ActiveMQ gives a message its own id, so the one from another ActiveMQ is no header."""
    if source in ACTIVEMQ and target in ACTIVEMQ and (plain.message_id or "").startswith("ID:"):
        return replace(plain, message_id=None)
    return plain


def _changed(sent: Plain, arrived: Plain) -> str | None:
    for name, value in sent.headers.items():
        # By repr, since 1 == 1.0 == True and NaN differs from itself.
        if repr(arrived.headers.get(name)) != repr(value):
            return f"its header {name[:60]!r} would change its type or value"
    for field in ("correlation_id", "type", "message_id"):
        if getattr(sent, field) != getattr(arrived, field):
            return f"its {field} would change"
    return None


def _misread(request: Request, sent: Plain, wire: Wire) -> str | None:
    """What would be stored faithfully, yet mean something else to the consumer."""
    if sent.text and (request.wire in ACTIVEMQ) != (wire in ACTIVEMQ):
        java_only = request.wire in ACTIVEMQ and not _is_utf8(request.body)
        if java_only or (wire in ACTIVEMQ and _NOT_JAVAS.search(request.body)):
            return "its text has a NUL or an emoji, which Java encodes in its own way"
    if wire == "amqp" and {"CC", "BCC"} & sent.headers.keys():
        return "RabbitMQ would route it by its CC or BCC header"
    if wire == "amqp":
        names = (*sent.headers, sent.correlation_id, sent.content_type, sent.type, sent.message_id)
        if any(len(name.encode()) > LONGEST_AMQP_NAME for name in names if name):
            return f"a name or id is longer than AMQP's {LONGEST_AMQP_NAME} bytes"
    if wire not in ACTIVEMQ:
        return None
    if request.wire not in ACTIVEMQ and _NOT_JAVAS.search(
        "".join(f"{name}{value}" for name, value in sent.headers.items()).encode()
    ):
        return "a header has a NUL or an emoji, which ActiveMQ garbles"
    if (request.priority or 0) > HIGHEST_JMS_PRIORITY:
        return f"its priority is over {HIGHEST_JMS_PRIORITY}"
    if "JMSXGroupID" in sent.headers:
        return "it belongs to a message group"
    if request.reply_to and sent.message_id and sent.correlation_id is None:
        keeps_id = wire == "openwire" and sent.message_id.startswith("ID:")
        return None if keeps_id else BY_MESSAGE_ID
    return None


def _is_utf8(body: bytes) -> bool:
    try:
        body.decode()
    except UnicodeError:
        return False
    return True
