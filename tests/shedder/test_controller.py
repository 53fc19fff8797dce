"""Controllers wired straight to each other, over queues that flow at known rates."""

from collections import Counter
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from cep_rules import load_rules
from config import Service
from model import BrokerHealth, LinkQuality, Member, Moved, Sample, Ticket
from shedder.deciding.controller import Controller, Duty, Look

TICK = 0.05
RULES = load_rules(None)


@dataclass
class Site:
    capacity: float = 100
    load: float = 0
    depth: float = 0
    consumers: int = 10
    rtt: float = 0.08
    max_length: int | None = None
    held: int = 0  # inside consumers
    served: float = 0
    busy: float = 0
    deepest: float = 0
    deferred: Sample | None = None
    auto_ack: bool = False

    def flow(self):
        most = self.capacity * TICK if self.consumers else 0
        done = min(self.depth + self.load * TICK + self.held, most)
        self.depth = max(self.depth + self.load * TICK - done, 0)
        self.served += done
        self.busy = done / most * self.consumers if most else 0
        self.deepest = max(self.deepest, self.depth)

    def look(self):
        return Look(
            Sample(
                depth=int(self.depth),
                in_flight=self.held or round(self.busy),
                consumers=self.consumers,
                served=int(self.served),
                max_length=self.max_length,
                auto_ack=self.auto_ack,
            ),
            deferred=self.deferred,
        )


class Fleet:
    def __init__(self, sites, /, rules=RULES, **service):
        self.sites, self.now = sites, 0.0
        self.orders, self.told, self.mute, self.refuse = [], [], set(), False
        self.services = services = {"orders": Service(**{"sla": 3, "queue": "orders"} | service)}
        self.agents = {
            name: Controller(Member(name, "main", f"{name}1"), services, rules, {})
            for name in sites
        }
        for name, agent in self.agents.items():
            for other in sites.keys() - {name}:
                agent.linked(other, LinkQuality(rtt=sites[other].rtt))

    def run(self, seconds):
        """How many moved meanwhile, by sender and helper."""
        moved = Counter()
        for _ in range(round(seconds / TICK)):
            self.now += TICK
            for name, agent in self.agents.items():
                self.sites[name].flow()
                if agent.wake_at <= self.now:
                    self.step(name, moved)
        return moved

    def step(self, name, moved):
        agent = self.agents[name]
        for service in agent.due(self.now):
            agent.sampled(service, self.sites[name].look(), self.now)
        step = agent.step(self.now)
        self.told += [decision.why for decision in step.decisions]
        for order in step.orders:
            self.orders.append(order)
            self.carry_out(name, order, moved)
        for other in self.agents.values():
            if step.report and other is not agent and name not in self.mute:
                other.heard(step.report, self.now)

    def carry_out(self, name, order, moved):
        assert isinstance(order.to, Ticket)
        agent, helper = self.agents[name], order.to.helper
        site = self.sites[name]
        shelved = order.source == "deferred"
        count = min(order.count, site.deferred.depth if shelved else int(site.depth))
        event = Moved(
            outcome="taken",
            service="orders",
            count=count,
            reason=order.reason,
            order=order.id,
            peer=helper,
        )
        if self.refuse:
            agent.moved(replace(event, outcome="done", **self.refuse), self.now)
            return
        if shelved:
            site.deferred = Sample(depth=site.deferred.depth - count)
        else:
            site.depth -= count
        self.sites[helper.site].depth += count
        moved[name + helper.site] += count
        agent.moved(event, self.now)
        agent.moved(replace(event, outcome="done", count=0), self.now)
        admitted = replace(event, outcome="admitted", order=None, peer=agent.me)
        self.agents[helper.site].moved(admitted, self.now)
        agent.moved(replace(event, outcome="delivered"), self.now)

    def figures(self, name):
        return self.agents[name].figures["orders"]

    def why(self, name):
        return self.agents[name].decisions["orders"].why


def overloaded(**service):
    return Fleet({"A": Site(load=150), "B": Site(load=10), "C": Site(load=10)}, **service)


def test_only_the_excess_moves_and_the_sla_holds():
    fleet = overloaded()
    fleet.run(10)
    assert fleet.run(20).total() == pytest.approx(50 * 20, rel=0.03)
    assert fleet.sites["A"].deepest < 300


def test_a_backlog_that_home_will_serve_in_time_stays():
    fleet = Fleet({"A": Site(load=50), "B": Site()})
    fleet.run(10)
    fleet.sites["A"].load = 0
    fleet.run(5)
    fleet.sites["A"].depth = 130
    assert not fleet.run(10)


