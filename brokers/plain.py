"""Message properties in no broker's encoding: what every wire can be read as and built from."""

import msgspec

from model import Request

Scalar = str | int | float | bool


class Plain(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    text: bool = False  # the body is text, not bytes; it is never re-encoded
    headers: dict[str, Scalar] = {}
    correlation_id: str | None = None
    content_type: str | None = None
    type: str | None = None
    message_id: str | None = None
    timestamp_ms: int | None = None


def describe(request: Request) -> Plain:
    return msgspec.msgpack.decode(request.native, type=Plain) if request.native else Plain()


def build(request: Request, plain: Plain) -> Request:
    return msgspec.structs.replace(request, wire="plain", native=msgspec.msgpack.encode(plain))


def obstacle(request: Request, wire: str) -> str | None:
    return None
