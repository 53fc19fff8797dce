"""Parked and dead-lettered requests, for a person to look at. Bodies are never shown."""

from typing import Literal

from msgspec import Struct

from brokers import wires
from brokers.port import Broker, NoSuchQueue
from config.settings import Service
from dispatcher.headers import hops, text
from dispatcher.policy import queue_of, set_aside_at, set_aside_for
from model import Request

Shelf = Literal["parked", "dead_letters"]


class Entry(Struct, frozen=True, kw_only=True):
    reason: str | None
    at: float | None  # when it was parked; for a dead letter, when it was sent
    id: str | None
    hops: int
    size: int


async def look(broker: Broker, service: Service, source: Shelf, limit: int) -> list[Entry]:
    parked = source == "parked"
    queue = queue_of(service, source)
    try:
        seen = await broker.browse(queue, limit, None if parked else service.queue) if queue else []
    except NoSuchQueue:
        return []
    return [
        _entry(request, source)
        for request in seen
        if parked or (request.death and request.death.queue == service.queue)
    ]


def _entry(request: Request, source: Shelf) -> Entry:
    return Entry(
        reason=set_aside_for(request, source),
        at=set_aside_at(request),
        id=text(request, "shed_id") or wires.describe(request).message_id,
        hops=hops(request),
        size=len(request.body),
    )