def test_two_hot_sites_share_one_helper_and_send_each_other_nothing():
    hot = {name: Site(capacity=10, depth=5000) for name in "AB"}
    fleet = Fleet(hot | {"C": Site(capacity=10)}, sla=60)
    moved = fleet.run(80)
    assert moved["AC"] == pytest.approx(moved["BC"], rel=0.3)
    moved += fleet.run(160)
    assert moved.keys() == {"AC", "BC"}
    assert 300 < fleet.sites["C"].deepest <= 10 * 60


def test_of_two_late_sites_the_one_that_needs_less_is_saved_first_and_neither_is_shut_out():
    sites = {"A": Site(load=95, depth=900), "B": Site(load=95, depth=1400), "C": Site(load=60)}
    fleet = Fleet(sites | {"D": Site()})
    fleet.agents["D"].direct(False, [Duty(id="idle", service="orders")], 0.0)  # it asks for 1
    fleet.refuse = {"problem": "not yet"}
    fleet.run(6)
    fleet.refuse = False
    moved = fleet.run(12)
    assert moved["AC"] > 3 * moved["BC"] > 0


def test_a_site_held_to_a_rate_asks_for_no_more_than_it_can_spend():
    fleet = Fleet({"A": Site(depth=5000), "B": Site(load=10)}, max_rate=10)
    fleet.run(5)
    assert fleet.figures("A").ask.count == 20


@pytest.mark.parametrize(("helpers_load", "least", "most"), [(10, 200, 260), (73, 0, 190)])
def test_home_keeps_more_only_while_helpers_keep_up_with_ease(helpers_load, least, most):
    sites = {"A": Site(load=130), "B": Site(load=helpers_load)}
    fleet = Fleet(sites)
    while not fleet.run(TICK):
        pass
    assert sites["A"].deepest < 170
    fleet.run(20)
    assert least < sites["A"].deepest < most


def test_old_requests_in_a_shrinking_backlog_are_saved_too():
    sites = {"A": Site(load=300), "B": Site(load=10)}
    fleet = Fleet(sites)
    fleet.mute.add("B")
    fleet.run(3)
    sites["A"].load = 50
    while sites["A"].depth > 240:
        fleet.run(TICK)
    # The newest will be served after 2.4 s, but those in the middle have waited that long already.
    fleet.mute.clear()
    assert fleet.run(1)["AB"] > 30


def test_a_site_with_few_consumers_leaves_a_wider_margin_for_chance():
    sites = {"A": Site(), "B": Site(capacity=5, consumers=2, load=2), "C": Site(load=40)}
    fleet = Fleet(sites)
    fleet.run(60)
    assert fleet.figures("B").room < 0.6 * 5 * 3
    assert fleet.figures("C").room > 0.8 * 100 * 3


def test_a_site_with_auto_ack_consumers_is_a_last_resort():
    sites = {"A": Site(load=150), "B": Site(load=10, rtt=0.01, auto_ack=True), "C": Site(load=10)}
    fleet = Fleet(sites)
    assert fleet.run(15).keys() == {"AC"}
    sites["C"].consumers = sites["C"].load = 0
    assert fleet.run(15)["AB"] > 500
    assert sites["A"].deepest < 100 * 3


def test_a_helper_whose_consumers_acknowledge_nothing_is_named_as_the_cause():
    fleet = Fleet({"A": Site(load=150), "B": Site(capacity=0, held=10)})
    fleet.run(5)
    assert not fleet.run(5)
    assert "B: its consumers acknowledge nothing" in fleet.why("A")


def test_a_site_that_starts_to_drain_withdraws_its_grants_at_once():
    fleet = overloaded()
    fleet.run(10)
    assert fleet.figures("B").grants
    fleet.agents["B"].direct(False, [Duty(id="d", service="orders")], fleet.now)
    assert not fleet.figures("B").grants


def test_a_bulky_order_is_followed_by_the_next_at_once():
    sites = {"A": Site(depth=50_000, consumers=0), "B": Site(capacity=100_000, load=50_000)}
    fleet = Fleet(sites, max_rate=4000)
    while not fleet.orders or fleet.orders[-1].count < 500:
        fleet.run(TICK)
    assert fleet.agents["A"].wake_at < fleet.now + TICK


def test_a_helper_that_is_nearly_full_is_passed_over_at_a_steady_rate():
    fleet = Fleet({"A": Site(load=150), "B": Site(load=98, rtt=0.01), "C": Site(load=10)})
    fleet.run(15)
    seconds = [fleet.run(1) for _ in range(20)]
    assert sum(moved["AB"] for moved in seconds) < 50
    assert all(30 <= moved["AC"] <= 70 for moved in seconds)


def test_the_nearer_of_two_equal_helpers_fills_first():
    sites = {"A": Site(load=150), "B": Site(load=10, rtt=0.01), "C": Site(load=10, rtt=0.2)}
    fleet = Fleet(sites)
    fleet.run(10)
    assert fleet.run(10).keys() == {"AB"}
    sites["A"].load = 250
    fleet.run(5)
    moved = fleet.run(10)
    assert moved["AB"] > moved["AC"] > 0


