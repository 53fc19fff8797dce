"""Reads the frames that a broker sends, in version 12 without tight encoding or caching."""

import struct
from collections.abc import Iterator

from msgspec import Struct

from brokers.activemq import addresses
from brokers.activemq.line import MAX_FRAME
from brokers.activemq.openwire.kinds import DESTINATIONS, MAGIC, MESSAGES, Kind
from brokers.activemq.openwire.primitives import INT, LONG, SHORT, Reader, java_text

_COMMAND = 5  # a command's id, and whether it wants a response
_DELIVERY = struct.Struct(">?qb")
_PAIR = struct.Struct(">qq")
_TIMES = struct.Struct(">qq?")
_DEEPEST = 4
_IDS: dict[int, int] = {  # how many bytes follow the name
    Kind.CONNECTION_ID: 0,
    Kind.SESSION_ID: 8,
    Kind.CONSUMER_ID: 16,
    Kind.PRODUCER_ID: 16,
    Kind.BROKER_ID: 0,
}


class Hello(Struct, frozen=True):
    version: int


class Response(Struct, frozen=True, gc=False):
    to: int
    error: str | None = None


class Failure(Struct, frozen=True):
    why: str


class Id(Struct, frozen=True, gc=False):
    """Of a consumer or a producer."""

    connection: bytes
    session: int
    value: int


class Joined(Struct, frozen=True):
    """An advisory: a consumer has subscribed."""

    consumer: Id
    browser: bool
    prefetch: int
    exclusive: bool


class Left(Struct, frozen=True):
    consumer: Id


class MessageId(Struct, frozen=True, gc=False):
    raw: bytes  # as an acknowledgement must repeat it
    view: bytes | None  # what JMS shows in place of producer and sequence
    producer: Id
    sequence: int

    def shown(self) -> bytes:
        if self.view is not None:
            return self.view if self.view.startswith(b"ID:") else b"ID:" + self.view
        connection, session, value = (
            self.producer.connection,
            self.producer.session,
            self.producer.value,
        )
        return b"%s:%d:%d:%d" % (connection, session, value, self.sequence)


class Message(Struct, frozen=True, gc=False):
    kind: int
    first_destination: str | None
    id: MessageId
    group: bytes | None
    group_sequence: int
    correlation_id: bytes | None
    persistent: bool
    expires_ms: int
    priority: int
    reply_to: str | None
    timestamp_ms: int
    type: bytes | None
    content: bytes | None
    properties: bytes | None
    about: "Message | Joined | Left | None"  # an advisory's subject
    compressed: bool
    user_id: bytes | None
    broker_in_ms: int


class Dispatch(Struct, frozen=True, gc=False):
    """No message marks the end of a browse, or a pull that found nothing."""

    consumer: int
    message: Message | None


class Unreadable(Struct, frozen=True):
    """A message that we cannot read, in a frame that is otherwise sound."""

    consumer: int
    why: str


Frame = Hello | Response | Failure | Dispatch | Unreadable


def frames(buffer: bytearray) -> Iterator[Frame]:
    """Remove whole frames from the buffer, and yield those that matter to us."""
    while len(buffer) >= INT.size:
        size = INT.unpack_from(buffer)[0]
        if not 0 < size <= MAX_FRAME:
            raise ValueError(
                f"a frame of {size} bytes is over the limit of {MAX_FRAME}, or is not OpenWire"
            )
        end = INT.size + size
        if len(buffer) < end:
            return
        data = bytes(buffer[INT.size : end])
        del buffer[:end]
        if found := frame(data):
            yield found


def frame(data: bytes) -> Frame | None:
    reader = Reader(data)
    kind = reader.byte()
    if kind == Kind.WIRE_FORMAT:
        if reader.take(len(MAGIC)) != MAGIC:
            raise ValueError("it is not OpenWire")
        return Hello(reader.number(INT))
    reader.take(_COMMAND)
    if kind == Kind.RESPONSE:
        return Response(reader.number(INT))
    if kind == Kind.DISPATCH:
        consumer = _id(reader).value
        _skip_destination(reader)
        try:
            return Dispatch(consumer, _message(reader, reader.byte(), 0) if reader.byte() else None)
        except ValueError as error:
            return Unreadable(consumer, str(error))
    if kind == Kind.EXCEPTION:
        return Response(reader.number(INT), _exception(reader))
    if kind == Kind.CONNECTION_ERROR:
        return Failure(_exception(reader))
    if kind == Kind.SHUTDOWN:
        return Failure("it is shutting down")
    return None


def _exception(reader: Reader) -> str:
    if not reader.byte():
        return "no reason given"
    name, text = reader.string(), reader.string()
    return (text or name or "no reason given")[:300]


