import math
import statistics
import tracemalloc
from itertools import pairwise

import pytest

from simulations.scenario import load_scenario, shipped
from simulations.simulate import play, simulate
from simulations.study import compare
from simulations.workload import requests
from tests.simulations.fleets import scenario

CONSTANT = {"work": {"mean": 1, "distribution": "constant"}}


def erlang_c(servers, offered):
    """The chance that a request has to wait at all."""
    queued = offered**servers / math.factorial(servers) * servers / (servers - offered)
    return queued / (queued + sum(offered**k / math.factorial(k) for k in range(servers)))


@pytest.mark.parametrize(("servers", "rate", "sla"), [(1, 3.5, 1), (4, 17, 0.5), (16, 72, 0.1)])
def test_waits_match_erlang_c(servers, rate, sla):
    service = {"sla": sla, "work": {"mean": 0.2, "distribution": "exponential"}}
    mmc = scenario({"a": {"consumers": servers, "load": rate}}, 300_000 / rate, service)
    chance, decay = erlang_c(servers, rate * 0.2), servers / 0.2 - rate

    result = compare([mmc], ["none"], runs=12).results["none"]

    assert result.missed_ci95 < 1
    expected = 100 * chance * math.exp(-decay * sla)
    assert result.missed_pct == pytest.approx(expected, abs=1.5 * result.missed_ci95)
    assert result.wait_p95 == pytest.approx(math.log(chance / 0.05) / decay, rel=0.06)


@pytest.mark.parametrize("prefetch", [1, 5])
def test_one_consumer_agrees_with_the_plain_recurrence(prefetch):
    single = scenario({"a": {"consumers": 1, "load": 4.7, "prefetch": prefetch}}, 3000)
    free, late = 0.0, []
    for request in requests(single):
        start = max(free, request.at)
        free = start + request.work
        late.append(start - request.at > 3)

    result = simulate(single, "none")

    assert result.requests == len(late)
    assert result.missed_pct == pytest.approx(100 * statistics.fmean(late))


def test_load_follows_its_steps():
    steps = scenario({"a": {"load": {"10s": 500, "20s": 0, "25s": 100, "1h": 9000}}})
    times = [request.at for request in requests(steps)]
    assert all(one <= other for one, other in pairwise(times))
    assert sum(10 <= at < 20 for at in times) == pytest.approx(5000, rel=0.05)
    assert sum(25 <= at < 30 for at in times) == pytest.approx(500, rel=0.15)
    assert all(10 <= at < 20 or 25 <= at < 30 for at in times)


def test_a_change_at_one_site_leaves_the_others_requests_alone():
    def at_a(load_at_b):
        fleet = scenario({"a": {"load": 10}, "b": {"load": load_at_b}})
        return [request for request in requests(fleet) if request.site == "a"]

    assert at_a(5) == at_a(50)


@pytest.mark.parametrize("policy", ["none", "shedder", "pull", "ttl", "bound"])
def test_what_is_never_served_is_a_miss(policy):
    result = simulate(scenario({"a": {"load": 5}, "b": {}}, 5), policy)
    assert (result.missed_pct, result.moved_pct, result.wait_p50) == (100, 0, None)


def test_a_run_goes_on_until_the_backlog_is_served():
    result = simulate(scenario({"a": {"consumers": 1, "load": 10}}), "none")
    assert result.unserved == 0
    assert result.wait_p99 > 20


def test_leaving_consumers_hand_back_what_they_have_not_started():
    place = {"consumers": {0: 4, 5: 0, 10: 4}, "load": {0: 20, 2: 0}, "prefetch": 50}
    result = simulate(scenario({"a": place}, service=CONSTANT), "none")
    assert result.unserved == 0
    assert result.wait_p99 > 10


def test_prefetched_requests_are_out_of_reach():
    def moved(prefetch):
        sites = {"a": {"consumers": 4, "load": 30, "prefetch": prefetch}, "b": {"consumers": 10}}
        return simulate(scenario(sites), "ttl").moved_pct

    assert moved(1) > 20
    assert moved(1000) == 0


