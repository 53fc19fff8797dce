"""Turns a delivery into a request and back. What is not lifted out is never decoded."""

import re
from functools import cache, lru_cache
from operator import attrgetter
from typing import Literal

import msgspec

from brokers.rabbitmq import table
from brokers.rabbitmq.channel import Delivery
from model import MARKS, Death, Mark, Request

PERSISTENT = b"\x02"
LONGEST_LIFE_MS = 315_360_000_000  # the broker refuses more

# In the order of the wire. A positive width is fixed; a negative one is that of a length prefix.
_WIDTHS = {
    "content_type": -1,
    "content_encoding": -1,
    "headers": -4,
    "delivery_mode": 1,
    "priority": 1,
    "correlation_id": -1,
    "reply_to": -1,
    "expiration": -1,
    "message_id": -1,
    "timestamp": 8,
    "type": -1,
    "user_id": -1,
    "app_id": -1,
    "cluster_id": -1,
}
_LAYOUT = [(0x8000 >> place, name, width) for place, (name, width) in enumerate(_WIDTHS.items())]
_in_wire_order = attrgetter(*_WIDTHS)
_MARKS = {name.encode(): name for name in MARKS}
_ID = table.entry(b"shed_id", b"")
# Most tables hold nothing of interest, and need not be walked.
_OF_INTEREST = re.compile(rb"shed|x-de|timestamp_in_ms|\x02CC")
_REASONS: dict[str, Literal["expired", "rejected", "overflow"]] = {
    "expired": "expired",
    "maxlen": "overflow",
}


class Native(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """`Request.native`. Parcels store these fields by position, so a new one goes last."""

    content_type: bytes | None = None
    headers: bytes | None = None
    message_id: bytes | None = None
    correlation_id: bytes | None = None
    timestamp: bytes | None = None
    content_encoding: bytes | None = None
    type: bytes | None = None
    app_id: bytes | None = None
    user_id: bytes | None = None
    cluster_id: bytes | None = None
    delivery_mode: bytes | None = None  # unless it means persistent
    reply_to: bytes | None = None  # only one that can be no address: empty, or not text
    routing_key: bytes | None = None  # unless it is just the queue's name
    copied: bool = False  # it has a CC header, which the broker would route by again
    priority: bytes | None = None  # these two are set only on the way in and out
    expiration: bytes | None = None


pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Native).decode


def native_of(request: Request) -> Native:
    return _unpack(request.native) if request.native else Native()


class Read(msgspec.Struct, gc=False):
    request: Request
    native: Native
    returns: int  # how often a quorum queue has had it back


@cache
def _present(flags: int) -> list[tuple[str, int]]:
    return [(name, width) for bit, name, width in _LAYOUT if flags & bit]


def _split(raw: bytes) -> Native:
    native, at = Native(), 2
    for name, width in _present(raw[0] << 8 | raw[1]):
        if width == -1:
            at, width = at + 1, raw[at]
        elif width == -4:
            at, width = at + 4, int.from_bytes(raw[at : at + 4])
        setattr(native, name, raw[at : at + width])
        at += width
    return native


