"""Turns one queue's samples into its arrival rate, capacity and wait."""

from math import exp, inf, sqrt
from typing import NamedTuple

from model import Sample
from monitor.ages import Ages
from monitor.capacity import OVERDUE, Capacity
from monitor.guests import Guests
from monitor.rate import Rate

# Until work has been timed, a consumer is taken to serve this many requests in one SLA: few when
# offering room, more when judging our own wait. Both err towards moving nothing.
FIRST_SAFE_GUESS = 2.0
FIRST_LIKELY_GUESS = 10.0
RATE_MEMORY = 8  # in looks
LUCK = 2.0  # standard deviations of the time that a queue takes to serve


class Level(NamedTuple):
    """What the queue and its consumers held at one sample, beside our own running totals."""

    at: float
    held: int
    added: int
    taken: int


class Estimator:
    def __init__(self, sla: float, step: float) -> None:
        self.sla, self.step = sla, step
        self.sample = Sample()
        self.depth: int | None = None  # the sample's, corrected for our moves since
        self.ages = Ages()
        self.served = 0.0  # a running total; modelled where the broker's is stale
        self.taking = False  # set by the planner while an order is open
        self.capacity = 0.0  # the best guess, for judging our own wait
        self.safe_capacity = 0.0  # a lower bound, for offering room
        self.stalled = False  # every consumer has had work for half an SLA, and finished none
        self._likely_pace = 0.0
        self._capacity = Capacity()
        self._arrivals, self._surge, self._service = Rate(), Rate(), Rate()
        self._expiries, self._redeliveries = Rate(), Rate()
        self._guests = Guests()
        self._level: Level | None = None
        self._added = self._taken = 0
        self._in_flight = 0
        self._empty_at, self._ready_at = inf, -inf
        self._flat_out = 0.0  # for how long no consumer has been idle

    def lose_sight(self) -> None:
        """The connection ended: nothing is known now, and totals may restart."""
        self.sample, self.depth = Sample(), None
        self._level = None
        self._capacity.restart()
        self._assess()

    def added(self, count: int, now: float) -> None:
        self._added += count
        self._guests.add(count, now)
        if self.depth is not None:
            self.depth += count

    def taken(self, count: int) -> None:
        self._taken += count
        self._guests.disturb()
        if self.depth is not None:
            self.depth = max(self.depth - count, 0)
            self.ages.trim(self.depth)

    def observe(self, sample: Sample, now: float) -> None:
        before, self.sample, self.depth = self.sample, sample, sample.depth
        if sample.depth is None or sample.consumers is None:
            self._level = None
            self._assess()
            return
        if self.taking:
            self._guests.disturb()
        self._guests.observe(sample, 2 * sample.lag + 8 * self.step, now)
        if sample.in_flight is not None:
            self._in_flight = sample.in_flight
        level = Level(now, sample.depth + self._in_flight, self._added, self._taken)
        if self._level is None:
            self._empty_at = min(self._empty_at, now)
            self._capacity.learn(now, 0.0, sample.served, sample.lag, self.step)
            self.ages.update(now, 0, sample.depth)
        if self._level and now > self._level.at:
            self._advance(before, self._level, level)
        else:
            self._assess()
        if sample.depth:
            self._ready_at = now
        else:
            self._empty_at = now
        self._level = level

    def _advance(self, before: Sample, last: Level, level: Level) -> None:
        sample, elapsed = self.sample, level.at - last.at
        busy = (_busy(before) + _busy(sample)) / 2 * elapsed
        self._flat_out = 0.0 if self.idle_consumers else self._flat_out + elapsed
        self._capacity.learn(level.at, busy, sample.served, sample.lag, self.step)
        self._assess()
        counted = _rise(before.served, sample.served)
        counted, uncounted = (0, busy) if counted is None or sample.lag else (counted, 0.0)
        modelled = self._likely_pace * uncounted
        expired = _rise(before.expired, sample.expired)
        added, taken = level.added - last.added, level.taken - last.taken
        joined = level.held - last.held + counted + (expired or 0) + taken
        self.served += counted + modelled
        self.ages.update(level.at - elapsed / 2, joined + modelled, sample.depth or 0)

        self._surge.add(joined - added, elapsed, exp(-elapsed / self.step), uncounted)
        keep = exp(-elapsed / (RATE_MEMORY * self.step))
        self._arrivals.add(joined - added, elapsed, keep, uncounted)
        self._service.add(counted, elapsed, keep, uncounted)
        # Stale totals come in lumps, so these two need a longer memory.
        keep = exp(-elapsed / (RATE_MEMORY * self.step + 2 * sample.lag))
        if expired is not None:
            self._expiries.add(expired, elapsed, keep)
        if (redelivered := _rise(before.redelivered, sample.redelivered)) is not None:
            self._redeliveries.add(redelivered, elapsed, keep)

    def _assess(self) -> None:
        """Worked out once for each sample, as every other figure rests on these."""
        pace, proven = self._capacity.pace, self._guests.pace
        consumers, patience = self.sample.consumers or 0, self.sla / 2
        self.stalled = (
            consumers > 0
            and self._flat_out >= patience + OVERDUE * self.sample.lag
            and self._capacity.fruitless > consumers * patience
        )
        safe = max(pace.low, min(max(proven, FIRST_SAFE_GUESS / self.sla), pace.high))
        guess = pace.likely if pace.sure else FIRST_LIKELY_GUESS / self.sla
        likely = max(min(guess, pace.high), safe)
        if self.stalled:
            likely = safe = 0.0
        elif pace.sure:
            safe = max(pace.low, min(proven, pace.likely))
        self._likely_pace = likely
        self.capacity, self.safe_capacity = likely * consumers, safe * consumers

    @property
    def safe_share(self) -> float:
        """The most of the SLA to fill a queue to. The fewer it serves, the more luck matters."""
        served = self.safe_capacity * self.sla
        return max(1 - LUCK / sqrt(served), 0.0) if served else 0.0

    @property
    def timed(self) -> bool:
        """Whether `capacity` rests on measurement."""
        return self.sample.consumers == 0 or self.stalled or self._capacity.pace.low > 0

    @property
    def buffered(self) -> int:
        """Requests that wait inside consumers, where they cannot be taken."""
        sample = self.sample
        return max((sample.in_flight or 0) + self._guests.unseen - (sample.consumers or 0), 0)

    @property
    def held(self) -> int | None:
        """Ready or in flight. Never 0 while a stale `in_flight` could be hiding some."""
        sample = self.sample
        if self.depth is None or self._level is None:
            return None
        if not sample.consumers:
            return self.depth + (sample.in_flight or 0)
        if sample.in_flight is None:
            return self.depth or None
        hidden = self._level.at - sample.in_flight_lag < self._ready_at
        return self.depth + sample.in_flight or (None if hidden else 0)

    @property
    def backlog(self) -> int:
        return (self.depth or 0) + self.buffered

    @property
    def idle_consumers(self) -> int:
        return (self.sample.consumers or 0) - _busy(self.sample)

    def head_age(self, now: float) -> float:
        return self.ages.head(now) if self.sample.head_age is None else self.sample.head_age

    def older_than(self, age: float, now: float) -> int:
        """How many ready requests have waited that long."""
        # What was there before our first look is older than we saw, where the broker says so.
        unseen = max(self.head_age(now) - self.ages.head(now) - self.step, 0.0)
        return self.ages.older_than(age - unseen, now)

    def wait(self, now: float) -> float | None:
        """The longer of the head's age and the wait ahead of a request that arrives now."""
        if self.depth is None or self.sample.consumers is None:
            return None
        capacity = self.capacity
        ahead = self.backlog / capacity if capacity else 0.0
        pace = self._capacity.pace
        if not pace.sure and self._likely_pace < pace.high:
            # Consumers may be far quicker than the guess: claim no more than has been seen.
            least = self.backlog / (pace.plausible * (self.sample.consumers or 1))
            ahead = min(ahead, max(now - self._empty_at, least))
        if self.stalled and self.backlog:
            ahead = self._capacity.fruitless / (self.sample.consumers or 1)
        return max(ahead, self.head_age(now))

    @property
    def arrival_rate(self) -> float | None:
        return None if self.depth is None else self._arrivals.value(self._likely_pace)

    @property
    def surge(self) -> float:
        """The arrival rate, or that of the last look or two where it is higher."""
        pace = self._likely_pace
        return max(self._arrivals.value(pace) or 0.0, self._surge.value(pace) or 0.0)

    @property
    def service_rate(self) -> float | None:
        if self.depth is None or not (self.timed or self.sample.served is not None):
            return None
        return 0.0 if self.stalled else self._service.value(self._likely_pace)

    @property
    def expiry_rate(self) -> float | None:
        return None if self.sample.expired is None else self._expiries.value()

    @property
    def redelivery_rate(self) -> float | None:
        return None if self.sample.redelivered is None else self._redeliveries.value()


def _busy(sample: Sample) -> int:
    """How many consumers have work. Too many is the safe error: it understates their pace."""
    consumers = sample.consumers or 0
    if sample.depth or sample.in_flight is None:
        return consumers
    return min(sample.in_flight, consumers)


def _rise(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None or after < before else after - before