def test_with_no_room_anywhere_nothing_moves():
    fleet = Fleet({name: Site(load=130) for name in "ABC"})
    assert not fleet.run(30)
    assert "held by FleetHot" in fleet.why("A")


def test_max_rate_holds():
    assert 350 < overloaded(max_rate=20).run(22).total() <= 20 * 22


def test_only_the_services_sites_are_used():
    assert overloaded(sites=("A", "C")).run(10).keys() == {"AC"}


def test_observe_mode_explains_and_moves_nothing():
    fleet = overloaded(mode="observe")
    assert not fleet.run(10)
    assert "it would move" in fleet.why("A")
    assert fleet.figures("B").grants == ()


def test_a_silent_helpers_grant_runs_out():
    fleet = Fleet({"A": Site(load=150), "B": Site(load=10)})
    fleet.run(10)
    fleet.mute.add("B")
    fleet.run(1.1)
    assert not fleet.run(5)
    assert "B: its reports have stopped" in fleet.why("A")


def test_a_helper_under_an_alarm_grants_nothing_and_another_takes_over():
    fleet = overloaded()
    fleet.run(10)
    fleet.agents["B"].host(True, BrokerHealth(alarm="low on memory"), None)
    fleet.run(0.5)
    assert fleet.run(5).keys() == {"AC"}
    assert "low on memory" in fleet.figures("B").refusal


def test_half_of_a_length_limit_is_left_to_the_helpers_own_producers():
    fleet = Fleet({"A": Site(load=300), "B": Site(capacity=50, max_length=40)})
    assert fleet.run(20)["AB"] > 500
    assert fleet.sites["B"].deepest <= 20


def test_a_site_whose_consumers_hoard_is_not_idle_and_says_so():
    fleet = Fleet({"A": Site(load=150), "B": Site(capacity=1, consumers=1, held=900)})
    assert not fleet.run(30)
    assert "900 requests wait inside consumers and none" in fleet.figures("B").problem


def test_taking_backs_off_while_requests_may_not_move():
    fleet = Fleet({"A": Site(load=150), "B": Site(load=10)})
    fleet.refuse = {"problem": "they have no hop left"}
    fleet.run(30)
    assert 3 <= len(fleet.orders) <= 10
    assert fleet.figures("A").problem == "they have no hop left"


def test_after_a_hand_back_nothing_is_taken_until_consumers_have_served_past_it():
    fleet = Fleet({"A": Site(depth=100, consumers=0), "B": Site(load=10)})
    fleet.refuse = {"problem": "a JMS map", "stuck": True}
    fleet.run(60)
    assert [order.past_limit for order in fleet.orders] == ["home"]
    assert "a JMS map" in fleet.why("A")
    fleet.refuse = False
    fleet.sites["A"].consumers, fleet.sites["A"].load = 10, 200
    assert fleet.run(10)["AB"] > 500


@pytest.mark.parametrize(("action", "share"), [("shed", 1.0), ("shed 20%", 0.2)])
def test_a_users_rule_sheds_even_where_the_figures_show_no_breach(tmp_path, action, share):
    path = tmp_path / "rules.yaml"
    path.write_text(
        "disable: [ConsumersGone, WaitNearSla]\n"
        f"rules:\n- {{alert: Mine, expr: consumers == 0, action: {action}}}\n"
    )
    fleet = Fleet({"A": Site(load=50, consumers=0), "B": Site(load=10)}, load_rules(path))
    fleet.run(10)
    assert fleet.run(20)["AB"] == pytest.approx(share * 50 * 20, rel=0.1)


def test_a_drain_yields_to_a_pause_keeps_its_rate_and_ends_when_nothing_is_left():
    fleet = Fleet({"A": Site(depth=200, consumers=0), "B": Site(), "C": Site()}, sla=600)
    duty, agent = Duty(id="1", service="orders", to=("C",), rate=20), fleet.agents["A"]
    agent.direct(True, [duty], fleet.now)
    assert not fleet.run(6)
    assert agent.progress(duty).blocked == "it is paused"
    agent.direct(False, [duty], fleet.now)
    assert 80 <= fleet.run(5)["AC"] <= 112
    assert not agent.progress(duty).finished
    fleet.run(8)
    progress = agent.progress(duty)
    assert (progress.moved, progress.remaining, progress.finished) == (200, 0, True)
    assert fleet.figures("A").refusal == "it is draining"


def test_a_drain_is_not_judged_on_a_look_from_before_it_began():
    fleet = Fleet({"A": Site(), "B": Site()})
    fleet.run(1)
    duty = Duty(id="1", service="orders")
    fleet.agents["A"].direct(False, [duty], fleet.now + 0.01)
    assert not fleet.agents["A"].progress(duty).finished
    fleet.run(0.1)
    assert fleet.agents["A"].progress(duty).finished


