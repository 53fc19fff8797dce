"""Asks the statistics plugin, and reads its answers."""

import asyncio
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from brokers import wires
from brokers.activemq import addresses
from brokers.activemq.line import Answers
from brokers.activemq.session import Figures, Session
from brokers.port import Refused
from model import BrokerHealth

# Asked on a topic, so that nothing piles up on a broker that has no plugin.
BROKER = "topic://ActiveMQ.Statistics.Broker"
QUEUE = "ActiveMQ.Statistics.Destination."
WITH_HEAD = {"ActiveMQ.Statistics.Destination.Include.First.Message.Timestamp": "true"}
FIRST_ANSWER = 5.0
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
    """A queue that does not exist gets no answer, so the broker's own figures end each reading."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._address: str | None = None
        self._starting = asyncio.Lock()
        self._asked = False
        self._working: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._ids = itertools.count()
        self._open: dict[str | None, tuple[dict[str, Figures], asyncio.Future[Figures]]] = {}

    async def read(self, queues: Iterable[str] = (), heads: bool = False) -> Reading:
        await self._start()
        key, line = str(next(self._ids)), self._session.line
        found, end = self._open[key] = {}, asyncio.get_running_loop().create_future()
        try:
            # One question a queue: to the broker a list of names is a list of recipients.
            asked = [self._ask(QUEUE + queue, key, heads) for queue in queues]
            for answers in (*asked, self._ask(BROKER, key)):
                await line.agreed(answers)
            if not (broker := await line.result(end)):
                raise Refused("the broker's statistics cannot be read")
            return Reading(broker, found)
        finally:
            del self._open[key]

    async def _start(self) -> None:
        if self._working.done():
            return
        async with self._starting:
            self._address = self._address or await self._session.figures(self._receive)
            if not self._asked:
                await self._session.line.agreed(self._ask(BROKER, "first"))
                # Plugins come only with a restart, so wait once. A late answer still counts.
                self._asked = True
                await self._session.line.within(self._working, FIRST_ANSWER)
        if not self._working.done():
            raise Refused(NO_PLUGIN + NO_XSTREAM * (self._session.wire == "stomp"))

    def _ask(self, address: str, key: str, heads: bool = False) -> Answers:
        plain = wires.Plain(correlation_id=key, headers=dict(WITH_HEAD) if heads else {})
        question = wires.build(b"", plain, self._session.wire)
        question = replace(question, persistent=False, reply_to=self._address)
        return self._session.post(address, question)

    def _receive(self, key: str | None, figures: Figures) -> None:
        if not self._working.done():
            self._working.set_result(None)
        if key in self._open:
            found, end = self._open[key]
            if "destinationName" in figures:
                found[addresses.split(figures["destinationName"])[1]] = figures
            elif not end.done():
                end.set_result(figures)
