"""Counts real SLA misses, request by request, on a broker that tells of each one."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol, runtime_checkable

from brokers.link import Link
from brokers.port import Broker, BrokerError
from config import Service

EVERY = 1.0


@runtime_checkable
class TellsWaits(Protocol):
    async def watch_waits(self, queue: str, handler: Callable[[float, bool], None]) -> None: ...


class ExactWaits:
    def __init__(
        self, home: Link, missed: Callable[[str], None], changed: Callable[[], None]
    ) -> None:
        self._home = home
        self._missed = missed
        self._changed = changed
        self._wanted: dict[str, tuple[str, float]] = {}  # by queue: its service and SLA
        self._failures: dict[str, str] = {}

    @property
    def problems(self) -> list[str]:
        return [
            f"{service}: no exact waits: {self._failures[queue]}"
            for queue, (service, _) in self._wanted.items()
            if queue in self._failures
        ]

    def configure(self, services: Mapping[str, Service]) -> None:
        self._wanted = {s.queue: (name, s.sla) for name, s in services.items() if s.exact_waits}

    def as_granted(self, services: Mapping[str, Service]) -> dict[str, Service]:
        """With exact waits off where they were refused, so that misses are unknown and not 0."""
        off = {"exact_waits": False}
        return {
            name: service.model_copy(update=off) if service.queue in self._failures else service
            for name, service in services.items()
        }

    async def run(self) -> None:
        watching: dict[str, Broker] = {}  # a watch lasts as long as its connection
        while True:
            broker, refused = await self._home.up(), set(self._failures)
            for queue in [queue for queue in self._wanted if watching.get(queue) is not broker]:
                try:
                    if not isinstance(broker, TellsWaits):
                        raise BrokerError("only ActiveMQ tells of each request")
                    await broker.watch_waits(queue, partial(self._departed, queue))
                except BrokerError as error:
                    self._failures[queue] = str(error)
                else:
                    watching[queue] = broker
                    self._failures.pop(queue, None)
            if refused != self._failures.keys():
                self._changed()
            await asyncio.sleep(EVERY)

    def _departed(self, queue: str, wait: float, expired: bool) -> None:
        if queue in self._wanted:
            service, sla = self._wanted[queue]
            if expired or wait > sla:
                self._missed(service)
