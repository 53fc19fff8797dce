"""AMQP properties as `Plain`, and what keeps a request from crossing to another wire."""

from msgspec.structs import replace

from brokers.plain import Plain
from brokers.rabbitmq import table
from brokers.rabbitmq.properties import Native, native_of, pack
from model import Request, Wire

# What the broker adds to a dead letter is its own record, and need not follow the request.
_BROKERS_OWN = (b"x-death", b"x-first-death-", b"x-last-death-")
_NO_EQUIVALENT = ("content_encoding", "app_id", "user_id", "cluster_id", "routing_key", "reply_to")
_TEXTS = ("correlation_id", "content_type", "type", "message_id")
_LATEST_TIMESTAMP = 2**63 // 1000


def describe(request: Request) -> Plain:
    native = native_of(request)
    headers = {
        text: value
        for name, field in table.entries(native.headers or b"")
        if (text := table.text(name)) is not None
        and (value := table.scalar(field)) is not None
        and not name.startswith(_BROKERS_OWN)
    }
    seconds = int.from_bytes(native.timestamp) if native.timestamp else _LATEST_TIMESTAMP
    return Plain(
        text=(native.content_type or b"").startswith(b"text/")
        and table.text(request.body) is not None,
        headers=headers,
        correlation_id=table.text(native.correlation_id),
        content_type=table.text(native.content_type),
        type=table.text(native.type),
        message_id=table.text(native.message_id),
        timestamp_ms=seconds * 1000 if seconds < _LATEST_TIMESTAMP else None,
    )


def build(request: Request, plain: Plain) -> Request:
    headers = [
        table.entry(name.encode(), table.field_of(value)) for name, value in plain.headers.items()
    ]
    native = Native(headers=b"".join(headers) or None, copied="CC" in plain.headers)
    for name in _TEXTS:
        if (text := getattr(plain, name)) is not None:
            setattr(native, name, text.encode())
    if plain.text and native.content_type is None:
        native.content_type = b"text/plain"
    if plain.timestamp_ms is not None:
        native.timestamp = max(plain.timestamp_ms // 1000, 0).to_bytes(8)
    return replace(request, wire="amqp", native=pack(native))


def obstacle(request: Request, wire: Wire) -> str | None:
    if request.pinned or wire == "amqp":
        return request.pinned
    native = native_of(request)
    for name in _NO_EQUIVALENT:
        if getattr(native, name):
            return f"its {name} has no equivalent outside AMQP"
    for name in _TEXTS:
        if (raw := getattr(native, name)) and table.text(raw) is None:
            return f"its {name} is not text"
    if native.timestamp and int.from_bytes(native.timestamp) >= _LATEST_TIMESTAMP:
        return "its timestamp is out of range"
    for header, field in table.entries(native.headers or b""):
        plain = table.text(header) is not None and table.scalar(field) is not None
        if not plain and not header.startswith(_BROKERS_OWN):
            return (
                f"its header {header.decode(errors='replace')} is not text, a number or a boolean"
            )
    return None
