"""What brokers can do on their own. They know no hop limit, and ignore drains and dead agents."""

import itertools
from functools import partial

from simulations.engine.queues import Item
from simulations.engine.world import World

_LOOKS_PER_SLA = 100


class _Links:
    """One service's links, which look at the queues many times in each SLA."""

    def __init__(self, world: World, service: str) -> None:
        self.world = world
        self.service = service
        self.settings = world.scenario.services[service]
        self.queues = {site: q for (site, name), q in world.queues.items() if name == service}
        self.receivers = [site for site in self.queues if world.scenario.allows(service, site)]
        world.clock.every(self.settings.sla / _LOOKS_PER_SLA, self._tick, first=0.0)

    def _tick(self) -> None:
        for queue in self.queues.values():
            queue.advance()
        self.look()

    def look(self) -> None:
        raise NotImplementedError

    def carry(self, items: list[Item], sender: str, receiver: str) -> float:
        """Says when they arrive. A broker keeps what a cut link did not acknowledge."""
        world = self.world

        def arrive() -> None:
            if world.is_cut(sender, receiver):
                self.queues[sender].put(items)
            else:
                self.queues[receiver].put(map(self.queues[sender].sent_on, items))
                world.flowed(self.service, sender, receiver, len(items))

        arrives = world.transit(sender, receiver, len(items) * self.settings.size)
        world.clock.at(arrives, arrive)
        return arrives


class Pull(_Links):
    """A site with an idle consumer pulls from the others, as federated queues do."""

    def __init__(self, world: World, service: str) -> None:
        super().__init__(world, service)
        self._busy: set[tuple[str, str]] = set()

    def look(self) -> None:
        waiting = [site for site, queue in self.queues.items() if queue.ready]
        for receiver in self.receivers if waiting else ():
            queue = self.queues[receiver]
            if queue.ready or queue.in_flight >= queue.consumers * queue.prefetch:
                continue
            for sender in waiting:
                if (sender, receiver) not in self._busy and not self.world.is_cut(sender, receiver):
                    self._busy.add((sender, receiver))
                    asked = self.world.transit(receiver, sender)
                    self.world.clock.at(asked, partial(self._fetch, sender, receiver))

    def _fetch(self, sender: str, receiver: str) -> None:
        items = self.queues[sender].take(self.world.scenario.pull_prefetch)
        arrives = self.carry(items, sender, receiver) if items else self.world.clock.now
        self.world.clock.at(arrives, partial(self._busy.remove, (sender, receiver)))


class Expire(_Links):
    """Requests expire after part of the SLA in any queue, and are dealt out to the other sites."""

    def __init__(self, world: World, service: str) -> None:
        super().__init__(world, service)
        self._turns = {site: itertools.count() for site in self.queues}

    def look(self) -> None:
        cutoff = self.world.clock.now - self.world.scenario.ttl_share * self.settings.sla
        for sender, queue in self.queues.items():
            if not queue.ready or queue.ready[0][2] > cutoff:
                continue
            others = [s for s in self.receivers if s != sender and not self.world.is_cut(sender, s)]
            dealt: dict[str, list[Item]] = {}
            while others and queue.ready and queue.ready[0][2] <= cutoff:
                receiver = others[next(self._turns[sender]) % len(others)]
                dealt.setdefault(receiver, []).append(queue.ready.popleft())
            for receiver, items in dealt.items():
                self.carry(items, sender, receiver)
