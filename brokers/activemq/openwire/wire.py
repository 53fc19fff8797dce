"""Between a request and an OpenWire message. Bodies and properties stay the bytes they were."""

import struct
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from brokers.activemq import conventions
from brokers.activemq.openwire import aliases, encode, primitives
from brokers.activemq.openwire.decode import Message, MessageId
from brokers.activemq.openwire.kinds import NOT_JMS, Kind
from brokers.activemq.openwire.primitives import INT, LONG, NULL, blob, java_bytes, raw_string
from brokers.plain import Plain
from model import Request, Wire

GROUP = "JMSXGroupID"

_PLAIN_TYPES = frozenset(
    {
        primitives.T_BOOL,
        primitives.T_INT,
        primitives.T_LONG,
        primitives.T_DOUBLE,
        primitives.T_STRING,
        primitives.T_BIG_STRING,
    }
)
_DELIVERY = struct.Struct(">?qb")
_IDS = struct.Struct(">qq")


class Native(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: int = Kind.BYTES_MESSAGE.value
    # "text": the body lacks the length that leads the content. "none": there is no content.
    content: str = "whole"
    compressed: bool = False
    properties: bytes | None = None
    correlation_id: bytes | None = None
    type: bytes | None = None
    timestamp_ms: int | None = None
    jms: bool = False  # it may have types that STOMP would lose
    jms_id: bytes | None = None  # the id that its producer knows it by
    user_id: bytes | None = None
    group: bytes | None = None
    group_sequence: int = 0
    alias_for: str | None = None  # a requester; set only on the way into a queue


_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Native).decode
# The requests of a parcel have most of their marks in common. Typed, since True equals 1.
_mark = lru_cache(maxsize=64, typed=True)(primitives.entry)


def native_of(request: Request) -> Native:
    return _unpack(request.native) if request.native else Native()


def read(message: Message, now_ms: int) -> Request:
    properties, pinned = message.properties, None
    found: dict[str, Any] = {}
    marks, death = {}, None
    if properties and (message.first_destination or b"shed" in properties):
        try:
            entries = list(primitives.entries(properties))
        except ValueError as error:
            entries, pinned = [], f"its properties cannot be read: {error}"
        found = {name: value for name, _, value, _ in entries}
        marks = conventions.marks_of(found)
        death = conventions.death_of(message.first_destination, found, message.timestamp_ms)
        if lifted := marks.keys() | (conventions.DEATH_NOTES if death else ()):
            kept = [raw for name, _, _, raw in entries if name not in lifted]
            properties = primitives.extended(None, kept)
    if message.kind == Kind.BLOB_MESSAGE or message.about:
        pinned = "it is a blob message or an advisory, which belongs to this broker"
    body, content = _body(message)
    jms = message.id.producer.session != NOT_JMS
    native = Native(
        message.kind,
        content,
        message.compressed,
        properties,
        message.correlation_id,
        message.type,
        message.timestamp_ms,
        jms,
        _first_id(message.id),
        message.user_id,
        message.group,
        message.group_sequence,
    )
    return Request(
        body,
        "openwire",
        _pack(native),
        marks,
        persistent=message.persistent and not (death and conventions.sent_transient(found)),
        priority=message.priority,
        life_ms=conventions.life_left(message.expires_ms, now_ms),
        reply_to=message.reply_to,
        # The broker's clock, unless a dead-letter queue has stamped it afresh.
        sent_at_ms=(death and message.timestamp_ms) or message.broker_in_ms or None,
        death=death,
        pinned=pinned,
    )


def _first_id(found: MessageId) -> bytes | None:
    """The id that a JMS producer knows the message by."""
    if found.view:
        return found.shown()
    if found.producer.connection.startswith(encode.OUR_IDS.encode()):
        return aliases.first_id(found.shown())
    return None if found.producer.session == NOT_JMS else found.shown()


def _body(message: Message) -> tuple[bytes, str]:
    content = message.content
    if content is None:
        return b"", "none"
    text = message.kind == Kind.TEXT_MESSAGE and not message.compressed
    if text and content[: INT.size] == INT.pack(len(content) - INT.size):
        return content[INT.size :], "text"
    return content, "whole"


