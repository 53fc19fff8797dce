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
    def __init__(self, home: Link, missed: Callable[[str], None]) -> None:
        self._home = home
        self._missed = missed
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

    async def run(self) -> None:
        watching: dict[str, Broker] = {}  # a watch lasts as long as its connection
        while True:
            broker = await self._home.up()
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
            await asyncio.sleep(EVERY)

    def _departed(self, queue: str, wait: float, expired: bool) -> None:
        if queue in self._wanted:
            service, sla = self._wanted[queue]
            if expired or wait > sla:
                self._missed(service)
