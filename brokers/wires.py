"""Reads a request's opaque properties, and carries them from one wire to another."""

from functools import cache
from importlib import import_module
from typing import Protocol, cast

from brokers.plain import Plain
from model import Request, Wire

__all__ = ["Plain", "build", "convert", "describe", "obstacle"]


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
    return _codec(request.wire).obstacle(request, wire)


def convert(request: Request, wire: Wire) -> Request:
    return request if request.wire == wire else _codec(wire).build(request, describe(request))