def test_a_peer_that_was_never_reached_is_reported_as_silent():
    fleet = Fleet({"A": Site()})
    fleet.agents["A"].fleet.costs = {"B": 1.0}
    fleet.run(10)
    assert [(a.name, a.labels) for a in fleet.agents["A"].alerts] == [("SiteSilent", {"site": "B"})]


def test_max_rate_is_reached_under_a_long_sla():
    sites = {"A": Site(depth=500_000), "B": Site(load=10)}
    fleet = Fleet(sites, sla=60, max_rate=20)
    fleet.run(30)
    assert fleet.run(60).total() == pytest.approx(20 * 60, rel=0.05)


def test_a_service_that_is_removed_and_put_back_does_not_spend_its_old_credit_again():
    fleet = Fleet({"A": Site(load=400), "B": Site(load=10)})
    fleet.run(30)
    for services in {}, fleet.services:
        fleet.agents["A"].configure(services, RULES, {}, fleet.now)
    fleet.run(10)
    assert fleet.sites["B"].deepest <= 100 * 3


def test_a_small_ask_is_met_in_full_beside_a_huge_one():
    sites = {"A": Site(load=130), "B": Site(depth=100_000), "C": Site(load=10)}
    fleet = Fleet(sites)
    assert fleet.run(40)["BC"] > 1000
    assert sites["A"].deepest < 100 * 3


def test_a_helper_does_not_take_its_guests_for_a_breach_in_sight():
    fleet = Fleet({"A": Site(load=50), "B": Site(load=10)})
    fleet.run(10)
    fleet.sites["A"].load = 1000
    for _ in range(40):
        fleet.run(0.25)
        assert not [alert for alert in fleet.agents["B"].alerts if alert.labels.get("site") == "B"]


def test_a_drain_sends_deferred_requests_only_where_it_says():
    sites = {"A": Site(consumers=0, deferred=Sample(depth=50)), "B": Site(), "C": Site(consumers=0)}
    fleet = Fleet(sites, when_late="defer")
    fleet.agents["A"].direct(False, [Duty(id="1", service="orders", to=("C",))], fleet.now)
    fleet.run(5)
    assert not fleet.orders


def test_a_drain_is_not_over_while_the_deferred_requests_cannot_be_counted():
    fleet = Fleet({"A": Site(deferred=Sample(problem="no answer")), "B": Site()}, when_late="defer")
    duty, agent = Duty(id="1", service="orders"), fleet.agents["A"]
    agent.direct(False, [duty], fleet.now)
    fleet.run(2)
    assert not agent.progress(duty).finished
    fleet.sites["A"].deferred = Sample(missing=True)
    fleet.run(1)
    assert agent.progress(duty).finished


def test_a_new_drain_tries_again_after_a_hand_back():
    fleet = Fleet({"A": Site(depth=100, consumers=0), "B": Site(load=10)})
    fleet.refuse = {"problem": "the outbox is full", "stuck": True}
    fleet.run(10)
    fleet.refuse = False
    fleet.agents["A"].direct(False, [Duty(id="1", service="orders")], fleet.now)
    assert fleet.run(5)["AB"] == 100


def test_a_refusal_by_our_own_broker_is_not_blamed_on_the_helper():
    fleet = Fleet({"A": Site(load=150), "B": Site(load=10)})
    fleet.refuse = {"problem": "access refused"}
    fleet.run(20)
    assert fleet.why("A").endswith("requests cannot be taken just now: access refused.")


def test_the_record_says_where_requests_went():
    fleet = Fleet({"A": Site(load=10), "B": Site(load=10)})
    fleet.run(10)
    fleet.sites["A"].depth = 400
    fleet.run(10)
    assert any("sending" in why and "to B" in why for why in fleet.told)


def test_deferred_requests_use_a_helpers_spare_time_while_home_stays_overloaded():
    sites = {"A": Site(load=130), "B": Site(load=10)}
    fleet = Fleet(sites, when_late="defer")
    fleet.run(10)
    sites["A"].deferred = Sample(depth=600)
    fleet.run(20)
    assert sites["A"].deferred.depth == 0
    assert sites["B"].deepest < 200
    assert sites["A"].deepest < 0.9 * 100 * 3


def test_a_site_whose_broker_gives_only_depth_and_consumers_still_sheds(monkeypatch):
    def look(site):
        return Look(Sample(depth=int(site.depth), consumers=site.consumers))

    monkeypatch.setattr(Site, "look", look)
    fleet = overloaded()
    assert fleet.run(30).total() > 100
    assert max(fleet.sites[name].deepest for name in "BC") < 100 * 3
