"""Keeps one connection to a broker open, through any of its addresses."""

import asyncio
import itertools
import logging
import random
from collections.abc import Awaitable, Callable

from brokers.connect import connect
from brokers.port import Broker, BrokerError
from config.settings import BrokerSettings, Endpoint

log = logging.getLogger(__name__)

FIRST_RETRY = 0.1
LONGEST_RETRY = 3.0

OnConnect = Callable[[Broker], Awaitable[None]]


def cause(error: Exception) -> str:
    """What to tell the operator. An error that no adapter foresaw also leaves its traceback."""
    if isinstance(error, BrokerError):
        return str(error)
    log.error("unexpected failure", exc_info=error)
    return f"unexpected failure: {error!r}"


class Link:
    def __init__(self, settings: BrokerSettings, *on_connect: OnConnect) -> None:
        self.settings = settings
        # Run on each new connection before anyone else sees it, to declare and subscribe.
        self.on_connect = list(on_connect)
        self.broker: Broker | None = None
        self.problem: str | None = "not connected yet"
        self._up = asyncio.Event()

    def require(self) -> Broker:
        if self.broker is None:
            raise BrokerError(self.problem)
        return self.broker

    async def up(self) -> Broker:
        while self.broker is None:
            await self._up.wait()
        return self.broker

    async def run(self) -> None:
        """Connect, and reconnect, until cancelled."""
        clock = asyncio.get_running_loop().time
        pause = FIRST_RETRY
        for endpoint in itertools.cycle(self.settings.url):
            began = clock()
            try:
                why = await self._hold(endpoint)
                # A broker that accepts and then drops us must not be hammered either.
                if clock() - began > LONGEST_RETRY:
                    pause = FIRST_RETRY
            except Exception as error:
                why = cause(error)
            problem = f"{endpoint.host}:{endpoint.port}: {why}"
            if problem != self.problem:
                log.warning("no connection to %s", problem)
            self.problem = problem
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, LONGEST_RETRY)

    async def _hold(self, endpoint: Endpoint) -> str:
        broker = await connect(self.settings, endpoint)
        try:
            for prepare in self.on_connect:
                await prepare(broker)
            self.broker, self.problem = broker, None
            self._up.set()
            log.info("connected to %s:%s", endpoint.host, endpoint.port)
            return await broker.lost()
        finally:
            self.broker, self.problem = None, self.problem or "the connection ended"
            self._up.clear()
            await broker.close()
