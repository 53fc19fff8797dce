import csv
import io
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
import yaml

from console.options import past_time
from console.output import Failure
from model import Request, names
from shedder.state.folder import FolderStore
from shedder.state.store import Unreachable
from simulations.servers.base import free_port
from tests.console.fleet import acquainted, running, shedder
from tests.dispatcher.test_identity import Authority
from tests.waiting import until

HOSTILE = "=[bold red]1+1\x1b[2J\u202e<b>"


def test_help_and_status_import_nothing_heavy():
    script = (
        "import sys, console.cli, console.commands.status\n"
        "print({'fastapi', 'numpy', 'pika', 'reactivex', 'shedder.agent'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


async def test_a_wrong_file_gives_its_errors_and_no_traceback(tmp_path):
    (tmp_path / "site.yaml").write_text("site: a\nbrokr: memory://a\n")
    for command in ("check", "run", "doctor"):
        ran = await shedder(command)
        assert (ran.status, ran.out) == (2, "")
        assert "site.yaml:2: brokr: unknown key; did you mean 'broker'?" in ran.err


async def test_status_shows_both_sites(london):
    await london.publish(7)

    async def counted():
        rows = [line.split() for line in (await london.cli("status")).out.splitlines()]
        return [row for row in rows if row[:2] == ["orders", "london"] and row[5] == "7"]

    await until(counted)
    fleet = (await london.cli("status", "--json")).json
    assert [site["site"] for site in fleet["sites"]] == ["london", "paris"]
    assert (await london.cli("status", "nothing")).status == 1


async def test_status_of_a_large_fleet_is_short_and_starts_with_the_trouble(large):
    lines = (await large.cli("status")).out.splitlines()
    assert len(lines) < 50
    assert max(map(len, lines)) <= 100
    assert lines[4].split()[:2] == ["site-47", "late"]
    assert ["service-188", "late", "site-47", "45s"] in [line.split()[:4] for line in lines]
    assert (await large.cli("status", "service-188")).out.count("service-188") == 50


async def test_the_token_beside_us_never_goes_to_another_address(london, tmp_path, monkeypatch):
    (tmp_path / "site.yaml").write_text(london.file.read_text())
    assert "needs its token" in (await shedder("pause", "--url", london.url)).err
    assert (await shedder("token")).out.strip() == london.agent.token
    monkeypatch.setenv("SHEDDER_TOKEN", london.agent.token)
    assert (await shedder("pause", "--url", london.url)).status == 0


async def test_a_drain_asks_first(london):
    refused = await london.cli("drain")
    assert refused.status == 1
    assert "Drain every service away from london" in refused.err
    assert "There are no drains" in (await london.cli("drain", "--list")).out


async def test_a_drain_is_waited_for_and_accounted_for(tmp_path):
    async with running(tmp_path, queues=[HOSTILE]) as (london, paris):
        await acquainted(london, paris)
        served = await paris.consume(HOSTILE)
        await london.cli("pause")
        await london.publish(30, HOSTILE)
        started = (await london.cli("drain", "--yes", "--to", "paris", "--json")).json
        await london.cli("resume")
        waited = await london.cli("drain", "--yes", "--to", "paris", "--wait")
        assert (waited.status, len(served)) == (0, 30)
        assert f"{started['id']} drained: moved 30" in waited.out

        (entry,) = csv.DictReader(io.StringIO((await london.cli("ledger", "--csv")).out))
        assert (entry["receiver"], entry["moved"]) == ("paris", "30")
        assert entry["service"].startswith("'=[bold red]1+1")
        assert (await london.cli("ledger", "--reconcile")).status == 0
        for command in (["status"], ["ledger"], ["why", HOSTILE]):
            assert r"=[bold red]1+1\x1b[2J\u202e<b>" in (await london.cli(*command)).out


async def test_a_scheduled_drain_can_be_cancelled(london):
    start = f"{datetime.now(UTC).year + 2}-01-01T02:00+02:00"
    drain = (await london.cli("drain", "--yes", "--start-at", start, "--json")).json
    assert "scheduled" in (await london.cli("drain", "--list")).out
    cancelled = await london.cli("drain", "--cancel", drain["id"], "--reason", "not needed")
    assert "cancelled" in cancelled.out
    assert "not needed" in (await london.cli("changes")).out


async def test_parked_requests_are_listed_and_replayed_by_reason(london):
    served = await london.consume()
    await london.broker.declare(names.parked("orders"))
    parked = [Request(why.encode(), marks={"shed_parked_reason": why}) for why in ("hops", "other")]
    await london.broker.publish(names.parked("orders"), parked)
    assert "hops" in (await london.cli("parked")).out
    assert (await london.cli("replay", "--because", "hops", "--yes", "--wait")).status == 0
    assert [request.body for request in await until(lambda: served)] == [b"hops"]


async def test_a_fleet_pause_reaches_the_peer(london, paris):
    await london.cli("pause", "--fleet", "--reason", "incident")
    await until(lambda: paris.agent.fleet().pause)
    assert "Paused from london" in (await paris.cli("status")).out
    await paris.cli("resume", "--fleet")
    await until(lambda: not london.agent.fleet().pause)


async def test_a_reloaded_rule_fires_on_a_pushed_event(london, tmp_path):
    rule = {"alert": "Deploying", "expr": "deploying > 1", "action": "hold"}
    settings = london.file.read_text()
    london.file.write_text(settings + "rules: rules.yaml\n")
    refused = await london.cli("reload")
    assert (refused.status, "cannot read" in refused.err) == (1, True)
    assert "not declared" in (await london.cli("event", "deploying", "2")).err

    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"events": ["deploying"], "rules": [rule]}))
    assert (await london.cli("reload")).status == 0
    assert (await london.cli("event", "deploying", "2")).status == 0
    await until(london.agent.alerts)
    assert "deploying = 2" in (await london.cli("alerts")).out
    assert "Rule Deploying is firing" in (await london.cli("why", "orders")).out


