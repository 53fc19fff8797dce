import asyncio
from contextlib import AsyncExitStack, closing
from uuid import uuid4

import pytest

from cep_rules import load_rules
from shedder.records.writer import Records
from shedder.state import open_store
from simulations.servers import brokers_for
from simulations.servers.redis import Redis
from tests.shedder.fleet import Fleet


@pytest.fixture(scope="session")
def shared_redis():
    with Redis() as server:
        yield server


@pytest.fixture(params=["folder", "redis"])
def any_store(request, tmp_path):
    where = tmp_path if request.param == "folder" else request.getfixturevalue("shared_redis").url
    with closing(open_store(where, uuid4().hex, "main")) as store:
        yield store


@pytest.fixture
async def records(tmp_path):
    with closing(open_store(tmp_path, "a", "main")) as store:
        records = Records(store, "owner")
        writer = asyncio.create_task(records.run())
        yield records
        writer.cancel()
        await records.close()


@pytest.fixture(scope="session")
def activemq_sites():
    with brokers_for("activemq", "ab") as access:
        yield access


@pytest.fixture
async def fleet_on(request, tmp_path):
    """Makes a `Fleet` with a site for each letter. On ActiveMQ there are only `a` and `b`."""
    async with AsyncExitStack() as stack:

        def make(kind="memory", sites="ab"):
            if kind == "memory":
                access = stack.enter_context(brokers_for(kind, sites))
            elif kind == "rabbitmq":
                node = request.getfixturevalue("rabbitmq_server")
                access = {site: node.site(f"{site}-{uuid4().hex[:8]}") for site in sites}
            else:
                access = request.getfixturevalue("activemq_sites")
            fleet = Fleet(access, tmp_path)
            stack.push_async_callback(fleet.close)
            return fleet

        yield make


@pytest.fixture
def fleet(fleet_on):
    return fleet_on()


@pytest.fixture(params=["memory", "rabbitmq", "activemq"])
def any_fleet(request, fleet_on):
    return fleet_on(request.param)


@pytest.fixture
def no_rules(tmp_path):
    """Settings for an agent that moves only what an operator orders."""
    names = ", ".join(rule.name for rule in load_rules(None).rules)
    (tmp_path / "none.yaml").write_text(f"disable: [{names}]\n")
    return {"rules": "none.yaml"}
