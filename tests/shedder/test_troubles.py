"""Whole fleets under overload, alarms and broker restarts."""

import asyncio
import threading

import psutil

from simulations.servers.activemq import ActiveMQ
from tests.shedder.fleet import Fleet, collect


async def test_two_hot_sites_send_each_other_nothing_and_share_an_idle_one(fleet_on):
    fleet = fleet_on(sites="abc")
    for site in "abc":
        await fleet.consume(site, work=0.05)
    for site in "ab":
        await fleet.produce(site, 1000)
    a, b, c = await fleet.start("a", "b", "c", service={"sla": "3s"})
    admitted, reports = [collect(agent.moves) for agent in (a, b)], collect(c.reports)
    await fleet.until(lambda: len(fleet.served("c")) > 60)

    assert not any(moved.outcome == "admitted" for moves in admitted for moved in moves)
    assert {request.marks["shed_origin"] for request in fleet.served("c")} == {"a", "b"}
    # It can serve at most 20 a second.
    assert max(r.services[0].depth or 0 for r in reports if r.member == c.me) <= 3 * 20


async def test_another_helper_takes_over_from_one_whose_broker_is_in_alarm(
    fleet_on, rabbitmq_server
):
    fleet = fleet_on(sites="ac")
    fleet.access["b"] = rabbitmq_server.site(fleet.name)
    await fleet.consume("b", count=4)
    a, b, _ = await fleet.start("a", "b", "c", service={"rescue_after": "1s"})
    await fleet.produce("a", 10)
    await fleet.all_served()

    await asyncio.to_thread(rabbitmq_server.alarm, True)
    try:
        await fleet.until(lambda: "memory" in (fleet.figures("a", about="b").refusal or ""))
        await fleet.consume("c", count=4)
        await fleet.produce("a", 10)
        await fleet.all_served()
        assert len(fleet.served("c")) == 10
        heard = collect(a.reports)
        await fleet.until(lambda: any(r.member == b.me and r.broker.alarm for r in heard))
    finally:
        await asyncio.to_thread(rabbitmq_server.alarm, False)


async def test_five_broker_restarts_leave_no_more_connections_or_threads(fleet_on):
    fleet = fleet_on("activemq")
    server = fleet.access["a"].server
    await fleet.consume("b", count=4)
    a, _ = await fleet.start("a", "b")
    before = connections_to(fleet.access["a"].port), lasting_threads()
    await fleet.clients.pop("a").close()
    for _ in range(5):
        server.kill()
        await fleet.until(lambda: not a.ready)
        await asyncio.to_thread(server.start)
        await fleet.until(lambda: a.ready)

    await fleet.client("a")
    await fleet.until(lambda: fleet["b"].fleet().peers[0].connected)
    await fleet.until(lambda: (connections_to(fleet.access["a"].port), lasting_threads()) == before)
    await fleet.produce("a", 10)
    await fleet.all_served()
    assert not a.refusals.counts["b", "replayed"]  # as a second subscription would cause


def connections_to(port):
    return sum(bool(c.raddr) and c.raddr.port == port for c in psutil.Process().net_connections())


def lasting_threads():
    """Without those of pools, which come and go."""
    return sum(not t.name.startswith(("asyncio", "AnyIO")) for t in threading.enumerate())


async def test_exact_waits_count_each_late_request(tmp_path):
    advisories = '<policyEntry queue=">" advisoryForConsumed="true"/>'
    with ActiveMQ(policies=advisories) as server:
        fleet = Fleet({"a": server.openwire}, tmp_path)
        try:
            await fleet.start("a", service={"sla": "1s", "exact_waits": True})
            await fleet.produce("a", 5)
            await fleet.until(lambda: (fleet.figures("a").wait or 0) > 2)
            await fleet.consume("a")
            await fleet.until(lambda: fleet.figures("a").sla_misses == 5)
        finally:
            await fleet.close()


async def test_exact_waits_on_another_broker_are_a_named_problem(fleet):
    [a] = await fleet.start("a", service={"exact_waits": True})
    await fleet.until(lambda: any("only ActiveMQ" in each for each in a.fleet().problems))
    await fleet.reports_pass(a, 2)
    assert fleet.figures("a").depth == 0 and fleet.figures("a").sla_misses is None
