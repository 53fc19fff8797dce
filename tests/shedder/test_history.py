import pytest

from model import Alert, Ask, Decision, Member, Report, ServiceReport
from shedder.history import Past
from shedder.recorder import BUDGET, Recorder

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
    recorder.decided(Decision(service="orders", state="calm", why="All is well."), T)
    recorder.alerting([SLOW], T), recorder.alerting([], T + 1)
    for t in range(2000):
        recorder.reported(report(wait=40), T + t)
    await past_of(recorder, records, T + 2000)
    await recorder.trim(T + 1000)
    past = await past_of(recorder, records, T + 2000)
    assert past.points("orders", 0, T + 1000) == past.troubled(0, T + 1000) == []
    assert past.points("orders", T + 1900, T + 2000)
    assert past.alerts(0, T + 2000) == []
    assert past.decision_at("orders", T + 1500).state == "calm"


async def test_what_a_crash_left_open_ends_at_its_last_sign_of_life(records):
    crashed = Recorder(records, "a")
    crashed.decided(Decision(service="orders", state="shedding", why="Too slow."), T)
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
