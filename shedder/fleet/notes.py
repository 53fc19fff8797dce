"""Typed messages between agents, over the post. They are authentic, but may be lost or replayed."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from model import Member

log = logging.getLogger(__name__)
T = TypeVar("T")

Send = Callable[[str, str | None, str, bytes], None]


class Notes:
    """A note's topic is the name of its class, so renaming one changes the protocol."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._handlers: dict[str, tuple[type[Any], Callable[[Member, Any], None]]] = {}

    def on(self, kind: type[T], handler: Callable[[Member, T], None]) -> None:
        self._handlers[kind.__name__] = kind, handler

    def send(self, to: Member | str, note: object) -> None:
        """To one agent, or to every agent at a site."""
        site, agent = (to, None) if isinstance(to, str) else (to.site, to.agent)
        self._send(site, agent, type(note).__name__, msgspec.msgpack.encode(note))

    def deliver(self, sender: Member, topic: str, body: bytes) -> None:
        try:
            kind, handler = self._handlers[topic]
            note = msgspec.msgpack.decode(body, type=kind)
        except (KeyError, msgspec.DecodeError):
            log.warning(
                "ignored a %r note from %s that this version cannot read", topic, sender.site
            )
        else:
            handler(sender, note)
