import gc
import random
import tracemalloc
import typing

import msgspec
import pytest

from cep_rules.series import LINK, RISES, SERVICE, SITE
from model.alert import Pushed
from model.report import LinkQuality, Report, ServiceReport
from model.sample import BrokerHealth


def figures(kind):
    return {
        field.name
        for field in msgspec.structs.fields(kind)
        if set(typing.get_args(field.type) or [field.type]) <= {int, float, bool, type(None)}
    }


def test_every_figure_of_a_report_is_a_series():
    assert figures(ServiceReport) == SERVICE.meanings.keys() - RISES.keys()
    assert {f"link_{name}" for name in figures(LinkQuality)} == LINK.meanings.keys()
    of_site = figures(Report) - {"seq", "clock", "whole", "every"}
    assert of_site | {f"broker_{name}" for name in figures(BrokerHealth)} <= SITE.meanings.keys()


def test_each_series_has_its_own_figure(rig):
    of_service = {name: n for n, name in enumerate(sorted(figures(ServiceReport)), 10)}
    of_link = {name: n for n, name in enumerate(sorted(figures(LinkQuality)), 100)}
    expected = of_service | {f"link_{name}": n for name, n in of_link.items()}
    expected |= {"broker_memory": 0.1, "broker_disk": 0.2, "broker_alarm": 1, "cpu": 0.3}
    expected |= {"connected": 1, "paused": 0, "report_every": 7}
    rules = rig(*({"alert": name, "expr": name} for name in expected))
    rules.engine.observe_links({"paris": LinkQuality(**of_link)}, 0)
    of_site = {"broker": BrokerHealth(memory=0.1, disk=0.2, alarm="disk"), "cpu": 0.3, "every": 7}
    alerts = rules.step(0, of=of_site, **of_service)
    assert {alert.name: alert.values["value"] for alert in alerts} == expected


def test_equal_figures_in_new_reports_are_new_samples(rig):
    rules = rig("sum_over_time(depth[1m])")
    for now in range(5):
        rules.report(now, depth=2)
    assert rules.value(5) == 10


def test_repeated_overtaken_and_early_reports_change_nothing(rig):
    rules = rig("sum_over_time(depth[1m]) * depth")
    for now, seq in enumerate([1, 1, 3, 2, 3]):
        rules.report(now, seq=seq, depth=seq)
    rules.report(5, seq=4, depth=100, of={"whole": False})
    assert rules.value(5) == (1 + 3) * 3
    assert not rules.engine.evaluate(6.5)  # nor did they keep the series fresh


def test_a_new_run_counts_afresh_and_its_predecessor_is_ignored_while_it_reports(rig):
    rules = rig("depth == 1")
    assert rules.step(0, run="old", seq=50, depth=1)
    assert not rules.step(1, run="new", seq=1, depth=2)
    assert not rules.step(2, run="old", seq=51, depth=1)
    assert rules.step(9, run="old", seq=52, depth=1)


def test_rises_are_counted_once_through_loss_repeats_gaps_and_restarts(rig):
    rules = rig("sum_over_time(echo_breach[1m])")
    reports = [
        ("a", 7, 40),
        ("a", 8, 41),
        ("a", 8, 41),
        ("a", 11, None),
        ("a", 12, 44),
        ("b", 1, 2),
    ]
    for now, (run, seq, total) in enumerate(reports):
        rules.report(now, run=run, seq=seq, echo_breaches=total)
    assert rules.value(6) == 1 + 3 + 2


def test_a_total_that_begins_later_counts_from_zero(rig):
    assert rig("sla_miss == 2").firing("sla_misses", [None, 2, 2]) == "010"


def test_agents_may_split_a_site_and_hand_a_service_over(rig):
    rules = rig("count_over_time(depth[1m]) >= 3 and depth")
    for now in range(3):
        rules.report(now, agent="one", seq=now, names=["a", "b"][: 2 - now // 2], depth=1)
        rules.report(now, agent="two", seq=now, names=["c", "b"][: 1 + now // 2], depth=1)
    assert rules.labels(2) == ["a/home", "b/home", "c/home"]
    rules.report(10, agent="two", seq=10, names=["b"], depth=1)
    assert rules.labels(10) == ["b/home"]


def test_a_pushed_value_holds_for_its_time_to_live(rig):
    rules = rig("deploying == 1", events=["deploying"])
    rules.engine.push(Pushed("deploying", 1, None, 5), 0)
    rules.engine.push(Pushed("deploying", 1, "q", 100), 0)
    assert rules.labels(4) == ["home", "q/home"]
    rules.engine.reload(rules.load("deploying > 0", events=["deploying", "other"]), 4)
    assert rules.labels(99) == ["q/home"]
    assert rules.labels(100) == []


def test_a_pushed_name_must_be_declared(rig):
    with pytest.raises(ValueError, match="did you mean 'deploying'"):
        rig("depth", events=["deploying"]).engine.push(Pushed("deploing", 1, None, 5), 0)


def test_link_figures_hold_until_they_are_replaced(rig):
    rules = rig("link_rtt > 0.1")
    rules.engine.observe_links({"paris": LinkQuality(rtt=1), "ohio": LinkQuality(rtt=1)}, 0)
    assert rules.labels(60) == ["ohio/home", "paris/home"]
    rules.engine.observe_links({"paris": LinkQuality(rtt=1)}, 61)
    assert rules.labels(61) == ["paris/home"]


def test_a_huge_sample_leaves_no_trace_once_it_is_out_of_the_window(rig):
    rules = rig("sum_over_time(wait[2500ms]) == 0.75")
    assert rules.firing("wait", [1e20, float("inf"), 0.25, 0.25, 0.25, 0.25]) == "000011"


def test_a_flat_series_has_no_slope(rig):
    rules, rng, now = rig("deriv(wait[30s]) != 0"), random.Random(1), 1e7
    for _ in range(300):
        now += rng.uniform(0.5, 1.5)
        assert not rules.step(now, wait=1234.567)


def test_a_window_is_right_however_seldom_it_is_read(rig):
    rng = random.Random(2)
    rules = rig("wait > 0 and sum_over_time(depth[20s]) == bytes")
    depths = []
    for now in range(600):
        depths.append(rng.randrange(100))
        asked = rng.random() < 0.15
        alerts = rules.step(now, wait=int(asked), depth=depths[-1], bytes=sum(depths[-21:]))
        assert bool(alerts) == asked


def test_memory_is_bounded_while_services_runs_and_pushed_values_come_and_go(rig):
    rules = rig("rate(depth[20s]) > 0", "max_over_time(load[20s])", "wait > 0", events=["load"])

    def held_after(steps):
        for now in steps:
            rules.engine.push(Pushed("load", 1, f"p{now // 5}", 3), now)
            rules.step(now, run=str(now), names=["q", f"q{now // 5}"], depth=now, wait=1)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        settled, later = held_after(range(200)), held_after(range(200, 600))
    finally:
        tracemalloc.stop()
    assert later - settled < 20_000
