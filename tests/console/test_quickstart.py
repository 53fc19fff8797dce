"""The quickstart's own commands, at two sites on real brokers, with the least permissions."""

import asyncio
import re
import shlex
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest

from brokers import wires
from brokers.connect import connect
from config import load_settings
from console.server import serving
from model import names
from shedder.agent import Agent
from simulations.servers.activemq import ActiveMQ
from simulations.servers.base import free_port
from tests.brokers.activemq.test_connections import PASSWORD, SECURITY
from tests.brokers.rabbitmq.test_permissions import AGENT, PEER
from tests.console.fleet import exported, shedder
from tests.waiting import until

PAGE = (Path(__file__).parents[2] / "docs/quickstart.md").read_text()
SITES = ["london", "paris"]


def commands(step):
    text = PAGE.partition(f"## {step}.")[2].partition("\n## ")[0]
    return [shlex.split(line) for line in re.findall(r"^shedder (.*)", text, re.M)]


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


async def succeeds(*command):
    ran = await shedder(*command)
    assert ran.status == 0, ran.out + ran.err
    return ran.out


@pytest.fixture(params=["rabbitmq", "openwire"])
def logins(request):
    """For each site: its applications' login, its agent's, and the one that its peer uses."""
    if request.param == "rabbitmq":
        site = request.getfixturevalue("rabbitmq_server").site
        hosts = {name: f"quickstart-{name}" for name in SITES}
        yield {
            name: (site(host), site(host, "agent", permissions=AGENT), site(host, "wan", "", PEER))
            for name, host in hosts.items()
        }
    else:
        login = f"shedder:{quote(PASSWORD, safe='')}@"
        orders = '<destinations><queue physicalName="orders"/></destinations>'
        with ExitStack() as stack:
            yield {
                name: 3
                * [
                    stack.enter_context(
                        ActiveMQ(plugins=SECURITY, extra=orders, login=login)
                    ).openwire
                ]
                for name in SITES
            }


async def test_init_doctor_observe_report_act(logins, tmp_path, monkeypatch):
    files = {"london": tmp_path / "site.yaml", "paris": tmp_path / "paris.yaml"}
    stop, agents, clients, held = asyncio.Event(), [], {}, asyncio.Queue()
    async with AsyncExitStack() as stack:
        for site, peer in zip(SITES, reversed(SITES), strict=True):
            (application, access, _), file = logins[site], files[site]
            clients[site] = await connect(application.settings())
            stack.push_async_callback(clients[site].close)
            await clients[site].declare("orders")
            management = ["--management", access.management] if access.management else []

            async def listed(client=clients[site]):
                return "orders" in await client.queues()

            await until(listed)
            await succeeds(
                "init", access.url, "--site", site, "--sla", "5s", "-o", file, *management
            )
            for name, value in exported(file.with_suffix(".env")).items():
                monkeypatch.setenv(name, value)
            edit(file, "peers:\n", f"peers:\n  {peer}: {logins[peer][2].url}\n")
            edit(file, ":8480", f":{free_port()}")
        await clients["paris"].consume("orders", lambda *taken: held.put_nowait(taken), 5)
        checked = [await succeeds(*command) for command in commands(3)]
        assert "no consumers here" in checked[1]

        for file in files.values():
            agents.append(agent := Agent(load_settings(file), file))
            await stack.enter_async_context(serving(agent))
        running = asyncio.gather(*(agent.run(stop) for agent in agents))
        stack.push_async_callback(asyncio.wait_for, running, 60)
        stack.callback(stop.set)
        await until(lambda: all(len(agent.fleet().agents) == 2 for agent in agents))

        london = clients["london"]
        await london.publish("orders", [wires.build(b"first", wires.Plain(), london.wire)])
        await until(agents[0].alerts)
        _, status, why = commands(4)
        assert "observe mode" in await succeeds(*status)
        assert "ConsumersGone" in await succeeds(*why)
        assert await succeeds(*commands(5)[0])
        assert held.empty()

        for file in files.values():
            edit(file, "  orders: {}", "  orders: {mode: act}")
        request, acknowledge = await asyncio.wait_for(held.get(), 60)
        await acknowledge()
        assert (request.body, request.marks["shed_origin"]) == (b"first", "london")
        dry_run, drain, ledger, pause, resume = commands(6)
        assert "room at paris" in await succeeds(*dry_run)
        assert "drained" in await succeeds(*drain, "--yes")
        assert re.search(r"london +paris +orders +1 ", await succeeds(*ledger))
        await succeeds(*pause)
        await succeeds(*resume)

        await clients["paris"].declare(parked := names.parked("orders"))
        await clients["paris"].publish(parked, [wires.build(b"again", wires.Plain(), london.wire)])
        await until(agents[1].parked)
        assert "1 in" in await succeeds("parked", "-c", files["paris"])
        assert "moved 1" in await succeeds("replay", "--yes", "--wait", "-c", files["paris"])
        assert (await asyncio.wait_for(held.get(), 60))[0].body == b"again"
