"""What a site's broker keeps for its agent, and the figures that it gives."""

import random
from collections import deque
from dataclasses import dataclass

from model import Member, Order, Sample
from simulations.engine.queues import Item
from simulations.engine.world import World

# A stock RabbitMQ refreshes its counters this often, and on average they are about this old.
REFRESH = 5.0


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
        self._world = world
        self._stale = world.scenario.statistics == "rabbitmq"
        self._counted = dict.fromkeys(self.queues, 0)
        if self._stale:
            phase = random.Random(f"{world.scenario.seed} {site}").uniform(0, REFRESH)
            world.clock.every(REFRESH, self._count, first=world.clock.now + phase)

    def _count(self) -> None:
        counts = {}
        for name, queue in self.queues.items():
            queue.advance()
            counts[name] = queue.dispatched - queue.in_flight
        self._world.clock.after(REFRESH / 2, lambda: self._counted.update(counts))

    def sample(self, service: str) -> Sample:
        queue = self.queues[service]
        queue.advance()
        in_flight = queue.in_flight
        return Sample(
            depth=len(queue.ready),
            in_flight=in_flight,
            consumers=queue.consumers,
            served=self._counted[service] if self._stale else queue.dispatched - in_flight,
            lag=REFRESH if self._stale else 0.0,
            head_age=None if self._stale else self._head_age(queue.ready),
            prefetch=queue.prefetch,
        )

    def sample_deferred(self, service: str) -> Sample:
        deferred = self.deferred[service]
        return Sample(
            depth=len(deferred), head_age=None if self._stale else self._head_age(deferred)
        )

    def _head_age(self, waiting: deque[Item]) -> float | None:
        return self._world.clock.now - waiting[0][2] if waiting else None
