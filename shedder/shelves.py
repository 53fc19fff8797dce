"""Looks at parked and dead-lettered requests, and takes none."""

import time
from collections.abc import Mapping

from brokers.link import Link
from brokers.port import Broker, BrokerError, Refused
from config import Service
from dispatcher.listing import Shelf, look
from dispatcher.policy import queue_of
from shedder.views import Listing, SetAside, Unavailable

SHELVES: tuple[Shelf, ...] = ("parked", "dead_letters")


async def occupied(
    home: Link, services: Mapping[str, Service], shelf: Shelf
) -> dict[str, int | None]:
    """How many each service has on this shelf, leaving out those known to have none."""
    queues = {name: queue for name, each in services.items() if (queue := queue_of(each, shelf))}
    try:
        samples = await home.require().sample(sorted(set(queues.values())))
    except BrokerError as error:
        raise Unavailable(f"cannot look at the broker: {error}") from error
    return {
        name: samples[queue].depth
        for name, queue in queues.items()
        if not samples[queue].missing and samples[queue].depth != 0
    }


async def listings(home: Link, services: Mapping[str, Service], limit: int) -> list[Listing]:
    try:
        return [
            await _listing(home.require(), name, services[name], shelf, count, limit)
            for shelf in SHELVES
            for name, count in (await occupied(home, services, shelf)).items()
        ]
    except BrokerError as error:
        raise Unavailable(f"cannot look at the broker: {error}") from error


async def _listing(
    broker: Broker, name: str, service: Service, shelf: Shelf, count: int | None, limit: int
) -> Listing:
    try:
        entries, problem = await look(broker, service, shelf, limit), None
    except Refused as error:
        entries, problem = [], str(error)
    requests = [
        SetAside(
            id=entry.id,
            reason=entry.reason or "unknown",
            age=None if entry.at is None else max(0.0, time.time() - entry.at),
            size=entry.size,
            hops=entry.hops,
        )
        for entry in entries
    ]
    return Listing(
        service=name,
        source=shelf,
        queue=queue_of(service, shelf),
        count=count,
        requests=requests,
        problem=problem,
    )
