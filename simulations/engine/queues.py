"""One queue and its consumers. It catches up with the clock only when someone looks at it."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from itertools import repeat
from typing import NamedTuple

from simulations.engine.clock import Clock
from simulations.engine.score import Score
from simulations.scenario import Place
from simulations.workload import CHUNK, Floats


class Trail(NamedTuple):
    """What a moved request carries."""

    home: Score
    path: tuple[str, ...]  # the sites that have sent it on
    copy: bool = False  # a duplicate: it takes a consumer's time, but is not scored again


# First enqueued at, work time, enqueued here at, and its trail. A bare tuple, for speed.
Item = tuple[float, float, float, Trail | None]


class Queue:
    """First come, first served, by consumers that each hold one request at a time."""

    def __init__(
        self, place: Place, chunks: Iterator[tuple[Floats, Floats]], score: Score, clock: Clock
    ) -> None:
        self.score = score
        self.prefetch = place.prefetch
        self.ready: deque[Item] = deque()
        self.dispatched = 0
        self._clock = clock
        self._chunks = chunks
        self._times: list[float] = []
        self._coming: list[Item] = []
        self._next = 0
        self._chunk_end = -math.inf
        # The first consumers are there before the agents start.
        self._changes = deque((at or -math.inf, count) for at, count in place.consumers.items())
        self._changes.append((math.inf, 0))
        self._free: list[float] = []  # a heap of when each consumer is next free
        self._leaving: list[float] = []  # when those that have left finish their last request

    @property
    def consumers(self) -> int:
        return len(self._free)

    @property
    def in_flight(self) -> int:
        now = self._clock.now
        return len([free for free in self._free + self._leaving if free > now])

    def unstarted(self) -> list[Item]:
        return list(self.ready)

    def advance(self) -> None:
        now = self._clock.now
        while True:
            change_at = self._changes[0][0]
            until = min(now, change_at, self._chunk_end)
            arrived = bisect_right(self._times, until, self._next)
            self.ready.extend(self._coming[self._next : arrived])
            self._next = arrived
            self._serve(until)
            if until == change_at:
                self._staff(self._changes.popleft()[1], until)
            elif until == self._chunk_end:
                self._read_chunk()
            else:
                return

    def take(self, count: int) -> list[Item]:
        self.advance()
        return [self.ready.popleft() for _ in range(min(count, len(self.ready)))]

    def put(self, items: Iterable[Item]) -> None:
        self.advance()
        now = self._clock.now
        self.ready.extend((born, work, now, trail) for born, work, _, trail in items)

    def sent_on(self, item: Item) -> Item:
        """The request with one more hop, from this site."""
        born, work, at, trail = item
        home, path, copy = trail or Trail(self.score, ())
        return born, work, at, Trail(home, (*path, self.score.site), copy)

    def _read_chunk(self) -> None:
        self._times, self._coming, self._next, self._chunk_end = [], [], 0, math.inf
        if chunk := next(self._chunks, None):
            self.score.arrived(chunk[0])
            self._times = chunk[0].tolist()
            self._coming = list(zip(self._times, chunk[1].tolist(), self._times, repeat(None)))
            self._chunk_end = self._times[-1]

    def _staff(self, count: int, now: float) -> None:
        self._leaving = [free for free in (*self._leaving, *self._free[count:]) if free > now]
        self._free = self._free[:count] + [now] * (count - len(self._free))
        heapify(self._free)

    def _serve(self, until: float) -> None:
        """The inner loop of every simulation."""
        ready, free, score = self.ready, self._free, self.score
        if not ready or not free:
            return
        waiting = len(ready)
        take, note_born, note_start = ready.popleft, score.borns.append, score.starts.append
        while ready and (start := free[0]) <= until:
            born, work, at, trail = take()
            if at > start:
                start = at
            heapreplace(free, start + work)
            if trail is None:
                note_born(born)
                note_start(start)
            elif not trail.copy:
                trail.home.started(born, start, score.site)
        self.dispatched += waiting - len(ready)
        if len(score.borns) >= CHUNK:
            score.settle()


class PrefetchedQueue(Queue):
    """Deals requests in turn to consumers that each hold several, out of any mover's reach."""

    def __init__(
        self, place: Place, chunks: Iterator[tuple[Floats, Floats]], score: Score, clock: Clock
    ) -> None:
        super().__init__(place, chunks, score, clock)
        self._hands: list[deque[Item]] = []  # the first of each hand is being worked on
        self._with_room: deque[int] = deque()
        self._ends: list[tuple[float, int]] = []  # a heap of (when its work ends, consumer)
        self._now = -math.inf

    @property
    def consumers(self) -> int:
        return len(self._hands)

    @property
    def in_flight(self) -> int:
        return super().in_flight + sum(map(len, self._hands))

    def unstarted(self) -> list[Item]:
        return [*self.ready, *(item for hand in self._hands for item in list(hand)[1:])]

    def _staff(self, count: int, now: float) -> None:
        for hand in self._hands[count:]:
            returned = list(hand)[1:]
            self.ready.extendleft(reversed(returned))
            self.dispatched -= len(returned)
        self._leaving = [end for end in self._leaving if end > now]
        self._leaving += [end for end, consumer in self._ends if consumer >= count]
        self._ends = sorted(entry for entry in self._ends if entry[1] < count)
        self._hands = self._hands[:count] + [deque() for _ in range(count - len(self._hands))]
        self._with_room = deque(i for i in range(count) if len(self._hands[i]) < self.prefetch)
        self._now = now

    def _serve(self, until: float) -> None:
        ready, ends, with_room = self.ready, self._ends, self._with_room
        while True:
            ends_at = ends[0][0] if ends else math.inf
            if ready and with_room and ready[0][2] < ends_at:
                self._now = max(self._now, ready[0][2])
                consumer = with_room.popleft()
                hand = self._hands[consumer]
                hand.append(ready.popleft())
                self.dispatched += 1
                if len(hand) < self.prefetch:
                    with_room.append(consumer)
                if len(hand) == 1:
                    self._start(consumer)
            elif ends_at <= until:
                self._now, consumer = heappop(ends)
                hand = self._hands[consumer]
                if len(hand) == self.prefetch:
                    with_room.append(consumer)
                hand.popleft()
                if hand:
                    self._start(consumer)
            else:
                return

    def _start(self, consumer: int) -> None:
        born, work, _, trail = self._hands[consumer][0]
        heappush(self._ends, (self._now + work, consumer))
        if trail is None or not trail.copy:
            (trail.home if trail else self.score).started(born, self._now, self.score.site)