def _id(reader: Reader) -> Id:
    if not reader.byte():
        raise ValueError("an id is missing")
    kind = reader.byte()
    if kind not in (Kind.CONSUMER_ID, Kind.PRODUCER_ID):
        raise ValueError(f"type {kind} is not the id of a consumer or a producer")
    name, (first, second) = reader.raw_string() or b"", reader.numbers(_PAIR)
    return Id(name, second, first) if kind == Kind.PRODUCER_ID else Id(name, first, second)


def _skip_id(reader: Reader) -> None:
    if reader.byte():
        kind = reader.byte()
        if kind not in _IDS:
            raise ValueError(f"type {kind} is not an id")
        reader.raw_string()
        reader.take(_IDS[kind])


def _skip_ids(reader: Reader) -> None:
    if reader.byte():
        for _ in range(reader.number(SHORT)):
            _skip_id(reader)


def _skip_destination(reader: Reader) -> None:
    if reader.byte():
        reader.byte()
        reader.raw_string()


def _destination(reader: Reader) -> str | None:
    if not reader.byte():
        return None
    kind = reader.byte()
    if kind not in DESTINATIONS:
        raise ValueError(f"type {kind} is not a destination")
    return addresses.join(DESTINATIONS[kind], java_text(reader.raw_string() or b""))


def _skip_transaction(reader: Reader) -> None:
    if reader.byte():
        if reader.byte() == Kind.LOCAL_TRANSACTION:
            reader.take(LONG.size)
            _skip_id(reader)
        else:
            reader.take(INT.size)
            reader.blob()
            reader.blob()


def _message_id(reader: Reader) -> MessageId:
    start = reader.at
    if (reader.byte(), reader.byte()) != (1, Kind.MESSAGE_ID):
        raise ValueError("a message has no id")
    view, producer, sequence = reader.raw_string(), _id(reader), reader.number(LONG)
    reader.take(LONG.size)
    return MessageId(reader.data[start : reader.at], view, producer, sequence)


def _message(reader: Reader, kind: int, depth: int) -> Message:
    if kind not in MESSAGES or depth > _DEEPEST:
        raise ValueError(f"type {kind} is not a message, or is nested too deep")
    reader.take(_COMMAND)
    _skip_id(reader)
    _skip_destination(reader)
    _skip_transaction(reader)
    first_destination, message_id = _destination(reader), _message_id(reader)
    _skip_transaction(reader)
    group, group_sequence = reader.raw_string(), reader.number(INT)
    correlation_id = reader.raw_string()
    persistent, expires_ms, priority = reader.numbers(_DELIVERY)
    reply_to, timestamp_ms, type_ = _destination(reader), reader.number(LONG), reader.raw_string()
    content, properties = reader.blob(), reader.blob()
    about = _subject(reader, depth) if reader.byte() else None
    _skip_id(reader)  # the target consumer
    compressed = bool(reader.take(1 + INT.size)[0])  # then the redelivery counter
    _skip_ids(reader)  # the brokers passed
    reader.take(LONG.size)
    user_id = reader.raw_string()
    reader.take(2)
    _skip_ids(reader)  # the cluster
    broker_in_ms = reader.number(_TIMES)
    if kind == Kind.BLOB_MESSAGE:
        reader.raw_string()
        reader.raw_string()
        reader.byte()
    return Message(
        kind,
        first_destination,
        message_id,
        group,
        group_sequence,
        correlation_id,
        persistent,
        expires_ms,
        priority,
        reply_to,
        timestamp_ms,
        type_,
        content,
        properties,
        about,
        compressed,
        user_id,
        broker_in_ms,
    )


def _subject(reader: Reader, depth: int) -> Message | Joined | Left:
    kind = reader.byte()
    if kind == Kind.REMOVE:
        reader.take(_COMMAND)
        left = Left(_id(reader))
        reader.take(LONG.size)
        return left
    if kind != Kind.CONSUMER:
        return _message(reader, kind, depth + 1)
    reader.take(_COMMAND)
    consumer, browser = _id(reader), bool(reader.byte())
    _skip_destination(reader)
    prefetch = reader.number(INT)
    reader.take(INT.size + 1)
    for _ in ("selector", "client id", "subscription name"):
        reader.raw_string()
    _, exclusive, _, _ = reader.take(4)
    _skip_ids(reader)
    if reader.byte():  # a network bridge's filter
        reader.take(1)
        _skip_id(reader)
        reader.take(2 * INT.size)
    reader.take(3)
    _skip_ids(reader)
    return Joined(consumer, browser, prefetch, bool(exclusive))
