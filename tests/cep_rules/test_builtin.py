"""The built-in rules, in situations that are clear whatever their exact thresholds."""

import random

import pytest

from model.report import LinkQuality
from model.sample import BrokerHealth

CALM = {
    "depth": 1,
    "consumers": 4,
    "arrival_rate": 50,
    "service_rate": 50,
    "capacity": 100,
    "wait": 0.0,
    "room": 100,
    "redelivery_rate": 0,
    "echo_latency": 0.0,
    "echo_breaches": 0,
}
SLAS = [1, 30, 4 * 3600]


def settle(rules, sites, start=0, sla=10):
    """What fires after a minute in which each site's figures differ from calm as given."""
    for now in range(start, start + 60):
        for site, figures in sites.items():
            rules.report(now, site, sla=sla, **CALM | figures)
        alerts = rules.engine.evaluate(now)
    return {(alert.name, alert.action, alert.labels.get("site")) for alert in alerts}


@pytest.mark.parametrize("sla", SLAS)
def test_nothing_fires_on_a_calm_idle_or_unknown_fleet(rig, sla):
    rules, rng, every = rig(), random.Random(1), min(sla / 12, 5)
    for step in range(300):
        now, of = step * every, {"every": every}
        noise = {name: rng.uniform(0, 0.1) * sla for name in ("wait", "echo_latency")}
        noise |= {name: rng.uniform(30, 70) for name in ("arrival_rate", "service_rate")}
        rules.report(now, "home", sla=sla, of=of, **CALM | noise)
        rules.report(now, "idle", sla=sla, of=of, **dict.fromkeys(CALM, 0))
        rules.report(now, "quiet", sla=sla, of=of, **dict.fromkeys(CALM, 0) | {"consumers": 3})
        rules.report(now, "blind", sla=sla, of=of | {"connected": False})
        assert rules.engine.evaluate(now) == []


@pytest.mark.parametrize("sla", SLAS)
@pytest.mark.parametrize(
    ("name", "action", "wait", "figures"),
    [
        ("BreachInSight", "shed", 0.8, {"arrival_rate": 300, "service_rate": 100, "depth": 900}),
        ("ConsumersGone", "shed", 0.5, {"consumers": 0, "service_rate": 0}),
        ("ConsumersStuck", "shed", 0.8, {"service_rate": 0}),
        ("RedeliveryStorm", "hold", 0.0, {"redelivery_rate": 500}),
    ],
)
def test_trouble_fires_at_its_site_before_the_sla_and_then_clears(
    rig, sla, name, action, wait, figures
):
    rules = rig()
    firing = settle(rules, {"home": figures | {"wait": wait * sla}, "paris": {}}, sla=sla)
    assert (name, action, "home") in firing
    assert {site for *_, site in firing} == {"home"}
    assert not settle(rules, {"home": {}, "paris": {}}, start=60, sla=sla)


def test_a_slow_echo_sheds_while_the_queue_looks_well(rig):
    assert settle(rig(), {"home": {"echo_latency": 10}}) == {("EchoLate", "shed", "home")}


def test_unanswered_echoes_shed_until_they_stop(rig):
    rules = rig()
    for now in range(10):
        alerts = rules.step(now, **CALM | {"echo_breaches": now})
    assert [alert.name for alert in alerts] == ["EchoLate"]
    assert not settle(rules, {"home": {"echo_breaches": 9}}, start=10)


def test_a_hot_fleet_holds_unless_a_site_has_room(rig):
    late, hold = {"wait": 20, "room": 0}, ("FleetHot", "hold", None)
    assert hold in settle(rig(), {"home": late, "paris": late, "ohio": {"room": 0}})
    assert hold not in settle(rig(), {"home": late, "paris": late, "ohio": {"room": 500}})
    assert hold not in settle(rig(), {"home": late, "paris": {"room": 0}})


def test_a_silent_site_is_named_until_it_returns_or_is_forgotten(rig):
    rules = rig()
    rules.engine.observe_links({"never": LinkQuality()}, 0)
    rules.report(0, "paris")
    assert {site for *_, site in settle(rules, {"home": {}})} == {"paris", "never"}
    rules.engine.forget("never")
    assert settle(rules, {"home": {}}, start=3600) == {("SiteSilent", "notify", "paris")}
    assert not settle(rules, {"home": {}, "paris": {}}, start=3660)


def test_a_broker_alarm_refuses_and_outlasts_a_lost_connection(rig):
    rules = rig()
    (alert,) = rules.step(0, of={"broker": BrokerHealth(alarm="memory")})
    assert (alert.name, alert.action, alert.labels) == ("BrokerAlarm", "refuse", {"site": "home"})
    assert rules.step(1, of={"connected": False}) == [alert]
    assert not rules.step(2)
