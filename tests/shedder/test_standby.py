import asyncio
from contextlib import closing

import pytest

from shedder.jobs import DrainPlan
from shedder.lease import Terms
from shedder.records.writer import Records
from shedder.state import open_store, stored_token
from shedder.views import Unavailable
from simulations.proxy import Proxy
from simulations.servers.redis import Redis

QUICK = Terms(lasts=2.0, poll=0.1, grace=1.0)


async def pair(fleet, first_url, second_url=None):
    await fleet.consume("b", count=20)
    await fleet.client("a")
    await fleet.start("b")
    fleet.write("a", state=first_url, label="first")
    fleet.write("a", state=second_url or first_url, label="second")
    first = fleet.launch("first", QUICK)
    await fleet.meeting("first", "b")
    second = fleet.launch("second", QUICK)
    await second.opened.wait()
    return first, second


def test_the_default_terms_give_a_takeover_within_ten_seconds():
    terms = Terms()
    assert terms.lasts + terms.grace + 2 * terms.poll < 10


async def test_the_standby_takes_over_with_drains_and_pauses_intact(
    fleet, shared_redis, monkeypatch
):
    first, second = await pair(fleet, shared_redis.url)
    assert (second.standby, second.ready, second.token) == (True, False, first.token)
    with pytest.raises(Unavailable, match="standby"):
        await second.pause()
    await first.pause("wait")
    job = await first.jobs.start(DrainPlan())
    await fleet.produce("a", 20)

    with monkeypatch.context() as killed:
        killed.setattr("shedder.state.shared.RedisStore.release", lambda *_: None)
        await fleet.abandon("first")
    await fleet.meeting("second", "b")
    assert second.fleet().pause.reason == "wait"
    await second.resume()
    await fleet.all_served()
    await fleet.until(lambda: second.jobs.get(job.id).state == "drained")


async def test_losing_redis_stops_no_shedding_and_its_state_is_put_back(fleet):
    with Redis() as redis:
        first, second = await pair(fleet, redis.url)
        job, run = await first.jobs.start(DrainPlan()), first.me
        redis.kill()
        await fleet.until(lambda: any("Redis" in each for each in first.fleet().problems))
        await fleet.produce("a", 20)
        await fleet.all_served()

        await asyncio.to_thread(redis.start)
        with closing(open_store(redis.url, "a", fleet.name)) as store:
            await fleet.until(lambda: store.get("jobs", job.id) and store.read("ledger"))
        assert (first.me, first.ready, second.standby) == (run, True, True)
        assert stored_token(redis.url, "a", fleet.name) == first.token
        await fleet.stop("second"), await fleet.stop("first")


async def test_an_agent_that_alone_loses_redis_stands_down(fleet, shared_redis):
    with Proxy(shared_redis.port) as link:
        first, second = await pair(fleet, f"redis://127.0.0.1:{link.port}", shared_redis.url)
    await fleet.until(lambda: second.ready and first.standby)
    await fleet.meeting("second", "b")
    await fleet.produce("a", 20)
    await fleet.all_served()


async def test_a_displaced_agent_writes_only_its_own_ledger(shared_redis):
    with closing(open_store(shared_redis.url, "displaced", "main")) as store:
        store.claim("successor", 60)
        records = Records(store, "forerunner")
        records.put("jobs", "cancelled since", b"draining")
        records.put("ledger", "its own run", b"5")
        await records.close()
        assert (store.read("jobs"), store.read("ledger")) == ([], [("its own run", b"5")])


async def test_two_agents_split_the_services_of_a_site(fleet):
    await fleet.consume("b", count=4)
    await fleet.client("a")
    fleet.write("a", label="other", agent="other", services={"mail": {"sla": "2s"}})
    other = fleet.launch("other")
    a, b = await fleet.start("a", "b")
    await fleet.meeting("a", "b", "other")
    await fleet.produce("a", 10)
    await fleet.all_served()
    assert all([(await agent.reconcile()).ok for agent in (a, b, other)])
    await a.pause(fleet=True)
    await fleet.until(lambda: other.fleet().pause)


@pytest.mark.parametrize("restarted", [False, True])
async def test_accounts_with_an_agent_that_is_down_are_unchecked_and_do_not_differ(
    fleet, monkeypatch, restarted
):
    monkeypatch.setattr("monitor.links.RECENT", 1.5)
    await fleet.consume("b", count=4)
    fleet.write("b", label="other", agent="other", services={"mail": {"sla": "2s"}})
    fleet.launch("other")
    await fleet.start("a", "b")
    await fleet.produce("a", 10)
    await fleet.all_served()
    down = fleet["b"].me
    await fleet.stop("b")
    if restarted:
        await fleet.stop("a")
        fleet.launch("a")
    await fleet.meeting("a", "other")
    a = fleet["a"]
    await fleet.until(lambda: all(v.stale for v in a.fleet().agents if v.report.member == down))

    result = await a.reconcile()

    assert (result.ok, result.differences, result.unanswered) == (False, [], ["b"])