HOT = {"a": {"consumers": 8, "load": {0: 20, 5: 70}}, "b": {"consumers": 16}}


@pytest.mark.parametrize("policy", ["shedder", "pull", "ttl"])
class TestMovers:
    def test_an_idle_site_saves_a_hot_one(self, policy):
        assert simulate(scenario(HOT), "none").missed_pct > 60
        assert simulate(scenario(HOT), policy).missed_pct < 2

    def test_nothing_crosses_a_cut_link(self, policy):
        assert simulate(scenario(HOT, cuts=[{"sites": "a"}]), policy).moved_pct == 0

    def test_nothing_goes_outside_sites(self, policy):
        assert simulate(scenario(HOT, service={"sites": "a"}), policy).moved_pct == 0

    def test_a_link_carries_no_more_than_its_bandwidth(self, policy):
        world = play(scenario(HOT, bandwidth="5kB/s"), policy)
        assert 0 < sum(world.flows["orders", "a", "b"][:-1]) <= 5 * 30


def test_a_dead_agent_moves_nothing_until_it_is_back():
    world = play(scenario(HOT, dead_agents=[{"site": "a", "from": 0, "until": 15}]), "shedder")
    flow = world.flows["orders", "a", "b"]
    assert sum(flow[:100]) == 0 < sum(flow[100:])


def test_a_parcel_lost_on_a_cut_link_is_rescued_and_served():
    cut = scenario(HOT, service={"rescue_after": 3}, cuts=[{"sites": ["a", "b"], "from": 15}])
    result = simulate(cut, "shedder")
    assert result.rescued > 0
    assert result.unserved == 0


def test_a_drain_moves_work_that_is_not_late():
    sites = {"a": {"consumers": {0: 1, 12: 0}, "load": 3}, "b": {"consumers": 16, "load": 10}}
    world = play(scenario(sites, drains=[{"site": "a", "from": 3}]), "shedder")
    assert sum(world.flows["orders", "a", "b"][20:80]) > 0


def test_deferring_late_requests_misses_fewer_and_serves_all():
    flood = load_scenario("flood")
    deferring = simulate(flood.varied("when_late", "defer"), "shedder")
    assert deferring.missed_pct < 0.7 * simulate(flood, "shedder").missed_pct
    assert deferring.unserved == 0


def test_a_rules_file_is_obeyed(tmp_path):
    rules = tmp_path / "rules.yaml"
    rules.write_text("rules:\n- {alert: Freeze, expr: depth >= 0, action: hold}\n")
    assert simulate(scenario(HOT, rules=rules), "shedder").moved_pct == 0


def test_the_bound_moves_just_the_excess():
    # Of 30/s for 100 s, home starts 10/s for 103 s and the 10 that its consumers then hold.
    sites = {"a": {"consumers": 10, "load": 30}, "b": {"consumers": 30}}
    bound = simulate(scenario(sites, 100, CONSTANT), "bound")
    assert bound.missed_pct == pytest.approx(0, abs=1e-4)
    assert bound.moved_pct == pytest.approx(100 * (1 - 1040 / bound.requests), abs=0.1)


def test_the_bound_takes_coarser_steps_on_a_long_run():
    week = scenario({"a": {"consumers": 1, "load": 0.2}}, "7d", {"sla": 30, "work": 10})
    bound = simulate(week, "bound")
    assert bound.step > 30
    assert bound.missed_pct == pytest.approx(50, abs=0.5)


def test_memory_does_not_grow_with_duration():
    def peak(duration):
        steady = scenario({"a": {"consumers": 50, "load": 200}}, duration, {"sla": 30})
        tracemalloc.start()
        simulate(steady, "shedder")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(1000) < 1.3 * peak(100)


@pytest.mark.parametrize("name", shipped())
def test_shedder_does_no_harm_in_any_shipped_scenario(name):
    results = compare([load_scenario(name)], ["none", "shedder", "bound"]).results
    assert results["bound"].missed_pct <= results["shedder"].missed_pct
    assert results["shedder"].missed_pct <= results["none"].missed_pct
