import asyncio
import sqlite3
import sys
from contextlib import ExitStack, closing

import pytest

from shedder.jobs import DrainPlan
from simulations.proxy import Proxy
from tests.dispatcher.test_identity import Authority

pytestmark = pytest.mark.fleet


def advertising(fleet, site):
    access = fleet.access[site]
    keys = {"advertise": access.url.replace(access.login, "", 1)}
    if access.login:
        user, password = access.login.rstrip("@").split(":")
        keys["discovered"] = {"url": "amqp://127.0.0.1", "user": user, "password": password}
    return keys


async def join(fleet, site, peers):
    await fleet.client(site)
    fleet.write(site, peers=peers, **advertising(fleet, site))
    return fleet.launch(site)


@pytest.mark.parametrize("kind", ["memory", "rabbitmq"])
async def test_a_fifth_site_needs_one_address_and_outlives_that_member(fleet_on, kind):
    fleet = fleet_on(kind, "abcde")
    for site in "abcd":
        await join(fleet, site, set("abcd") - {site})
    await fleet.meeting(*"abcd")
    await fleet.consume("e", count=4)
    await join(fleet, "e", ["a"])
    await fleet.meeting(*"abcde")
    assert [peer.site for peer in fleet["b"].fleet().peers if peer.discovered] == ["e"]

    await fleet.abandon("a")
    await fleet.stop("b")
    fleet.launch("b")
    await fleet.produce("b", 10)
    await fleet.all_served()


async def test_sites_that_join_together_at_different_members_find_each_other(fleet_on):
    fleet = fleet_on(sites="abcd")
    for site, peer in ("ab", "ba", "ca", "db"):
        await join(fleet, site, [peer])
    await fleet.meeting(*"abcd")


async def test_a_departed_site_ages_out(fleet, monkeypatch):
    a = await join(fleet, "a", [])
    await join(fleet, "b", ["a"])
    await fleet.meeting("a", "b")
    await fleet.stop("b")
    assert a.fleet().peers
    monkeypatch.setattr("monitor.links.RECENT", 0.2)
    monkeypatch.setattr("shedder.fleet.discovery.DEPART_AFTER", 0.2)
    await fleet.until(lambda: not a.fleet().peers)
    assert [view.report.member for view in a.fleet().agents] == [a.me]


async def test_a_discovered_site_gets_no_login_that_was_not_assigned_to_it(fleet_on):
    fleet = fleet_on("rabbitmq")
    keys = advertising(fleet, "a")
    keys["discovered"]["url"] = "amqps://*.example"
    fleet.write("a", peers=[], **keys)
    a = fleet.launch("a")
    await join(fleet, "b", ["a"])
    await fleet.until(lambda: any("127.0.0.1" in (p.problem or "") for p in a.fleet().peers))
    assert not a.fleet().peers[0].connected


@pytest.mark.parametrize("cause", ["drain", "overload"])
async def test_the_near_helper_is_measured_as_near_ranks_first_and_fills_first(
    fleet_on, no_rules, cause
):
    fleet = fleet_on("rabbitmq", "abc")
    rules = no_rules if cause == "drain" else {}
    with ExitStack() as stack:
        peers = {}
        for site, rtt in ("b", 0.4), ("c", 0.02):
            await fleet.consume(site, count=20)
            link = stack.enter_context(Proxy(fleet.access[site].port, rtt))
            peers[site] = fleet.access[site].via(link.port).url
        await fleet.start("b", "c")
        [a] = await fleet.start("a", peers=peers, **rules)
        await fleet.meeting(*"abc")
        await fleet.until(lambda: [each.site for each in a.nearest("orders")] == ["c", "b"])
        assert a.nearest("orders")[1].rtt >= 0.2  # only the way out is delayed

        await fleet.produce("a", 3)
        if cause == "drain":
            await a.jobs.start(DrainPlan())
        await fleet.all_served()
        assert len(fleet.served("c")) == 3
        await fleet["c"].jobs.start(DrainPlan())
        await fleet.until(lambda: [each.site for each in a.nearest("orders")] == ["b"])
        await fleet.stop("a")


async def test_a_site_taken_off_the_allow_list_is_refused_from_that_reload(fleet):
    ca = Authority(fleet.folder)

    def identity(site, allow):
        return ca.issue(site, allow).model_dump(mode="json")

    await fleet.consume("b", count=4)
    await fleet.start("b", identity=identity("b", ("a", "b")))
    [a] = await fleet.start("a", identity=(own := identity("a", ("a", "b"))))
    await fleet.meeting("a", "b")

    fleet.write("a", {"sla": "3s"}, identity=own | {"key": own["ca"]})
    assert (await a.reload()).error and a.services["orders"].sla == 2
    fleet.write("a", identity=own | {"allow": ["a"]})
    assert not (await a.reload()).error
    await fleet.until(lambda: a.refusals.counts["b", "not_allowed"])
    await fleet.produce("a", 5)
    await fleet.until(lambda: a.current_decisions()[0].state == "blocked")
    assert fleet.served() == []


AGENT = """
import asyncio, pathlib, sys
from config import load_settings
from shedder.agent import Agent

async def main():
    agent = Agent(load_settings(pathlib.Path(sys.argv[1])))
    agent.moves.subscribe(lambda moved: print(moved.outcome, flush=True))
    await agent.run(asyncio.Event())

asyncio.run(main())
"""


async def test_the_ledger_reconciles_after_kills_and_a_doctored_one_does_not(fleet_on):
    fleet = fleet_on("rabbitmq")
    await fleet.consume("b", count=40)
    await fleet.produce("a", 600)
    for site in "ab":
        fleet.write(site, {"max_rate": "200/s", "rescue_after": "2s"})

    for victim, survivor, moment in (
        ("a", "b", b"taken"),
        ("a", "b", b"delivered"),
        ("b", "a", b"admitted"),
    ):
        fleet.launch(survivor)
        command = sys.executable, "-c", AGENT, fleet.folder / f"{victim}.yaml"
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        try:
            for _ in range(2):
                await asyncio.wait_for(process.stdout.readuntil(moment), 60)
        finally:
            process.kill()
            await process.communicate()
        await fleet.stop(survivor)

    a, b = fleet.launch("a"), fleet.launch("b")
    await fleet.meeting("a", "b")
    assert (await a.reconcile()).ok  # while requests move
    await fleet.until(lambda: {request.body for request in fleet.served()} == set(fleet.sent))
    for agent in a, b:
        result = await agent.reconcile()
        assert result.ok and result.checked

    await fleet.stop("b")
    with closing(sqlite3.connect(fleet.folder / f"state/b.{fleet.name}.db")) as db, db:
        db.execute("DELETE FROM rows WHERE tab = 'ledger'")
    fleet.launch("b")
    await fleet.meeting("a", "b")
    result = await a.reconcile()
    assert not result.ok and "more than b admitted" in result.differences[0].why
