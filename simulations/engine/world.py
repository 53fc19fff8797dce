"""The sites of a scenario and the links between them: the same stage for every policy."""

from collections import defaultdict, deque
from collections.abc import Callable

from msgspec import Struct

from simulations.engine.clock import Clock
from simulations.engine.queues import PrefetchedQueue, Queue
from simulations.engine.score import BINS, Score, Waits
from simulations.scenario import Scenario
from simulations.workload import chunks

HEAD_START = 5.0  # agents start this long before the load
MOST_DECISIONS = 2000


class Decided(Struct, frozen=True):
    at: float
    site: str
    service: str
    state: str
    why: str


class World:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.clock = Clock(-HEAD_START)
        self.waits = {service: Waits() for service in scenario.services}
        self.queues = {place: self._queue(*place) for place in scenario.places()}
        # Requests delivered over time, by service, sender and receiver.
        self.flows: dict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0] * BINS)
        self.decisions: deque[Decided] = deque(maxlen=MOST_DECISIONS)
        self.rescued = 0
        self.duplicated = 0
        self._busy_until: dict[tuple[str, str], float] = {}

    def _queue(self, site: str, service: str) -> Queue:
        scenario = self.scenario
        place = scenario.sites[site][service]
        score = Score(site, scenario.services[service].sla, scenario.duration, self.waits[service])
        kind = Queue if place.prefetch == 1 else PrefetchedQueue
        return kind(place, chunks(scenario, site, service), score, self.clock)

    def is_cut(self, one: str, other: str) -> bool:
        return bool(self.scenario.cuts) and any(
            cut.since <= self.clock.now < cut.until and {one, other}.issuperset(cut.sites)
            for cut in self.scenario.cuts
        )

    def transit(self, sender: str, receiver: str, size: int = 0) -> float:
        """Book the link for `size` bytes, and say when they arrive."""
        sent = self.clock.now
        if size and self.scenario.bandwidth:
            sent = max(sent, self._busy_until.get((sender, receiver), sent))
            sent = self._busy_until[sender, receiver] = sent + size / self.scenario.bandwidth
        return sent + self.scenario.rtt_between(sender, receiver) / 2

    def send(
        self, sender: str, receiver: str, deliver: Callable[[], object], size: int = 0
    ) -> float:
        """Whatever is on a link when it is cut is lost. Says when it should arrive."""
        if self.is_cut(sender, receiver):
            return self.clock.now
        arrives = self.transit(sender, receiver, size)
        self.clock.at(arrives, lambda: self.is_cut(sender, receiver) or deliver())
        return arrives

    def flowed(self, service: str, sender: str, receiver: str, count: int) -> None:
        moment = int(self.clock.now * BINS / self.scenario.duration)
        self.flows[service, sender, receiver][min(moment, BINS - 1)] += count

    def run(self, progress: Callable[[float], object] = lambda share: None) -> None:
        """Go on after the load ends until all is served, or until the rest is hopelessly late."""
        duration = self.scenario.duration
        shortest_sla = min(service.sla for service in self.scenario.services.values())

        def is_over(score: Score) -> bool:
            score.settle()
            limit = duration + max(2 * duration, 20 * score.sla)
            return score.served == score.requests or self.clock.now >= limit

        def settle() -> None:
            for queue in self.queues.values():
                queue.advance()
            progress(min(1.0, self.clock.now / duration))
            scores = [queue.score for queue in self.queues.values()]
            if self.clock.now >= duration and all(map(is_over, scores)):
                self.clock.stop()

        self.clock.every(max(duration / 100, shortest_sla / 10), settle, first=0.0)
        self.clock.run()
