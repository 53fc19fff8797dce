import time
from collections import Counter

import pytest

from brokers import memory
from brokers.port import BrokerError
from dispatcher import Dispatcher
from shedder.jobs import DrainPlan
from shedder.views import Conflict, Invalid

CALM = {"sla": "6s"}


def state_of(agent, job, state):
    return lambda: agent.jobs.get(job.id).state == state


async def test_drained_means_nothing_ready_in_flight_or_in_the_outbox(any_fleet, no_rules):
    fleet = any_fleet
    await fleet.consume("b", count=20, prefetch=10)
    hand_back = await fleet.consume("a", work=None, prefetch=5)
    await fleet.produce("a", 2005)
    a, _ = await fleet.start("a", "b", service=CALM, **no_rules)
    job = await a.jobs.start(DrainPlan(reason="upgrade"))

    await fleet.until(
        lambda: (a.jobs.get(job.id).moved, a.jobs.get(job.id).remaining) == (2000, 5), 90
    )
    assert a.jobs.get(job.id).state != "drained"
    await fleet.until(lambda: "consumers hold the rest" in (a.jobs.get(job.id).why or ""))
    await hand_back()
    await fleet.until(state_of(a, job, "drained"))
    assert a.jobs.get(job.id).moved == 2005

    await fleet.produce("a", 3)
    await fleet.all_served()
    assert {request.marks["shed_reason"] for request in fleet.served()} == {"drain"}


async def test_a_drain_of_everything_is_not_drained_while_queues_cannot_be_listed(
    fleet, monkeypatch
):
    async def refuse(_):
        raise BrokerError("not allowed")

    monkeypatch.setattr(memory.Connection, "queues", refuse)
    services = {"orders": {"sla": "2s", "queue": fleet.queue}, "mail.*": {"sla": "2s"}}
    [a] = await fleet.start("a", services=services)
    job = await a.jobs.start(DrainPlan())
    await fleet.reports_pass(a, 4)
    assert a.jobs.get(job.id).state == "draining"
    assert "cannot list the queues: not allowed" in a.fleet().problems


async def test_a_retry_starts_nothing_and_a_clash_or_a_mistake_is_refused(fleet):
    a, _ = await fleet.start("a", "b")
    job = await a.jobs.start(DrainPlan(), key="k")
    assert (await a.jobs.start(DrainPlan())).id == job.id
    with pytest.raises(Conflict, match=job.id):
        await a.jobs.start(DrainPlan(rate=5))
    await a.jobs.cancel(job.id, "changed my mind")
    assert (await a.jobs.start(DrainPlan(), key="k")).state == "cancelled"
    for plan, why in {
        DrainPlan(services=("order",)): "did you mean 'orders'",
        DrainPlan(to=("a",)): "itself",
        DrainPlan(to=("z",)): "no peer",
        DrainPlan(start_at=1, duration=1): "ended already",
        DrainPlan(start_at=1): "leave it out to start now",
    }.items():
        with pytest.raises(Invalid, match=why):
            await a.jobs.start(plan)
    trail = [(change.action, change.reason) for change in await a.audit()]
    assert trail == [("drain", ""), ("cancel drain", "changed my mind")]


async def test_a_scheduled_drain_begins_and_ends(fleet):
    a, _ = await fleet.start("a", "b")
    job = await a.jobs.start(DrainPlan(start_at=time.time() + 0.3, duration=1.5))
    await fleet.until(state_of(a, job, "ended"))
    assert job.state == "scheduled"
    assert [change.action for change in await a.audit()] == ["drain", "drain began", "drain ended"]
    await fleet.until(lambda: not fleet.figures("a").draining)


async def test_a_drain_yields_to_a_pause_and_both_survive_a_restart(fleet):
    await fleet.consume("b", count=20)
    a, _ = await fleet.start("a", "b")
    await a.pause("wait")
    job = await a.jobs.start(DrainPlan())
    await fleet.produce("a", 20)
    await fleet.abandon("a")

    a = fleet.launch("a")
    await fleet.meeting("a", "b")
    await fleet.reports_pass(a, 4)
    assert (a.jobs.get(job.id).why, await fleet.depth("a")) == ("this site is paused", 20)
    await a.resume()
    await fleet.all_served()
    await fleet.until(state_of(a, job, "drained"))


async def test_two_sites_that_drain_into_each_other_are_blocked(fleet):
    agents = await fleet.start("a", "b")
    jobs = [await agent.jobs.start(DrainPlan()) for agent in agents]
    for site in "ab":
        await fleet.consume(site, work=None)
        await fleet.produce(site, 10)
    for agent, job in zip(agents, jobs, strict=True):
        await fleet.until(state_of(agent, job, "blocked"))
        await fleet.until(lambda a=agent, j=job: "drain" in (a.jobs.get(j.id).why or ""))
    assert [await fleet.depth(site) for site in "ab"] == [9, 9]


async def test_a_dry_run_starts_nothing_and_says_whether_there_is_room(fleet, no_rules):
    await fleet.produce("a", 2)
    a, _ = await fleet.start("a", "b", **no_rules)
    [outlook] = a.dry_run(DrainPlan())
    assert (outlook.fits, outlook.lasts) == (False, 0)
    await fleet.consume("b", count=20)
    await fleet.until(lambda: a.dry_run(DrainPlan())[0].fits)
    assert (a.jobs.drains(), await fleet.depth("a")) == ([], 2)


async def test_a_fleet_wide_pause_reaches_a_site_that_was_away(fleet_on):
    fleet = fleet_on(sites="abc")
    a, b, _ = await fleet.start("a", "b", "c")
    await fleet.stop("c")
    await a.pause("incident", fleet=True)
    await fleet.until(lambda: b.fleet().pause)
    await fleet.stop("a")

    c = fleet.launch("c")
    assert (await fleet.until(lambda: c.fleet().pause)).by == "a"
    await c.resume("over", fleet=True)
    await fleet.until(lambda: not b.fleet().pause)
    assert [(x.action, x.reason) for x in await b.audit()] == [
        ("pause", "incident"),
        ("resume", "over"),
    ]


async def test_empty_sites_that_drain_into_each_other_are_not_drained(fleet):
    a, b = await fleet.start("a", "b")
    mine, theirs = await a.jobs.start(DrainPlan()), await b.jobs.start(DrainPlan())
    await fleet.until(lambda: "also draining: b" in (a.jobs.get(mine.id).why or ""))
    assert a.jobs.get(mine.id).state == "blocked"
    await b.jobs.cancel(theirs.id)
    await fleet.until(state_of(a, mine, "drained"))


async def test_parcels_that_an_earlier_run_left_keep_a_drain_from_being_drained(fleet, monkeypatch):
    await fleet.consume("b")
    a, _ = await fleet.start("a", "b")
    left = Counter(orders=7)
    monkeypatch.setattr(Dispatcher, "outbox", lambda _: left)
    job = await a.jobs.start(DrainPlan())
    await fleet.until(lambda: a.jobs.get(job.id).remaining == 7)
    assert a.jobs.get(job.id).state == "draining"
    left.clear()
    await fleet.until(state_of(a, job, "drained"))


async def test_an_empty_queue_in_observe_mode_is_not_drained(fleet):
    a, _ = await fleet.start("a", "b", service={"mode": "observe"})
    job = await a.jobs.start(DrainPlan())
    await fleet.until(lambda: a.jobs.get(job.id).remaining == 0)
    job = a.jobs.get(job.id)
    assert (job.state, job.why) == ("blocked", "orders: it is in observe mode")
