import pytest

from model import Alert, Ask, Decision, Member, Report, ServiceReport
from shedder.records import upkeep
from shedder.records.audit import AUDIT
from shedder.records.history import HOUR, Past
from shedder.records.ledger import DAY, day_of
from shedder.records.recorder import BUDGET, Recorder
from shedder.records.writer import LEDGER
from shedder.state.store import time_key

T = 1_800_000_000.0
SLOW = Alert(name="Slow", labels={"service": "orders"}, action="shed", since=0, values={"wait": 9})


def report(site="a", names=("orders",), **figures):
    services = tuple(ServiceReport(name=name, sla=30, **figures) for name in names)
    return Report(member=Member(site, "main", "r"), seq=0, clock=0, every=1, services=services)


async def past_of(recorder, records, at):
    recorder.flush(at)
    await records.saved()
    return Past(records.store)


async def test_points_keep_the_load_and_the_longest_wait(records):
    recorder = Recorder(records, "a")
    for t in range(2001):
        hot = t == 1502
        ask = Ask(count=1) if hot else None
        recorder.reported(report(arrival_rate=t % 5, wait=40 if hot else 1, ask=ask), T + t)
        recorder.reported(report("b", ("orders", "theirs"), capacity=7), T + t)
    past = await past_of(recorder, records, T + 2000)

    assert past.services() == ["orders"]
    own = [point for point in past.points("orders", T, T + 2000) if point.site == "a"]
    assert sum(point.arrival_rate * point.span for point in own) == pytest.approx(4000)
    late = past.points("orders", T + 1201, T + 1205)
    assert [(p.site, p.arrival_rate, p.capacity) for p in late] == [("a", 2, None), ("b", None, 7)]
    [(service, trouble)] = past.troubled(T, T + 2000)
    assert (service, trouble.at, trouble.wait, trouble.asked) == ("orders", T + 1505, 40, True)


async def test_a_silence_is_a_gap_and_not_a_stretch_of_load(records):
    recorder = Recorder(records, "a")
    for t in (*range(6), *range(500, 506)):
        recorder.reported(report(arrival_rate=1), T + t)
    past = await past_of(recorder, records, T + 506)
    assert [point.span for point in past.points("orders", T, T + 506)] == [5, 5]


async def test_many_services_share_a_fixed_number_of_points(records):
    recorder = Recorder(records, "a")
    everything = report(names=[f"s{n}" for n in range(600)], depth=0)
    for t in range(91):
        recorder.reported(everything, T + t)
    past = await past_of(recorder, records, T + 90)
    assert sum(len(past.points(name, T, T + 90)) for name in past.services()) == 90 * BUDGET


async def test_old_history_goes_but_a_standing_decision_stays(records):
    recorder = Recorder(records, "a")
    recorder.decided([Decision(service="orders", state="calm", why="All is well.")], T)
    recorder.alerting([SLOW], T), recorder.alerting([], T + 1)
    for t in range(2000):
        recorder.reported(report(wait=40), T + t)
    await past_of(recorder, records, T + 2000)
    await recorder.trim(T + 1000, T + 2000)
    past = await past_of(recorder, records, T + 2000)
    assert past.points("orders", 0, T + 1000) == past.troubled(0, T + 1000) == []
    assert past.points("orders", T + 1900, T + 2000)
    assert past.alerts(0, T + 2000) == []
    assert past.decision_at("orders", T + 1500).state == "calm"


async def two_hours_with_trouble(records, trouble):
    """At site b. Returns the history, and its troubled points before it was thinned."""
    recorder = Recorder(records, "a")
    for t in range(7201):
        recorder.reported(report(arrival_rate=t % 5, wait=9 if t == 1000 else 1), T + t)
        recorder.reported(report("b", arrival_rate=3, wait=40 if t in trouble else 1), T + t)
    past = await past_of(recorder, records, T + 7200)
    before = past.troubled(T, T + 7200)
    await recorder.trim(0, T + upkeep.DETAIL)
    assert len(past.points("orders", T, T + 7200)) == 2 * 7200 / 5
    for _ in range(2):
        await recorder.trim(0, T + upkeep.DETAIL + 2 * HOUR)
    return past, before


