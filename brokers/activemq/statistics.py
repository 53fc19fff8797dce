"""Asks the statistics plugin, and reads its answers."""

import asyncio
import itertools
from collections.abc import Collection
from contextlib import nullcontext
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from brokers import wires
from brokers.activemq import addresses
from brokers.activemq.session import Figures, Session
from brokers.port import Refused
from model import BrokerHealth, Request

# Asked on a topic, so that nothing piles up on a broker that has no plugin.
BROKER = "topic://ActiveMQ.Statistics.Broker"
QUEUE = "ActiveMQ.Statistics.Destination."
WITH_HEAD = {"ActiveMQ.Statistics.Destination.Include.First.Message.Timestamp": "true"}
FIRST_ANSWER = 5.0
MANY = 32  # queues in one reading
REMEMBERED = 2048
MESSAGE_OVERHEAD = 1024  # what the broker adds to each message's size

NO_PLUGIN = (
    "the broker gives no statistics: add <plugins><statisticsBrokerPlugin/></plugins> "
    "to activemq.xml"
)
NO_XSTREAM = "; over STOMP it also needs xstream.jar and jettison.jar in its lib folder"


def figure(figures: Figures, name: str) -> int | None:
    """A figure that is absent, negative or no number is unknown."""
    try:
        value = int(float(figures[name]))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return value if value >= 0 else None


def depth(figures: Figures) -> int | None:
    size, in_flight = figure(figures, "size"), figure(figures, "inflightCount")
    return None if size is None or in_flight is None else max(0, size - in_flight)


def body_size(figures: Figures) -> int | None:
    """The mean since the broker started."""
    size = figure(figures, "averageMessageSize")
    return max(0, size - MESSAGE_OVERHEAD) if size else None


def health(broker: Figures) -> BrokerHealth:
    used = {part: figure(broker, f"{part}PercentUsage") for part in ("memory", "store", "temp")}
    full = [part for part, percent in used.items() if (percent or 0) >= 100]
    memory, disk = (
        None if percent is None else min(percent / 100, 1.0)
        for percent in (used["memory"], used["store"])
    )
    alarm = f"its {' and '.join(full)} limit is reached" if full else None
    return BrokerHealth(memory=memory, disk=disk, alarm=alarm)


class Reading(NamedTuple):
    broker: Figures
    queues: dict[str, Figures]


class Statistics:
    """A queue that does not exist gets no answer, so the broker's own figures end each reading.

    Most queues are asked about again and again, and answer as they did before. So neither the
    question nor the answer is worked out twice.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._address: str | None = None
        self._starting = asyncio.Lock()
        self._asked = self._started = False
        self._working: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._ids = itertools.count()
        self._open: dict[str | None, asyncio.Future[Reading]] = {}
        self._found: dict[str, Figures] = {}  # since the last reading ended
        self._allowed: dict[tuple[str, bool], bytes] = {}  # questions that the broker has accepted
        self._understand = lru_cache(REMEMBERED)(self._parse)

    async def read(self, queues: Collection[str] = (), heads: bool = False) -> Reading:
        await self._start()
        key, session, line = str(next(self._ids)), self._session, self._session.line
        self._open[key] = asyncio.get_running_loop().create_future()
        try:
            # One question a queue: to the broker a list of names is a list of recipients.
            frames = {queue: self._allowed.get((queue, heads)) for queue in queues}
            line.write(b"".join(filter(None, frames.values())))
            new = {q: self._question(heads=heads) for q, frame in frames.items() if not frame}
            asked = [session.post(QUEUE + queue, question) for queue, question in new.items()]
            asked.append(session.post(BROKER, self._question(key)))
            with line.gathering() if len(queues) > MANY else nullcontext():
                for answers in asked:
                    await line.agreed(answers)
                reading = await line.result(self._open[key])
        finally:
            del self._open[key]
        if not reading.broker:
            raise Refused("the broker's statistics cannot be read")
        if len(self._allowed) > REMEMBERED:
            self._allowed.clear()
        for queue, question in new.items():
            self._allowed[queue, heads] = session.frame(QUEUE + queue, question)
        return reading

    async def _start(self) -> None:
        if self._started:
            return
        async with self._starting:
            session = self._session
            self._address = self._address or await session.figures(self._receive)
            if not self._asked:
                await session.line.agreed(session.post(BROKER, self._question()))
                # Plugins come only with a restart, so wait once. A late answer still counts.
                self._asked = True
                await session.line.within(self._working, FIRST_ANSWER)
            if not self._working.done():
                raise Refused(NO_PLUGIN + NO_XSTREAM * (session.wire == "stomp"))
            if not self._started and session.wire == "stomp":
                self._address = await session.figures(self._receive)  # a cheaper one, by now
            self._started = True

    def _question(self, key: str | None = None, heads: bool = False) -> Request:
        plain = wires.Plain(correlation_id=key, headers=dict(WITH_HEAD) if heads else {})
        question = wires.build(b"", plain, self._session.wire)
        return replace(question, persistent=False, reply_to=self._address)

    def _parse(self, body: bytes) -> tuple[str | None, Figures]:
        figures = self._session.map(body)
        name = figures.get("destinationName")
        return name and addresses.split(name)[1], figures

    def _receive(self, key: str | None, body: bytes) -> None:
        if not self._working.done():
            self._working.set_result(None)
        if key is None:
            queue, figures = self._understand(body)
            if queue:
                self._found[queue] = figures
            return
        found, self._found = self._found, {}
        if end := self._open.get(key):
            end.set_result(Reading(self._session.map(body), found))
