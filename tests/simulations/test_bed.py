"""The production controller in random fleets with random faults, checked after every step.

A failure names its seed. `SEEDS=17 pytest tests/simulations/test_bed.py` replays it, and
`SEEDS=0-2000` searches further.
"""

import os
from collections import Counter
from itertools import islice

import pytest
from msgspec.structs import replace

from model import Ticket
from shedder.deciding.controller import Controller
from simulations.engine.agents import Agents
from simulations.engine.world import World
from simulations.scenario import load_scenario
from simulations.simulate import result_of, simulate
from tests.simulations.fleets import random_fleet

FIRST, _, LAST = os.environ.get("SEEDS", "0-15").partition("-")
seeds = pytest.mark.parametrize(
    "seed", range(int(FIRST), int(LAST or FIRST) + 1), ids="seed={}".format
)


class Watch:
    """Keeps its own books, from what the agents publish and do."""

    def __init__(self, scenario):
        self.scenario = scenario
        self.world = World(scenario)
        self.agents = Agents(self.world)
        self.credit = Counter()  # by service, sender's run and helper's run
        self.spent = Counter()
        self.ordered = {}
        self.orders = 0
        self.agents.steps.subscribe(lambda event: self.stepped(*event))
        self.agents.moves.subscribe(lambda event: self.moved(*event))

    def check(self, holds, promise):
        assert holds, f"seed {self.scenario.seed}, at {self.world.clock.now:.3f}s: {promise}"

    def stepped(self, me, step):
        now = self.world.clock.now
        for service in step.report.services if step.report else ():
            draining = any(
                d.site == me.site and d.since < now < d.until for d in self.scenario.drains
            )
            for grant in service.grants:
                account = service.name, grant.run, me.run
                self.credit[account] = max(self.credit[account], grant.credit)
                self.check(not draining, f"{me.site} grants while it is draining")
                self.check(service.consumers, f"{me.site} grants with no consumers")
        for order in step.orders:
            self.orders += 1
            if isinstance(order.to, Ticket):
                account = order.service, me.run, order.to.helper.run
                self.spent[account] += order.count
                self.ordered[me.run, order.id] = account, order.count
                self.check(self.spent[account] <= self.credit[account], f"{account} is overspent")

    def moved(self, me, moved):
        key = me.run, moved.order
        if moved.outcome == "taken" and key in self.ordered:
            account, left = self.ordered[key]
            self.ordered[key] = account, left - moved.count
        elif moved.outcome == "done" and key in self.ordered:
            account, untaken = self.ordered.pop(key)
            self.spent[account] -= untaken
        elif moved.outcome == "admitted":
            service = self.scenario.services[moved.service]
            self.check(me.site in (service.sites or [me.site]), f"{me.site} is not in `sites`")
            ready = self.world.queues[me.site, moved.service].ready
            for *_, trail in islice(reversed(ready), moved.count):
                excused = moved.reason == "drain" or trail.home.site == me.site
                self.check(len(trail.path) <= service.max_hops + excused, f"hops: {trail.path}")

    def still_waiting(self):
        waiting = []
        for broker in self.agents.brokers.values():
            for name, queue in broker.queues.items():
                waiting += [*queue.unstarted(), *broker.deferred[name]]
            waiting += [item for p in broker.outbox.values() if not p.unpacked for item in p.items]
        return sum(not (trail and trail.copy) for *_, trail in waiting)


@seeds
def test_promises_hold_in_a_random_fleet(seed):
    watch = Watch(random_fleet(seed))
    watch.world.run()
    result = result_of(watch.world)
    watch.check(result.unserved == watch.still_waiting(), "a request was lost or counted twice")


@seeds
def test_a_calm_fleet_moves_nothing(seed):
    watch = Watch(random_fleet(seed, calm=True))
    watch.world.run()
    watch.check(result_of(watch.world).missed_pct == 0, "the fleet is not calm")
    watch.check(watch.orders == 0, f"{watch.orders} orders were given")


@seeds
def test_no_policy_beats_the_bound(seed):
    scenario = random_fleet(seed)
    bound = simulate(scenario, "bound")
    for policy in ("none", "pull", "ttl"):
        result = simulate(scenario, policy)
        assert result.requests == bound.requests
        assert result.missed_pct >= bound.missed_pct, f"seed {seed}: {policy}"


def test_the_watch_catches_an_overspent_grant(monkeypatch):
    honest = Controller.step

    def greedy(self, now):
        step = honest(self, now)
        return step._replace(orders=[replace(o, count=o.count + 1000) for o in step.orders])

    monkeypatch.setattr(Controller, "step", greedy)
    with pytest.raises(AssertionError, match=r"seed 5, at .* is overspent"):
        Watch(load_scenario("spike", seed=5)).world.run()
