"""What has lately gone wrong with one service's orders, and so what to leave alone for now."""

from math import inf

from model import Moved, Source
from monitor.estimate import Estimator
from shedder.deciding.books import Entry

FIRST_PAUSE = 0.5
# Pauses grow to the SLA, within these bounds.
LONGEST_PAUSE = 5.0, 30.0

Route = tuple[Source | None, str]  # a source, or None for any, and a target


class Setbacks:
    """Each failure after a pause doubles it, and a success ends it."""

    def __init__(self, queue: Estimator) -> None:
        self.problem: str | None = None  # why requests were last left at home
        self._queue = queue
        self._pauses: dict[Route, tuple[float, float, str]] = {}  # until, length, why
        # After a hand-back, nothing is taken until consumers have served this far.
        self._stuck: tuple[float, str] | None = None

    def learn(self, entry: Entry, moved: Moved, now: float) -> None:
        if moved.outcome == "done":
            self._done(entry, moved, now)
        elif moved.outcome == "rescued":
            self._pause((None, entry.target), moved.problem or "a parcel got no receipt", now)
        elif moved.outcome == "delivered":
            self._pauses.pop((None, entry.target), None)

    def _done(self, entry: Entry, done: Moved, now: float) -> None:
        order, self.problem = entry.order, done.problem
        route = order.source, entry.target
        replaying = order.reason == "replay" and not done.problem
        if done.stuck and order.source == "queue":
            self._stuck = self._queue.served + order.count, done.problem or "the head is stuck"
        elif done.count > entry.taken and not replaying:
            self._pause(route, done.problem or "the requests at the head may not go there", now)
        elif entry.taken:
            self._pauses.pop(route, None)
        elif done.problem or (order.source != "queue" and not replaying):
            self._pause(route, done.problem or "none could be taken", now)

    def _pause(self, route: Route, why: str, now: float) -> None:
        until, length, _ = self._pauses.get(route, (-inf, FIRST_PAUSE / 2, ""))
        if now >= until:
            least, most = LONGEST_PAUSE
            length = min(2 * length, max(self._queue.sla, least), most)
            until = now + length
        self._pauses[route] = until, length, why

    def forgive(self) -> None:
        """Try everything once more."""
        self._pauses.clear()
        self._stuck = None

    def untakeable(self, source: Source, target: str, now: float) -> str | None:
        """Why the last take from `source` for `target` failed here at home, while it rests."""
        return self._why((source, target), now)

    def unreachable(self, target: str, now: float) -> str | None:
        """Why the last parcel for `target` came back, while it rests."""
        return self._why((None, target), now)

    def resting(self, source: Source, target: str, now: float) -> str | None:
        return self.untakeable(source, target, now) or self.unreachable(target, now)

    def _why(self, route: Route, now: float) -> str | None:
        until, _, why = self._pauses.get(route, (-inf, 0.0, ""))
        return why if now < until else None

    def pinned(self) -> str | None:
        """Why nothing may be taken from the queue just now."""
        queue = self._queue
        if self._stuck and (queue.depth == 0 or queue.served >= self._stuck[0]):
            self._stuck = None
        return queue.sample.ordered or (self._stuck[1] if self._stuck else None)
