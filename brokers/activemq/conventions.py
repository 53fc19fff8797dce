"""How marks, dead letters, lives and `Plain` properties sit on an ActiveMQ message."""

import re
from collections.abc import Mapping
from typing import Any

from brokers.plain import Plain, Scalar
from model import MARKS, Death, Mark

DEFAULT_PRIORITY = 4

# JMS has no header for these two, so they are properties.
CONTENT_TYPE = "content-type"
FOREIGN_ID = "amqp-message-id"

_EXPIRATION = "originalExpiration"
_CAUSE = "dlqDeliveryFailureCause"
_DELIVERY_MODE = "originalDeliveryMode"
# The broker's notes on a dead letter. It never expires a message that still has the first.
DEATH_NOTES = frozenset({_EXPIRATION, _CAUSE, _DELIVERY_MODE})

_FLAGS = frozenset({"shed", "shed_maybe_duplicate", "shed_echo"})
_NUMBERS = frozenset(
    {"shed_enqueued_at", "shed_hops", "shed_parked_at", "shed_life_ms", "shed_expires_at"}
)
_WHOLE = re.compile(r"-?[0-9]{1,18}")


def whole(value: object) -> int | None:
    return int(str(value)) if _WHOLE.fullmatch(str(value)) else None


def marks_of(properties: Mapping[str, Any]) -> dict[str, Mark]:
    """STOMP turns every mark into text, so their names tell their types."""
    marks: dict[str, Mark] = {}
    for name, value in properties.items():
        if name in MARKS and isinstance(value, str | int):
            if name in _FLAGS and value in ("true", "false"):
                value = value == "true"
            elif name in _NUMBERS and isinstance(value, str) and _WHOLE.fullmatch(value):
                value = int(value)
            marks[name] = value
    return marks


def death_of(first_queue: str | None, properties: Mapping[str, Any], sent_ms: int) -> Death | None:
    """Virtual topics also record a first destination, so that alone is no sign of death."""
    if first_queue is None or DEATH_NOTES.isdisjoint(properties):
        return None
    expired = "Message Expired" in str(properties.get(_CAUSE))
    expires_ms = whole(properties.get(_EXPIRATION))
    life_ms = expires_ms - sent_ms if expires_ms and 0 < sent_ms <= expires_ms else None
    return Death(first_queue, "expired" if expired else "rejected", life_ms)


def sent_transient(properties: Mapping[str, Any]) -> bool:
    """Dead letters are all persistent, however they were sent."""
    return properties.get(_DELIVERY_MODE) == "NON_PERSISTENT"


def life_left(expires_ms: int, now_ms: int) -> int | None:
    return max(0, expires_ms - now_ms) if expires_ms > 0 else None


def expiry(life_ms: int | None, now_ms: int) -> int:
    return 0 if life_ms is None else min(now_ms + life_ms, 2**63 - 1)


def properties_of(plain: Plain) -> dict[str, Scalar]:
    extra = {CONTENT_TYPE: plain.content_type, FOREIGN_ID: plain.message_id}
    return plain.headers | {name: value for name, value in extra.items() if value is not None}


def plain_of(properties: Mapping[str, Scalar], jms_id: str | None, **fields: Any) -> Plain:
    headers = dict(properties)
    lifted = {
        name: str(headers.pop(name))
        for name in (CONTENT_TYPE, FOREIGN_ID)
        if isinstance(headers.get(name), str)
    }
    return Plain(
        headers=headers,
        content_type=lifted.get(CONTENT_TYPE),
        message_id=lifted.get(FOREIGN_ID, jms_id),
        **fields,
    )
