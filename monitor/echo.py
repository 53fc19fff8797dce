"""Echo events: marked, empty requests that go through the real queue to time the real wait."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from brokers import wires
from brokers.link import Link
from brokers.port import Broker, BrokerError
from config.settings import Service
from model import Echoed, Request, Sample

TICK = 0.1


class EchoTimer:
    """When to send one service's next echo, and what its silence means. No I/O and no clock.

    An echo is sent only on evidence that the last one, perhaps an earlier run's, has left the
    queue. So however long the consumers are dead, at most one waits for them.
    """

    def __init__(self, service: str, sla: float) -> None:
        self.service = service
        self.sla = sla
        self._sample: Sample | None = None
        self._fresh = False  # sampled since the last echo went
        self._waiting_since: float | None = None  # for an answer, or for the queue to move
        self._token: str | None = None
        self._sent_at = float("-inf")
        self._to_serve: int | None = None  # until the last echo must have left; None is unknown
        self._breach_at = 0.0

    @property
    def every(self) -> float:
        return min(self.sla / 4, 15.0)

    def sampled(self, sample: Sample, now: float) -> None:
        if sample.missing or sample.depth is None:
            return
        before, self._sample = self._sample, sample
        if before is None:
            self._wait_from(now)
            # An earlier run's echo may be in there. One served request shows a live consumer.
            self._to_serve = 1 if sample.depth or sample.in_flight else 0
        elif self._to_serve and before.served is not None and sample.served is not None:
            self._to_serve = max(0, self._to_serve - max(0, sample.served - before.served))
        self._fresh = now - self._sent_at > sample.lag

    def due(self, now: float) -> bool:
        sample = self._sample
        if sample is None or now - self._sent_at < (self.sla if self._token else self.every):
            return False
        return self._to_serve == 0 or (self._fresh and sample.depth == 0 == sample.in_flight)

    def sent(self, token: str, now: float) -> None:
        assert self._sample
        if self._token is None:  # in place of a lost echo, the silence goes on
            self._wait_from(now)
        self._token, self._sent_at, self._fresh = token, now, False
        self._to_serve = (self._sample.depth or 0) + (self._sample.in_flight or 0) + 1

    def answered(self, token: str, now: float) -> Echoed | None:
        if token != self._token:
            return None
        self._token = self._waiting_since = None
        self._to_serve = 0
        return Echoed(self.service, now - self._sent_at, now - self._sent_at > self.sla)

    def removed(self, now: float) -> Echoed | None:
        """The dispatcher took the echo, which would have waited at least this long."""
        echoed = self.answered(self._token, now) if self._token else None
        return echoed if echoed and echoed.breach else None

    def overdue(self, now: float) -> Echoed | None:
        """A breach as soon as the SLA passes, and again each time an echo would have gone."""
        if self._waiting_since is None or now < self._breach_at:
            return None
        self._breach_at = now + self.every
        return Echoed(self.service, now - self._waiting_since, True)

    def _wait_from(self, now: float) -> None:
        self._waiting_since, self._breach_at = now, now + self.sla


class Echoes:
    def __init__(self, home: Link, echoed: Callable[[Echoed], None]) -> None:
        self._home = home
        self._echoed = echoed
        self._queues: dict[str, str] = {}
        self._timers: dict[str, EchoTimer] = {}
        self._wanted = asyncio.Event()

    def configure(self, services: Mapping[str, Service]) -> None:
        wanted = {name: service for name, service in services.items() if service.echo}
        self._queues = {name: service.queue for name, service in wanted.items()}
        self._timers = {n: self._timers.get(n) or EchoTimer(n, s.sla) for n, s in wanted.items()}
        for name, timer in self._timers.items():
            timer.sla = wanted[name].sla
        if wanted:
            self._wanted.set()
        else:
            self._wanted.clear()

    def sampled(self, service: str, sample: Sample, now: float) -> None:
        if timer := self._timers.get(service):
            timer.sampled(sample, now)

    def removed(self, service: str, _: Request) -> None:
        if (timer := self._timers.get(service)) and (breach := timer.removed(time.monotonic())):
            self._echoed(breach)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send())
            while await self._wanted.wait():
                await asyncio.sleep(TICK)
                for timer in self._timers.values():
                    if self._home.broker and (breach := timer.overdue(time.monotonic())):
                        self._echoed(breach)

    async def _send(self) -> None:
        connection: Broker | None = None
        address = ""
        while await self._wanted.wait():
            await asyncio.sleep(TICK)
            with suppress(BrokerError):  # it shows as an unanswered echo, or as a lost link
                broker = self._home.require()
                if broker is not connection:
                    address = await broker.temporary(self._answered)
                    connection = broker
                    # Answers to the old address cannot come, which is no fault of the consumers.
                    self._timers = {n: EchoTimer(n, t.sla) for n, t in self._timers.items()}
                for name, timer in self._timers.items():
                    if name in self._queues and timer.due(time.monotonic()):
                        await self._send_one(broker, timer, address)

    async def _send_one(self, broker: Broker, timer: EchoTimer, address: str) -> None:
        token = secrets.token_hex(8)
        empty = wires.build(b"", wires.Plain(correlation_id=token), broker.wire)
        timer.sent(token, time.monotonic())
        echo = replace(empty, marks={"shed_echo": True}, persistent=False, reply_to=address)
        await broker.publish(self._queues[timer.service], [echo])

    def _answered(self, answer: Request) -> None:
        token = wires.describe(answer).correlation_id or ""
        for timer in self._timers.values():
            if echoed := timer.answered(token, time.monotonic()):
                self._echoed(echoed)
