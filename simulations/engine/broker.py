"""What a site's broker keeps for its agent."""

import random
from collections import deque
from dataclasses import dataclass

from model import Look, Member, Order, Sample, Source
from simulations.engine.figures import LARGE_TAKE, FreshFigures, StaleFigures
from simulations.engine.queues import Item
from simulations.engine.world import World


@dataclass(eq=False)
class Parcel:
    id: str
    sender: Member
    order: Order
    items: list[Item]
    age: float
    again: int
    deadline: float = 0.0
    admitted: bool = False
    unpacked: bool = False  # by the helper or by a rescue; a second time makes duplicates


class Broker:
    """It outlives the agent's runs."""

    def __init__(self, world: World, site: str) -> None:
        self.queues = {name: world.queues[site, name] for name in world.scenario.sites[site]}
        self.deferred: dict[str, deque[Item]] = {name: deque() for name in self.queues}
        self.outbox: dict[str, Parcel] = {}
        self._clock = world.clock
        stale = world.scenario.statistics == "rabbitmq"
        rng = random.Random(f"{world.scenario.seed} {site}")
        self.figures = {
            name: StaleFigures(queue, world.clock, rng)
            if stale
            else FreshFigures(queue, world.clock)
            for name, queue in self.queues.items()
        }

    def take(self, service: str, source: Source, count: int) -> list[Item]:
        if source == "deferred":
            deferred = self.deferred[service]
            return [deferred.popleft() for _ in range(min(count, len(deferred)))]
        items = self.queues[service].take(count)
        if len(items) > LARGE_TAKE:
            self.figures[service].large_take_at = self._clock.now
        return items

    def put(self, service: str, where: Source, items: list[Item]) -> None:
        if where == "deferred":
            self.deferred[service].extend((*item[:2], self._clock.now, item[3]) for item in items)
        elif items:
            self.queues[service].put(items)

    def look(self, service: str) -> Look:
        figures, deferred = self.figures[service], self.deferred[service]
        set_aside = Sample(depth=len(deferred), head_age=figures.head_age(deferred))
        return Look(queue=figures.sample(), deferred=set_aside)