async def test_older_hours_keep_trouble_in_detail_and_this_site_in_outline(records):
    past, before = await two_hours_with_trouble(records, range(3640, 3700))
    assert past.troubled(T, T + 7200) == before != []
    around = past.points("orders", T + 3570, T + 3770)  # it reaches into the hour before
    assert [(p.site, p.span) for p in around] == [("a", 5), ("b", 5)] * 41

    points = past.points("orders", T, T + 7200)
    assert len(points) < 120
    own = [point for point in points if point.site == "a"]
    assert sum(point.arrival_rate * point.span for point in own) == pytest.approx(2 * 7200)
    assert [(p.at - T, p.span) for p in own if p.wait == 9] == [(1200, 600)]
    assert past.points("orders", T + 2900, T + 3100)


async def test_endless_trouble_is_kept_in_fewer_points(records, monkeypatch):
    monkeypatch.setattr(upkeep, "TROUBLE_POINTS", 100)
    past, _ = await two_hours_with_trouble(records, range(7201))
    assert len(past.points("orders", T, T + 7200)) <= 2 * 102
    assert sum(point.span for _, point in past.troubled(T, T + 7200)) == 7200


async def test_a_flood_of_alerts_and_decisions_leaves_the_newest(records, monkeypatch):
    monkeypatch.setattr(upkeep, "MOST_ALERTS", 3)
    monkeypatch.setattr(upkeep, "MOST_DECISIONS", 2)
    recorder = Recorder(records, "a")
    for t in range(10):
        recorder.decided([Decision(service="orders", state="calm", why="")], T + t)
        recorder.alerting([SLOW], T + t), recorder.alerting([], T + t + 0.5)
    past = await past_of(recorder, records, T + 10)
    await recorder.trim(0, T + 10)
    assert [alert.since - T for alert in past.alerts(0, T + 10)] == [7, 8, 9]
    assert [decided.at - T for decided in past.decisions(0, T + 10)] == [8, 9]


def test_the_ledger_and_the_audit_trail_outlast_the_history_but_not_for_ever(any_store):
    for at in T - 401 * DAY, T - 399 * DAY:
        any_store.write({(AUDIT, time_key(at)): b"", (LEDGER, f"{day_of(at)} a b"): b""})
    upkeep.drop_old(any_store, T - 14 * DAY, T)
    assert any_store.read(AUDIT) == [(time_key(at), b"")]
    assert any_store.read(LEDGER) == [(f"{day_of(at)} a b", b"")]


async def test_what_a_crash_left_open_ends_at_its_last_sign_of_life(records):
    crashed = Recorder(records, "a")
    crashed.decided([Decision(service="orders", state="shedding", why="Too slow.")], T)
    crashed.alerting([SLOW], T)
    assert (await past_of(crashed, records, T + 30)).alerts(T + 99, T + 100)

    successor = Recorder(records, "a")
    await successor.recover()
    past = await past_of(successor, records, T + 100)
    assert [(a.since, a.until, a.values) for a in past.alerts(T, T + 100)] == [
        (T, T + 30, {"wait": 9})
    ]
    assert past.decision_at("orders", T - 1) is None
    assert past.decision_at("orders", T + 10).state == "shedding"
    assert past.decision_at("orders", T + 60).state == "stopped"


async def test_a_crash_before_the_first_flush_leaves_no_decision_standing(records):
    Recorder(records, "a").stop(T - 100)
    Recorder(records, "a").decided([Decision(service="orders", state="moving", why="Too slow.")], T)
    successor = Recorder(records, "a")
    await successor.recover()
    past = await past_of(successor, records, T + 100)
    assert [each.state for each in past.decisions(0, T + 100)] == ["moving", "stopped"]


async def test_services_that_have_gone_stop_counting_and_keep_their_history(records):
    recorder = Recorder(records, "a")
    recorder.decided([Decision(service="s0", state="moving", why="Too slow.")], T)
    everything = report(names=["orders", *(f"s{n}" for n in range(599))], depth=0)
    for t in range(1000):
        recorder.reported(everything if t <= 30 else report(depth=0), T + t)
        if t % 30 == 29:
            recorder.flush(T + t)
    past = await past_of(recorder, records, T + 1000)
    assert {point.span for point in past.points("orders", T + 900, T + 1000)} == {5}
    assert [point.at for point in past.points("s0", T, T + 1000)] == [T + 30]
    assert past.decision_at("s0", T + 20).state == "moving"
    assert past.decision_at("s0", T + 40).state == "stopped"


async def test_a_service_is_forgotten_with_the_last_of_its_history(records):
    recorder = Recorder(records, "a")
    recorder.decided([Decision(service="brief", state="calm", why="")], T)
    recorder.stop(T + 1)
    recorder.decided([Decision(service="orders", state="calm", why="")], T + 200)
    past = await past_of(recorder, records, T + 200)
    await recorder.trim(T + 100, T + 200)
    assert past.services() == ["orders"]
