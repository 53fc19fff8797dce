"""Big parcels through a real S3-compatible server."""

import asyncio
import io
import os
import socket

import pytest
from pydantic import SecretStr

from dispatcher.packing import MIB
from dispatcher.store import Depot
from model import Request
from simulations.servers.base import HOST, free_port
from simulations.servers.rabbitmq import RabbitMQ
from simulations.servers.seaweed import BUCKET, Seaweed
from tests.dispatcher.fleet import flagged, running
from tests.waiting import until

pytestmark = pytest.mark.fleet


@pytest.fixture(scope="module")
def weed():
    with Seaweed() as server:
        yield server


def objects(weed):
    return [each.object_name for each in weed.client.list_objects(BUCKET, recursive=True)]


def using(store, **others):
    def prepare(node):
        node.store = others.get(node.site, store)
        node.settings["rescue_after"] = 120

    return prepare


@pytest.fixture(scope="module")
def roomy():
    with RabbitMQ(config={"max_message_size": 128 * MIB}) as server:
        yield {site: server.site(site) for site in "ab"}


async def test_a_100_mb_request_crosses_by_reference_and_is_deleted(weed, roomy):
    sent = [b"before", os.urandom(100_000_000), b"after"]
    async with running(roomy, using(weed.settings())) as (a, b):
        await a.client.publish(a.queue, [Request(body) for body in sent])
        await a.shed(b, 3)
        intact = await b.bodies(3) == sent
        assert intact and sum(map(len, b.frames)) < MIB
        await until(lambda: not objects(weed))


async def test_a_request_too_large_for_the_helpers_broker_comes_home(weed, roomy, rabbitmq_server):
    sites, body = {"a": roomy["a"], "b": rabbitmq_server.site("store")}, os.urandom(17 * MIB)
    async with running(sites, using(weed.settings())) as (a, b):
        await a.client.publish(a.queue, [Request(body)])
        await a.shed(b, 1)
        [home] = await a.read(1)
        intact = home.body == body
        assert intact and not flagged([home]) and home.marks["shed_hops"] == 1
        assert "max size" in a.told("rescued")[0].problem and await b.depth() == 0


async def test_a_request_too_large_for_the_outbox_keeps_its_place(weed, rabbitmq_server):
    sites, body = dict.fromkeys("ab", rabbitmq_server.site("store")), os.urandom(16 * MIB)
    async with running(sites, using(weed.settings())) as (a, b):
        await a.client.publish(a.queue, [Request(body), Request(b"behind")])
        await a.order(b, 2)
        done = await a.order(b, 2)
        assert done.stuck and f"at most {16 * MIB} bytes" in done.problem
        intact = await a.bodies(2) == [body, b"behind"]
        assert intact and await b.depth() == 0


async def test_what_is_stored_is_sealed_and_a_change_to_it_is_refused(weed, in_memory):
    body = os.urandom(5000)
    async with running(in_memory, using(weed.settings(threshold=1000))) as (a, b, _):
        b.loses = lambda header: True
        await a.client.publish(a.queue, [Request(body)])
        await a.order(b)
        await until(lambda: b.lost)
        [name] = objects(weed)
        with weed.client.get_object(BUCKET, name) as response:
            stored = response.read()
        assert body[100:132] not in stored
        weed.client.put_object(BUCKET, name, io.BytesIO(stored[::-1]), len(stored))
        b.loses = lambda header: False
        assert await a.bodies(1) == [body]
        assert "digest" in a.told("rescued")[0].problem
        await until(lambda: not objects(weed))


async def test_a_helper_with_the_wrong_secret_refuses_and_does_not_show_it(weed, in_memory):
    store = weed.settings(threshold=1)
    wrong = store.model_copy(update={"secret_key": SecretStr("not-the-secret")})
    async with running(in_memory, using(store, b=wrong)) as (a, b, _):
        await a.fill(1)
        await a.shed(b, 1)
        problem = a.told("rescued")[0].problem
        assert "SignatureDoesNotMatch" in problem and "not-the-secret" not in problem
        assert not flagged(await a.read(1))
        await until(lambda: not objects(weed))


async def test_a_store_that_is_down_loses_nothing(weed, in_memory):
    down = weed.settings(threshold=1, url=f"http://{HOST}:{free_port()}")
    small, big = os.urandom(MIB), os.urandom(16 * MIB)
    async with running(in_memory, using(down)) as (a, b, _):
        await a.client.publish(a.queue, [Request(small), Request(big)])
        await a.shed(b, 2)
        intact = await b.bodies(1) + await a.bodies(1) == [small, big]
        assert intact and "the store at" in a.told("rescued")[0].problem


async def test_a_store_that_hangs_does_not_hold_up_other_work(weed):
    """Sealing, packing and looking up a broker's name all share the event loop's threads."""
    with socket.create_server((HOST, 0), backlog=64) as silent:
        depot = Depot(weed.settings(url=f"http://{HOST}:{silent.getsockname()[1]}"))
        uploads = [asyncio.create_task(depot.put(str(n), b"frame")) for n in range(40)]
        await asyncio.sleep(0)
        await asyncio.wait_for(asyncio.to_thread(int), 5)
        assert not any(upload.done() for upload in uploads)
    await asyncio.gather(*uploads, return_exceptions=True)
