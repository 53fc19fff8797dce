"""Between a request and the headers of a STOMP frame. Bodies are never decoded."""

import re
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from brokers import wires
from brokers.activemq import addresses, conventions
from brokers.plain import Plain, Scalar
from model import Request, Wire


class Native(msgspec.Struct, frozen=True, array_like=True, gc=False):
    text: bool = False
    properties: dict[str, str] = {}
    correlation_id: str | None = None
    type: str | None = None
    timestamp_ms: int | None = None


_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Native).decode

# What the broker puts on a MESSAGE frame, and what it would obey on a SEND frame.
_OF_DELIVERY = frozenset(
    [
        "ack",
        "content-length",
        "correlation-id",
        "destination",
        "expires",
        "JMSXUserID",
        "message-id",
        "original-destination",
        "persistent",
        "priority",
        "redelivered",
        "reply-to",
        "subscription",
        "timestamp",
        "type",
    ]
)
_OBEYED = frozenset(
    [
        "amq-msg-type",
        "browser",
        "receipt",
        "transaction",
        "transformation",
        "JMSCorrelationID",
        "JMSDeliveryMode",
        "JMSExpiration",
        "JMSPriority",
        "JMSRedelivered",
        "JMSReplyTo",
        "JMSTimestamp",
        "JMSType",
        "JMSXDeliveryCount",
    ]
)
_BAD_NAME = re.compile(r"[\\:\r\n\x00]|^\s*$")
_FROM_STOMP = re.compile(r":-1:[0-9]+:[0-9]+$")
# How Java prints a value that is not a string.
_TYPED = re.compile(r"true|false|null|NaN|-?Infinity|-?(0|[1-9][0-9]*)(\.[0-9]+(E-?[0-9]+)?)?")
_BEYOND_JAVA = re.compile(rb"[\xf0-\xff]")
_DESTINATION = re.compile(r"/(?:remote-)?(queue|topic|temp-queue|temp-topic)/(.*)", re.DOTALL)
_ESCAPED = re.compile(r"[\\:\r\n]")

# The broker hangs up on a frame past these. Some room is left for marks.
MAX_HEADER_BYTES = 10 * 1024
MAX_PROPERTIES = 950

_USE_OPENWIRE = "; use a tcp:// URL"


def destination(address: str) -> str:
    kind, name = addresses.split(address)
    return f"/remote-{kind}/{name}" if kind.startswith("temp") else f"/{kind}/{name}"


def _address(destination: str | None) -> str | None:
    found = _DESTINATION.fullmatch(destination or "")
    return addresses.join(found[1], found[2]) if found else destination


def read(headers: Mapping[str, str], body: bytes, now_ms: int) -> Request:
    numbers = [conventions.whole(headers.get(n, 0)) for n in ("timestamp", "expires", "priority")]
    sent_ms, expires_ms, priority = (number or 0 for number in numbers)
    properties = {name: value for name, value in headers.items() if name not in _OF_DELIVERY}
    marks = conventions.marks_of(properties)
    death = conventions.death_of(_address(headers.get("original-destination")), properties, sent_ms)
    transient = death and conventions.sent_transient(properties)
    for name in (*marks, *(conventions.DEATH_NOTES if death else ())):
        properties.pop(name, None)
    native = Native(
        "content-length" not in headers,
        properties,
        headers.get("correlation-id"),
        headers.get("type"),
        sent_ms,
    )
    pinned = _unwritable(native, body)
    if None in numbers:
        pinned = "a property hides its timestamp, expiry or priority" + _USE_OPENWIRE
    elif not pinned and not _FROM_STOMP.search(headers.get("message-id", "")):
        pinned = _damaged(native, body, "reply-to" in headers)
    return Request(
        body,
        "stomp",
        _pack(native),
        marks,
        persistent=headers.get("persistent") == "true" and not transient,
        priority=priority,
        life_ms=conventions.life_left(expires_ms, now_ms),
        reply_to=_address(headers.get("reply-to")),
        sent_at_ms=sent_ms or None,
        death=death,
        pinned=pinned,
    )


def write(request: Request, now_ms: int) -> dict[str, str]:
    """The headers of a SEND frame. ValueError if the broker would misread the frame."""
    native = _native(request)
    if why := _unwritable(native, request.body):
        raise ValueError(why)
    own: dict[str, Scalar | None] = {
        "content-length": None if native.text else len(request.body),
        "correlation-id": native.correlation_id,
        "type": native.type,
        "timestamp": native.timestamp_ms,
        "persistent": request.persistent,
        "priority": request.priority,
        "expires": conventions.expiry(request.life_ms, now_ms),
        "reply-to": request.reply_to and destination(request.reply_to),
        **request.marks,
    }
    return native.properties | {n: _text(value) for n, value in own.items() if value is not None}


def describe(request: Request) -> Plain:
    native = _native(request)
    return conventions.plain_of(
        native.properties,
        None,
        text=native.text,
        correlation_id=native.correlation_id,
        type=native.type,
        timestamp_ms=native.timestamp_ms or None,
    )


def build(request: Request, plain: Plain) -> Request:
    properties = {name: _text(value) for name, value in conventions.properties_of(plain).items()}
    native = Native(plain.text, properties, plain.correlation_id, plain.type, plain.timestamp_ms)
    return replace(request, wire="stomp", native=_pack(native))


def obstacle(request: Request, wire: Wire) -> str | None:
    return request.pinned or _unwritable(_native(request), request.body)


def _native(request: Request) -> Native:
    return _unpack(request.native) if request.native else Native()


def _text(value: Scalar) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _unwritable(native: Native, body: bytes) -> str | None:
    if native.text and b"\0" in body:
        return "STOMP cannot carry text with a NUL character"
    if len(native.properties) > MAX_PROPERTIES:
        return f"STOMP cannot carry more than {MAX_PROPERTIES} headers"
    for name in native.properties:
        if name in _OF_DELIVERY or name in _OBEYED or _BAD_NAME.search(name):
            return f"STOMP cannot carry a header named {name[:60]!r}"
    own = (("correlation-id", native.correlation_id or ""), ("type", native.type or ""))
    for name, value in (*native.properties.items(), *own):
        if "\0" in value:
            return f"STOMP cannot carry the NUL character in header {name[:60]!r}"
        line = name + value
        if 4 * len(line) >= MAX_HEADER_BYTES and (
            len(line.encode()) + len(_ESCAPED.findall(value)) >= MAX_HEADER_BYTES
        ):
            return f"header {name[:60]!r} is too long for STOMP"
    return None


def _damaged(native: Native, body: bytes, wants_reply: bool) -> str | None:
    """What STOMP may have hidden of a message from a JMS producer."""
    if native.text and not body:
        return "it may be a JMS map, object or stream, whose body STOMP drops" + _USE_OPENWIRE
    if native.text and _BEYOND_JAVA.search(body):
        return "STOMP has re-encoded its compressed text" + _USE_OPENWIRE
    for name, value in native.properties.items():
        if _TYPED.fullmatch(value):
            return f"STOMP would turn its JMS property {name[:60]!r} into text" + _USE_OPENWIRE
    if wants_reply and native.correlation_id is None:
        return wires.BY_MESSAGE_ID + _USE_OPENWIRE
    return None
