import asyncio
import time
from contextvars import ContextVar, copy_context
from types import SimpleNamespace

import pytest

from brokers import memory
from model import Pushed
from shedder.state import StateError, stored_token
from shedder.views import Invalid
from simulations.servers.base import free_port
from tests.shedder.fleet import collect


async def test_work_moves_from_a_site_without_consumers_and_is_recorded(any_fleet):
    fleet = any_fleet
    await fleet.consume("b", count=4)
    a, b = await fleet.start("a", "b")
    await fleet.produce("a", 30)
    await fleet.all_served()
    assert {request.marks["shed_origin"] for request in fleet.served("b")} == {"a"}

    async def booked():
        return sum(entry.moved for entry in await a.ledger()) == 30

    await fleet.until(booked)
    assert (await b.reconcile()).ok
    past = await a.past()
    assert past.alerts(0, time.time())
    assert len({decided.state for decided in past.decisions(0, time.time())}) > 1


async def test_observe_mode_consumes_nothing(fleet):
    await fleet.consume("b", count=4)
    a, _ = await fleet.start("a", "b", service={"mode": "observe"})
    moves = collect(a.moves)
    await fleet.produce("a", 30)
    await fleet.until(a.alerts)
    await fleet.reports_pass(a, 6)
    assert (await fleet.depth("a"), moves) == (30, [])


async def test_an_unreachable_peer_is_named_and_stops_nothing(fleet):
    await fleet.client("a")
    fleet.write("a", peers={"gone": f"amqp://me:hunter2@127.0.0.1:{free_port()}"})
    a = fleet.launch("a")
    await fleet.until(lambda: a.ready and "127.0.0.1" in a.fleet().peers[0].problem)
    await fleet.reports_pass(a, 2)
    assert "hunter2" not in repr(a.fleet())


async def test_without_its_broker_it_is_unready_but_alive(fleet):
    fleet.write("a", broker={"url": f"amqp://127.0.0.1:{free_port()}"})
    a = fleet.launch("a")
    await fleet.reports_pass(a, 2)
    await fleet.until(lambda: any("127.0.0.1" in problem for problem in a.fleet().problems))
    assert not a.ready and not a.stalled


async def test_a_hanging_broker_stops_no_report(fleet, monkeypatch):
    a, b = await fleet.start("a", "b")
    monkeypatch.setattr(memory.Connection, "sample", lambda *_: asyncio.Event().wait())
    monkeypatch.setattr(memory.Connection, "health", lambda *_: asyncio.Event().wait())
    heard = collect(b.reports)
    await fleet.until(lambda: sum(report.member == a.me for report in heard) >= 5)


async def test_a_crash_in_one_part_ends_the_whole_agent(fleet, monkeypatch):
    await fleet.start("a")
    monkeypatch.setattr(memory.Connection, "health", lambda _: 1 / 0)
    with pytest.raises(ExceptionGroup) as raised:
        await fleet.running.pop("a").task
    assert raised.group_contains(ZeroDivisionError)
    assert len(memory.SERVERS[fleet.access["a"].host].connections) == 1  # the test's own


async def test_a_second_agent_on_the_same_state_is_refused(fleet):
    [a] = await fleet.start("a")
    assert stored_token(fleet.folder / "state", "a", fleet.name) == a.token
    fleet.write("a", label="twin")
    fleet.launch("twin")
    with pytest.raises(StateError, match="another agent"):
        await fleet.running.pop("twin").task


async def test_patterns_follow_the_brokers_queues(fleet, monkeypatch):
    monkeypatch.setattr("monitor.sampler.LIST_EVERY", 0.05)
    [a] = await fleet.start("a", services={"*": {"sla": "2s"}})
    for queue in ("mail", "DLQ.mail", "shedder.parked.mail"):
        await fleet.clients["a"].declare(queue)
    await fleet.until(lambda: a.services.keys() == {fleet.queue, "mail"})
    await fleet.clients["a"].delete("mail")
    await fleet.until(lambda: a.services.keys() == {fleet.queue})


async def test_a_peer_that_is_listed_on_one_side_only_is_named_on_both(fleet):
    fleet.write("a"), fleet.write("b", peers=[])
    a, b = fleet.launch("a"), fleet.launch("b")
    await fleet.until(lambda: b.fleet().peers)
    assert "is not in this site's `peers`" in b.fleet().peers[0].problem
    assert "no reports come from b" in a.fleet().peers[0].problem


async def test_a_wrong_fleet_key_is_named(fleet):
    fleet.write("a"), fleet.write("b", fleet_key="x" * 32)
    a, _ = fleet.launch("a"), fleet.launch("b")
    await fleet.until(lambda: any("fleet_key" in peer.problem for peer in a.fleet().peers))


async def test_a_pushed_value_reaches_the_rules_only_if_it_is_declared(fleet):
    rules = "events: [db_lag]\nrules:\n- {alert: Lag, expr: db_lag > 5}\n"
    (fleet.folder / "rules.yaml").write_text(rules)
    [a] = await fleet.start("a", rules="rules.yaml")
    with pytest.raises(Invalid, match="db_lag"):
        a.push(Pushed("db_lga", 9, None, 60))
    a.push(Pushed("db_lag", 9, None, 60))
    [alert] = await fleet.until(lambda: [each for each in a.alerts() if each.name == "Lag"])
    assert alert.since == pytest.approx(time.time(), abs=60)


async def test_a_clock_five_minutes_ahead_is_shown_and_does_not_stop_shedding(fleet, monkeypatch):
    ahead = ContextVar("ahead", default=0)
    wall = SimpleNamespace(monotonic=time.monotonic, time=lambda: time.time() + ahead.get())
    monkeypatch.setattr("shedder.fleet.contacts.time", wall)
    await fleet.consume("b", count=4)
    # The memory broker would call b's handlers in the sender's context.
    listen = memory.Connection.listen

    def listen_here(self, topic, handler):
        context = copy_context()
        return listen(self, topic, lambda body: context.run(handler, body))

    monkeypatch.setattr(memory.Connection, "listen", listen_here)
    [a] = await fleet.start("a")
    ahead.set(300)
    await fleet.start("b")
    await fleet.produce("a", 10)
    await fleet.all_served()
    assert a.fleet().peers[0].link.clock_offset == pytest.approx(300, abs=1)
    assert not any(view.stale for view in a.fleet().agents)


async def test_an_alert_is_recorded_however_brief(fleet, monkeypatch):
    monkeypatch.setattr("shedder.run.TEND_EVERY", 3600)
    (fleet.folder / "rules.yaml").write_text("events: [x]\nrules: [{alert: Brief, expr: x > 0}]\n")
    [a] = await fleet.start("a", rules="rules.yaml")
    a.push(Pushed("x", 1, None, 60))
    await fleet.until(lambda: "Brief" in [alert.name for alert in a.alerts()])
    a.push(Pushed("x", 0, None, 60))
    await fleet.until(lambda: "Brief" not in [alert.name for alert in a.alerts()])
    assert "Brief" in [alert.name for alert in (await a.past()).alerts(0, time.time())]
