"""Looks at the local broker: which services it has, their queues, and its own health."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

from brokers.link import Link
from brokers.port import BrokerError
from config import Service
from model import BrokerHealth, Look, Sample, names

log = logging.getLogger(__name__)

HEALTH_EVERY = 1.0
LIST_EVERY = 10.0
DEAD_LETTERS_EVERY = 5.0
# Only we add to these queues, and they are looked at again whenever we move anything.
OWN_EVERY = 60.0


class Sampler:
    def __init__(self, home: Link) -> None:
        self.queues: list[str] | None = None  # until they have been listed
        self._home = home
        self._problems: dict[str, str] = {}
        self._quiet_until: dict[str, float] = {}  # by queue: when it next needs a look
        self._relist = asyncio.Event()

    @property
    def problems(self) -> list[str]:
        return list(self._problems.values()) if self._home.broker else []

    def relist(self) -> None:
        self._relist.set()

    def forget(self) -> None:
        """Look at every queue again, as the services or the connection are new."""
        self._quiet_until.clear()

    def touched(self, service: Service) -> None:
        """Requests of this service have moved, or are about to."""
        for queue in filter(None, _beside(service)):
            self._quiet_until.pop(queue, None)

    async def look(self, services: Mapping[str, Service]) -> dict[str, Look]:
        """One call to the broker for all. If it fails, every figure is unknown."""
        now = time.monotonic()
        rests = {
            queue: rest
            for service in services.values()
            for queue, rest in zip(_beside(service), _rests(service), strict=True)
            if queue and now >= self._quiet_until.get(queue, 0.0)
        }
        # Set beforehand, so that a move during the call still earns its queues another look.
        self._quiet_until |= {queue: now + rest for queue, rest in rests.items()}
        queues = [*(service.queue for service in services.values()), *rests]
        try:
            samples = await self._home.require().sample(queues)
            self._problems.pop("sample the queues", None)
        except BrokerError as error:
            self._failed("sample the queues", error)
            samples = dict.fromkeys(queues, Sample(problem=str(error)))

        looks = {}
        for name, service in services.items():
            beside = [samples.get(queue or "") for queue in _beside(service)]
            looks[name] = look = Look(samples[service.queue], *beside)
            # Requests that wait to come back are watched as closely as the queue itself.
            waiting = any(each and each.depth for each in (look.dead_letters, look.deferred))
            if waiting or any(e and e.depth is None and not e.missing for e in beside):
                self.touched(service)
        return looks

    async def watch_health(self, seen: Callable[[BrokerHealth, float], None]) -> None:
        while True:
            broker = await self._home.up()
            try:
                health = await broker.health()
                self._problems.pop("read the broker's health", None)
            except BrokerError as error:
                health = BrokerHealth()
                self._failed("read the broker's health", error)
            seen(health, psutil.cpu_percent() / 100)
            await asyncio.sleep(HEALTH_EVERY)

    async def watch_queues(self, wanted: Callable[[], bool], listed: Callable[[], None]) -> None:
        """Keep `queues` current while `wanted`, so that patterns match new queues."""
        while True:
            broker = await self._home.up()
            self._relist.clear()
            try:
                queues = sorted(await broker.queues()) if wanted() else None
            except BrokerError as error:
                self._failed("list the queues", error)
            else:
                self._problems.pop("list the queues", None)
                if queues != self.queues:
                    self.queues = queues
                    listed()
            with suppress(TimeoutError):
                async with asyncio.timeout(LIST_EVERY):
                    await self._relist.wait()

    def _failed(self, doing: str, error: BrokerError) -> None:
        if doing not in self._problems and self._home.broker:
            log.warning("cannot %s: %s", doing, error)
        self._problems[doing] = f"cannot {doing}: {error}"


def _beside(service: Service) -> tuple[str | None, str, str]:
    return service.dead_letters, names.deferred(service.queue), names.parked(service.queue)


def _rests(service: Service) -> tuple[float, float, float]:
    return min(DEAD_LETTERS_EVERY, service.sla / 2), OWN_EVERY, OWN_EVERY
