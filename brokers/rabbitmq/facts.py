"""What a queue's arguments, policies and consumers come to."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

DEFAULT_DELIVERY_LIMIT = 20


class Facts(Struct, frozen=True, kw_only=True):
    type: str
    replicated: bool
    max_length: int | None
    max_bytes: int | None
    drops_oldest: bool
    delivery_limit: int | None
    expires: bool  # its messages do, or the queue itself
    dead_letters: bool
    ordered: str | None
    policy: str | None


class Consumers(Struct, frozen=True, gc=False):
    prefetch: int | None = None  # the largest; 0 is no limit
    exclusive: bool = False
    auto_ack: bool = False


def figure(value: Any) -> int | None:
    """A count from the management API, unless it is missing or makes no sense."""
    return value if type(value) is int and value >= 0 else None


def mapping(value: Any) -> dict[str, Any]:
    """The API writes an empty object in several ways."""
    return value if isinstance(value, dict) else {}


def facts_of(row: dict[str, Any]) -> Facts:
    arguments = mapping(row.get("arguments"))
    policy = mapping(row.get("effective_policy_definition"))

    def both(key: str) -> list[Any]:
        return [v for v in (arguments.get(f"x-{key}"), policy.get(key)) if v is not None]

    def least(key: str) -> int | None:
        return min((v for v in both(key) if figure(v) is not None), default=None)

    kind = str(row.get("type") or arguments.get("x-queue-type") or "classic")
    delivery_limit = None
    if kind == "quorum":
        delivery_limit = (
            least("delivery-limit") if both("delivery-limit") else DEFAULT_DELIVERY_LIMIT
        )
    members = row.get("members")
    ordered = None
    if kind == "stream":
        ordered = "it is a stream"
    elif arguments.get("x-single-active-consumer"):
        ordered = "it has a single active consumer"
    return Facts(
        type=kind,
        replicated=isinstance(members, list) and len(members) > 1,
        max_length=least("max-length"),
        max_bytes=least("max-length-bytes"),
        drops_oldest="drop-head" in (both("overflow") or ["drop-head"]),
        delivery_limit=delivery_limit,
        expires=bool(both("message-ttl") or both("expires")),
        dead_letters=bool(both("dead-letter-exchange")),
        ordered=ordered,
        policy=row.get("operator_policy") or row.get("policy") or None,
    )


def consumers_by_queue(rows: Iterable[dict[str, Any]]) -> dict[str, Consumers]:
    by_queue = defaultdict(list)
    for row in rows:
        by_queue[str(mapping(row.get("queue")).get("name"))].append(row)
    return {queue: _consumers_of(own) for queue, own in by_queue.items()}


def _consumers_of(rows: list[dict[str, Any]]) -> Consumers:
    known = [count for row in rows if (count := figure(row.get("prefetch_count"))) is not None]
    return Consumers(
        prefetch=0 if 0 in known else max(known, default=None),
        exclusive=any(row.get("exclusive") is True for row in rows),
        auto_ack=any(row.get("ack_required") is False for row in rows),
    )