class Writer:
    """Gives each message a new id: a broker drops one that it has seen, and confirms it."""

    def __init__(self, connection: str) -> None:
        self._connection = connection
        self.producers = {
            jms: encode.producer_id(connection.encode(), 1 if jms else NOT_JMS)
            for jms in (False, True)
        }
        self._sequence = 0

    def message(self, request: Request, route: bytes, now_ms: int) -> encode.Command:
        """`route` is the destination and the transaction.

        A request that wants a reply keeps its first id in an alias, or else as the new id's text
        view. That is the id that JMS shows, and plays no part in the search for duplicates.
        """
        native = native_of(request)
        self._sequence += 1
        producer = self.producers[native.jms]
        view, author = native.jms_id if request.reply_to else None, producer
        if view and native.alias_for is not None:
            name = aliases.producer_name(self._connection, view, native.alias_for)
            view, author = None, encode.producer_id(name, 1)
        content: bytes | None = request.body
        if native.content == "text":
            content = INT.pack(len(request.body)) + request.body
        elif native.content == "none" and not request.body:
            content = None
        marks = [_mark(name, value) for name, value in request.marks.items()]
        priority = conventions.DEFAULT_PRIORITY if request.priority is None else request.priority
        expires_ms = conventions.expiry(request.life_ms, now_ms)
        fields = (
            producer,
            route,
            NULL,  # no first destination: that would mark it as a dead letter
            encode.nested(Kind.MESSAGE_ID, raw_string(view) + author),
            _IDS.pack(self._sequence, 0),
            NULL,
            raw_string(native.group),
            INT.pack(native.group_sequence),
            raw_string(native.correlation_id),
            _DELIVERY.pack(request.persistent, expires_ms, max(0, min(priority, 9))),
            encode.destination(request.reply_to),
            LONG.pack(now_ms if native.timestamp_ms is None else native.timestamp_ms),
            raw_string(native.type),
            blob(content),
            blob(primitives.extended(native.properties, marks)),
            b"\0\0\1" if native.compressed else b"\0\0\0",  # after no subject and no target
            bytes(13),  # redelivery counter, brokers passed, arrival
            raw_string(native.user_id),
            bytes(20),  # what the broker fills in
        )
        return encode.Command(native.kind, b"".join(fields))


def with_alias(request: Request, requester: str) -> Request:
    return replace(request, native=_pack(replace(native_of(request), alias_for=requester)))


def without_alias(reply: Request, requester: str) -> Request:
    native = native_of(reply)
    if first_id := aliases.first_id(native.correlation_id, requester):
        return replace(reply, native=_pack(replace(native, correlation_id=first_id)))
    return reply


def describe(request: Request) -> Plain:
    native = native_of(request)
    try:
        properties = {
            name: value
            for name, tag, value, _ in primitives.entries(native.properties)
            if tag in _PLAIN_TYPES and not isinstance(value, bytes)
        }
    except ValueError:
        properties = {}
    if native.group is not None:
        properties[GROUP] = _text(native.group)
    return conventions.plain_of(
        properties,
        _text(native.jms_id),
        text=native.content == "text",
        correlation_id=_text(native.correlation_id),
        type=_text(native.type),
        timestamp_ms=native.timestamp_ms or None,
    )


def build(request: Request, plain: Plain) -> Request:
    properties = conventions.properties_of(plain)
    group = properties.pop(GROUP, None)
    jms_id = None
    if (plain.message_id or "").startswith("ID:") and request.reply_to:
        jms_id = _raw(str(properties.pop(conventions.FOREIGN_ID)))
    native = Native(
        Kind.TEXT_MESSAGE.value if plain.text else Kind.BYTES_MESSAGE.value,
        "text" if plain.text else "whole",
        properties=primitives.extended(None, [primitives.entry(*p) for p in properties.items()]),
        correlation_id=_raw(plain.correlation_id),
        type=_raw(plain.type),
        timestamp_ms=plain.timestamp_ms,
        jms=bool(jms_id) or not all(isinstance(value, str) for value in properties.values()),
        jms_id=jms_id,
        group=None if group is None else _raw(str(group)),
    )
    return replace(request, wire="openwire", native=_pack(native))


def obstacle(request: Request, wire: Wire) -> str | None:
    if request.pinned:
        return request.pinned
    native = native_of(request)
    if native.group is not None:
        return "it belongs to a message group"
    texts = (native.correlation_id, native.type)
    if wire == "openwire":
        too_long = any(len(raw or b"") > primitives.MAX_STRING for raw in texts)
        return "its correlation id or type is too long for JMS" if too_long else None
    if native.compressed and native.content != "none":
        return "its body is compressed, which only JMS undoes"
    if native.content != "text" and native.kind != Kind.BYTES_MESSAGE:
        return "its JMS body is neither text nor bytes"
    try:
        for name, tag, value, _ in primitives.entries(native.properties):
            if tag not in _PLAIN_TYPES or isinstance(value, bytes):
                return f"its property {name[:60]!r} has a type that only JMS has"
        for raw in texts:
            primitives.java_text(raw or b"")
    except ValueError as error:
        return f"its properties cannot be read: {error}"
    return None


def _text(raw: bytes | None) -> str | None:
    try:
        return None if raw is None else primitives.java_text(raw)
    except UnicodeError:
        return None


def _raw(text: str | None) -> bytes | None:
    return None if text is None else java_bytes(text)