def read(delivery: Delivery, queue: bytes, *, quorum: bool = False, dead: bool = False) -> Read:
    """With `dead`, the routing key to keep is the one it had before it was dead-lettered."""
    native = _split(delivery.properties)
    exchange, routing_key = delivery.exchange, delivery.routing_key
    marks: dict[str, Mark] = {}
    death, sent_at_ms, returns = None, None, 0
    if native.headers and _OF_INTEREST.search(native.headers):
        kept = []
        for name, field in table.entries(native.headers):
            if name in _MARKS and isinstance(mark := table.scalar(field), str | int):
                marks[_MARKS[name]] = mark
            elif name == b"x-delivery-count" and quorum and delivery.redelivered:
                returns = _whole(field) or 0
            else:
                kept.append(table.entry(name, field))
                if name == b"CC":
                    native.copied = True
                elif name == b"timestamp_in_ms":
                    sent_at_ms = _whole(field)
                elif name == b"x-death":
                    latest = table.nested(table.first(field))
                    death = _death(latest)
                    if dead and death:
                        queue, exchange = death.queue.encode(), latest.get(b"exchange", b"")[5:]
                        routing_key = _first_key(latest.get(b"routing-keys", b""), queue)
                        # A stock broker keeps no other time, and a replay can pick by age.
                        sent_at_ms = sent_at_ms or _timestamp_ms(latest.get(b"time", b""))
        native.headers = b"".join(kept) or None
    if exchange and routing_key != queue:
        native.routing_key = routing_key
    persistent = native.delivery_mode == PERSISTENT
    if persistent:
        native.delivery_mode = None
    if reply_to := table.text(native.reply_to) if native.reply_to else None:
        native.reply_to = None
    priority = native.priority[0] if native.priority else None
    life_ms = _milliseconds(table.text(native.expiration)) if native.expiration else None
    native.priority = native.expiration = None
    request = Request(
        delivery.body,
        "amqp",
        pack(native),
        marks,
        persistent,
        priority,
        life_ms,
        reply_to,
        sent_at_ms,
        death,
    )
    return Read(request, native, returns)


def write(request: Request, native: Native) -> bytes:
    """The property bytes. Raises `ValueError` for a short text of more than 255 bytes."""
    if request.marks:
        added = b"".join(
            [
                # Ids never repeat, and would only push the other marks out of the cache.
                _ID + table.field_of(value) if name == "shed_id" else _mark(name, value)
                for name, value in request.marks.items()
            ]
        )
        native.headers = (
            _without(request.marks, native.headers) + added if native.headers else added
        )
    if request.persistent:
        native.delivery_mode = PERSISTENT
    if request.priority is not None:
        native.priority = b"%c" % min(max(request.priority, 0), 255)
    if request.life_ms is not None:
        native.expiration = b"%d" % min(max(request.life_ms, 0), LONGEST_LIFE_MS)
    if request.reply_to is not None:
        native.reply_to = request.reply_to.encode()
    flags, parts = 0, [b""]
    for place, value in enumerate(_in_wire_order(native)):
        if value is not None:
            bit, name, width = _LAYOUT[place]
            flags |= bit
            if width == -1 and len(value) > 255:
                raise ValueError(f"its {name} is longer than 255 bytes")
            if width < 0:
                parts.append(len(value).to_bytes(-width))
            parts.append(value)
    parts[0] = flags.to_bytes(2)
    return b"".join(parts)


@lru_cache(maxsize=256, typed=True)
def _mark(name: str, value: Mark) -> bytes:
    return table.entry(name.encode(), table.field_of(value))


def _without(marks: dict[str, Mark], headers: bytes) -> bytes:
    if b"shed" not in headers:
        return headers
    return b"".join(
        table.entry(name, field)
        for name, field in table.entries(headers)
        if _MARKS.get(name) not in marks
    )


def _first_key(keys: bytes, otherwise: bytes) -> bytes:
    key = table.scalar(table.first(keys))
    return key.encode() if isinstance(key, str) and len(key.encode()) < 256 else otherwise


def _whole(field: bytes) -> int | None:
    value = table.scalar(field)
    return value if type(value) is int else None


def _timestamp_ms(field: bytes) -> int | None:
    seconds = int.from_bytes(field[1:]) if field[:1] == b"T" else 0
    return seconds * 1000 if 0 < seconds < 2**40 else None


def _milliseconds(expiration: object) -> int | None:
    if isinstance(expiration, str) and (
        digits := re.fullmatch(r"[+-]?0*([0-9]{1,15})", expiration)
    ):
        return int(digits[1])
    return None


def _death(latest: dict[bytes, bytes]) -> Death | None:
    queue, reason = table.scalar(latest.get(b"queue")), table.scalar(latest.get(b"reason"))
    if not isinstance(queue, str) or not isinstance(reason, str):
        return None
    life_ms = _milliseconds(table.scalar(latest.get(b"original-expiration")))
    return Death(queue, _REASONS.get(reason, "rejected"), life_ms)