async def test_why_looks_back_and_names_the_nearest_service(london):
    await until(lambda: london.get("/v1/decisions"))
    assert (await london.cli("why", "orders", "--at", "0s", "--json")).json["state"]
    assert "has no decision" in (await london.cli("why", "orders", "--at", "2d")).out
    assert "did you mean 'orders'" in (await london.cli("why", "order")).err


async def test_nearest_leaves_out_a_site_without_consumers(london, paris):
    await paris.consume()
    await until(lambda: london.get("/v1/nearest", service="orders"))
    rows = (await london.cli("nearest", "orders")).out.splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["paris"]


@pytest.mark.parametrize(
    ("text", "ago"),
    [
        ("15m", 900),
        ("2h ago", 7200),
        ("11:00Z", 3600),
        ("13:00Z", 82800),
        ("2030-06-01T13:00+02:00", 3600),
    ],
)
def test_times_in_the_past(text, ago):
    noon = datetime(2030, 6, 1, 12, tzinfo=UTC).timestamp()
    assert past_time(text, lambda: noon) == noon - ago


@pytest.mark.parametrize("text", ["", "0210", "25:00", "01/02/2030", "yesterday"])
def test_unclear_times_are_refused(text):
    with pytest.raises(Failure, match="is not a time"):
        past_time(text)


async def test_check_notes_a_rabbitmq_without_its_management_api(tmp_path):
    file = tmp_path / "bare.yaml"
    file.write_text(
        f"{{site: a, broker: 'amqp://localhost', fleet_key: {'k' * 32}, services: {{}}}}"
    )
    ran = await shedder("check", file)
    assert (ran.status, "without `broker.management`" in ran.out) == (0, True)


async def test_why_offers_no_room_that_cannot_be_used(tmp_path):
    services = {"orders": {"sla": "3s", "sites": ["london", "rome"]}}
    async with running(tmp_path, {"london": {"services": services}}) as (london, paris):
        await paris.consume()
        await acquainted(london, paris)
        settings = yaml.safe_load(london.file.read_text())
        settings["peers"]["rome"] = f"amqp://127.0.0.1:{free_port()}"
        london.file.write_text(yaml.safe_dump(settings))
        await london.cli("reload")
        await london.cli("pause", "--reason", "incident")
        said = (await london.cli("why", "orders")).out
    assert "paris is not in this service's `sites`" in said and "has room" not in said
    assert "rome cannot be reached" in said
    assert "Paused from london: incident" in said


async def test_why_explains_the_present_while_the_state_is_out_of_reach(london, monkeypatch):
    def away(*_):
        raise Unreachable("the state is away")

    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "read", away)
        now, then = [await london.cli("why", "orders", *at) for at in ((), ("--at", "1m"))]
    assert (now.status, "At london: wait" in now.out) == (0, True)
    assert (then.status, then.err) == (1, "the state is away\n")


async def test_a_standby_gives_no_all_clear(london, monkeypatch):
    monkeypatch.setattr(type(london.agent), "standby", True)
    for command in (["alerts"], ["why", "orders"], ["status"]):
        ran = await london.cli(*command)
        assert "ask the active" in ran.out + ran.err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("why orders --at 2199-01-01", "has not come yet"),
        ("ledger --since 2026-02-01 --until 2026-01-01", "later than"),
        ("replay --yes --older-than 2h --newer-than 1h", "both that old and that new"),
        ("drain --dry-run --cancel 5f3a9c1e", "does not go with"),
        ("status ordrs", "did you mean 'orders'"),
        ("status --site pari", "did you mean 'paris'"),
    ],
)
async def test_slips_are_named(london, command, cause):
    ran = await london.cli(*command.split())
    assert (ran.status, cause in ran.err) == (1, True)


async def test_a_replay_into_a_draining_site_says_what_blocks_it(london):
    await london.consume()
    await london.broker.declare(names.parked("orders"))
    await london.broker.publish(names.parked("orders"), [Request(b"")])
    assert "--cancel" in (await london.cli("drain", "--yes")).err
    await london.cli("replay", "--yes")
    await until(lambda: "is draining" in (london.agent.jobs.replays()[0].why or ""))


async def test_check_refuses_an_identity_that_the_agent_would(tmp_path):
    identity = Authority(tmp_path).issue("a", days=-1).model_dump(mode="json")
    site = {"site": "a", "broker": "memory://a", "fleet_key": "k" * 32, "services": {}}
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(site | {"identity": identity}))
    ran = await shedder("check")
    assert (ran.status, "a.pem" in ran.err) == (2, True)


def test_a_time_of_day_yesterday_allows_for_a_change_of_the_clocks(monkeypatch):
    morning = datetime(2030, 3, 31, 8, tzinfo=UTC).timestamp()
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "GMT0BST,M3.5.0/1,M10.5.0")
        time.tzset()
        at = past_time("23:00", lambda: morning)
    time.tzset()
    assert at == morning - 9 * 3600
