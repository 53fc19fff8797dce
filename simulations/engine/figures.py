"""What each kind of broker tells an agent about a queue."""

import math
import random
from collections import deque

from model import Sample
from simulations.engine.clock import Clock
from simulations.engine.queues import Item, Queue

# A stock RabbitMQ collects its counters this often, and shows them up to as long afterwards.
COLLECTED_EVERY = 5.0
# How the RabbitMQ adapter reads them.
IN_FLIGHT_POLL = 0.5
COUNTERS_POLL = 1.0
POLL_TAKES = 0.005
# After a large take, the counters cannot tell our acknowledgements from the consumers'.
LARGE_TAKE, SPOILT_FOR = 500, 12.0


class FreshFigures:
    """ActiveMQ's: all up to date, with the age of the head."""

    def __init__(self, queue: Queue, clock: Clock) -> None:
        self.queue, self.clock = queue, clock
        self.large_take_at = -math.inf

    def head_age(self, waiting: deque[Item]) -> float | None:
        return self.clock.now - waiting[0][2] if waiting else None

    def sample(self) -> Sample:
        queue = self.queue
        queue.advance()
        in_flight = queue.in_flight
        return Sample(
            depth=len(queue.ready),
            in_flight=in_flight,
            consumers=queue.consumers,
            served=queue.dispatched - in_flight,
            head_age=self.head_age(queue.ready),
            prefetch=queue.prefetch,
        )


class StaleFigures(FreshFigures):
    """RabbitMQ's: only depth and consumers are up to date, and no age is known."""

    def __init__(self, queue: Queue, clock: Clock, rng: random.Random) -> None:
        super().__init__(queue, clock)
        self._shown = self._in_flight = self._served = 0
        self._read: int | None = None  # the counter at the last poll, unless a take had spoilt it
        self._read_at = self._in_flight_at = -math.inf
        self._delay = rng.uniform(0, COLLECTED_EVERY)
        clock.every(COLLECTED_EVERY, self._collect, clock.now + rng.uniform(0, COLLECTED_EVERY))

    def _collect(self) -> None:
        self.queue.advance()
        served = self.queue.dispatched - self.queue.in_flight
        self.clock.after(self._delay, lambda: setattr(self, "_shown", served))

    def head_age(self, waiting: deque[Item]) -> None:
        return None

    def sample(self) -> Sample:
        queue, now = self.queue, self.clock.now
        queue.advance()
        if now - self._in_flight_at >= IN_FLIGHT_POLL:
            self._in_flight, self._in_flight_at = queue.in_flight, now - POLL_TAKES
        if now - self._read_at >= COUNTERS_POLL:
            read = self._shown if now - self.large_take_at > SPOILT_FOR else None
            if read is not None and self._read is not None:
                self._served += read - self._read
            self._read, self._read_at = read, now - POLL_TAKES
        return Sample(
            depth=len(queue.ready),
            in_flight=self._in_flight,
            in_flight_lag=now - self._in_flight_at,
            consumers=queue.consumers,
            served=None if self._read is None else self._served,
            lag=COLLECTED_EVERY + now - self._read_at,
            prefetch=queue.prefetch,
        )
