"""Echoes, expired requests, deferred requests and replays, through whole agents."""

import asyncio

import pytest

from brokers import memory
from model import Pick, names
from shedder.jobs import ReplayPlan
from shedder.views import Invalid
from tests.shedder.fleet import collect

DEAD_LETTERS = {"dead_letters": "DLQ.{queue}"}


async def dead_lettering(fleet):
    """Have each site's broker put the requests that expire in DLQ.QUEUE."""
    dead = f"DLQ.{fleet.queue}"
    for site, access in fleet.access.items():
        await (await fleet.client(site)).declare(dead)
        if access.scheme == "memory":
            memory.SERVERS[access.host].queues[fleet.queue].dead_letters = dead
        elif access.scheme == "amqp":
            await fleet.clients[site].delete(fleet.queue)
            arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
            queue = {"durable": True, "arguments": arguments}
            access.server.api("PUT", f"queues{access.path}/{fleet.queue}", queue)


async def test_echo_latency_alone_starts_shedding(any_fleet, no_rules):
    fleet = any_fleet
    with (fleet.folder / no_rules["rules"]).open("a") as rules:
        rules.write(
            "rules:\n- {alert: Late, expr: 'sum_over_time(echo_breach[1m]) >= 1', action: shed}"
        )
    await fleet.consume("b", count=4)
    await fleet.consume("a", work=0.5)
    a, _ = await fleet.start("a", "b", service={"sla": "1s", "echo": True}, **no_rules)
    echoes = collect(a.echoes)
    await fleet.until(lambda: echoes)

    await fleet.produce("a", 40)
    await fleet.all_served()
    assert any(echo.breach for echo in echoes)
    assert fleet.served("b")


async def test_echoes_do_not_pile_up_behind_dead_consumers_even_across_restarts(fleet, no_rules):
    for _ in range(3):
        [a] = await fleet.start("a", service={"sla": "0.3s", "echo": True}, **no_rules)
        echoes = collect(a.echoes)
        await fleet.until(lambda seen=echoes: sum(echo.breach for echo in seen) >= 3)
        await fleet.stop("a")
    assert await fleet.depth("a") == 1


async def test_expired_requests_are_served_at_another_site(any_fleet, no_rules):
    fleet = any_fleet
    await dead_lettering(fleet)
    await fleet.consume("b", count=4)
    await fleet.start("a", "b", service=DEAD_LETTERS, **no_rules)
    await fleet.produce("a", 10, life_ms=1000)
    await fleet.all_served()
    assert {request.marks["shed_reason"] for request in fleet.served("b")} == {"expired"}


async def test_a_request_that_expires_at_every_site_ends_up_parked(any_fleet, no_rules):
    fleet = any_fleet
    await dead_lettering(fleet)
    service = DEAD_LETTERS | {"sla": "3s", "max_hops": 1}
    _, b = await fleet.start("a", "b", service=service, **no_rules)
    # Site b offers room, and then its consumers leave without serving the request.
    leave = await fleet.consume("b", work=None, count=8)
    await fleet.produce("a", 1, life_ms=500)
    await fleet.until(lambda: any(not c.held.empty() for _, c in fleet.consumers))
    await asyncio.sleep(0.5)  # its life
    await leave()
    await fleet.until(lambda: fleet.figures("b").dead_letters)

    await fleet.consume("a", count=8)
    await fleet.until(lambda: fleet.figures("b").parked)
    [listing] = await b.parked()
    assert [("expired" in each.reason, each.hops) for each in listing.requests] == [(True, 1)]
    assert sum(entry.parked for entry in await b.ledger()) == 1
    assert fleet.served() == []


async def park(fleet, reasons):
    broker, queue = await fleet.client("a"), fleet.queue
    await broker.declare(names.parked(queue))
    for reason in reasons:
        await fleet.produce("a", 1, names.parked(queue), marks={"shed_parked_reason": reason})


async def test_a_replay_takes_what_it_was_asked_for_here_or_elsewhere(fleet):
    await park(fleet, ["expired", "rejected"] * 5)
    for site in "ab":
        await fleet.consume(site, count=20)
    a, _ = await fleet.start("a", "b")

    async def replay(**plan):
        job = await a.jobs.start(ReplayPlan(**plan))
        await fleet.until(lambda: a.jobs.get(job.id).state == "ended")
        return a.jobs.get(job.id).moved

    assert await replay(pick=Pick(reason="rejected"), count=3) == 3
    await fleet.until(lambda: len(fleet.served("a")) == 3)
    assert all(int(request.body) % 2 for request in fleet.served("a"))
    assert await replay(to=("b",)) == 7
    await fleet.all_served()
    assert await replay() == 0
    with pytest.raises(Invalid, match="`dead_letters` is not set"):
        await replay(services=("orders",), source="dead_letters")


async def test_late_requests_step_aside_and_are_all_served_in_the_end(any_fleet):
    fleet = any_fleet
    await fleet.consume("a", work=0.02)
    [a] = await fleet.start("a", service={"sla": "1s", "when_late": "defer"}, peers=[])
    reports = collect(a.reports)
    await fleet.produce("a", 150)
    await fleet.all_served()
    assert any(report.services[0].deferred for report in reports)


async def test_a_clean_stop_returns_deferred_requests(fleet):
    await fleet.consume("a", work=0.2)
    await fleet.start("a", service={"sla": "1s", "when_late": "defer"})
    await fleet.produce("a", 100)
    await fleet.until(lambda: fleet.figures("a").deferred)
    await fleet.stop("a")
    assert await fleet.depth("a", names.deferred(fleet.queue)) == 0
    assert await fleet.depth("a") + len(fleet.served()) in (99, 100)  # one may be with the consumer
