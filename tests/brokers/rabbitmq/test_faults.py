"""Alarms, TLS, restarts and clusters, on nodes that no other test uses."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager
from dataclasses import replace

import psutil
import pytest
import trustme

from brokers.connect import connect
from brokers.link import Link
from brokers.port import BrokerError, Refused
from config.settings import BrokerSettings
from simulations.proxy import Proxy
from simulations.servers.rabbitmq import RabbitMQ, cluster
from tests.brokers.rabbitmq.application import PLENTY, Application, move, requests, sample
from tests.waiting import until


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, identity in {"server": "127.0.0.1", "client": "shedder"}.items():
        issued = authority.issue_cert(identity, common_name=identity)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


@pytest.fixture(scope="module")
def node(certificates):
    config = {
        "heartbeat": 1,
        "message_interceptors.incoming.set_header_timestamp.overwrite": "false",
        "auth_mechanisms.1": "PLAIN",
        "auth_mechanisms.2": "EXTERNAL",
        "ssl_cert_login_from": "common_name",
    }
    with RabbitMQ(["rabbitmq_auth_mechanism_ssl"], config, certificates) as node:
        yield node


@pytest.fixture
async def app(node):
    async with Application(node) as app:
        yield app


@asynccontextmanager
async def linked(settings, *on_connect):
    link = Link(settings, *on_connect)
    task = asyncio.create_task(link.run())
    try:
        yield link
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_tls_is_verified_and_presents_our_certificate(app, node, certificates):
    secure, queue = replace(app.access, scheme="amqps", port=node.tls_port), app.queue()
    ca = {"ca": certificates / "ca.pem"}
    both = ca | {"cert": certificates / "client.pem", "key": certificates / "client.key"}

    def attempt(access, tls):
        return connect(BrokerSettings.model_validate({"url": access.url, "tls": tls}))

    for access, tls, cause in [
        (secure, {}, "CERTIFICATE_VERIFY_FAILED"),
        (replace(secure, host="localhost"), both, "Hostname mismatch"),
        (secure, ca, None),
        (secure, both | {"key": certificates / "server.key"}, "files under tls"),
    ]:
        with pytest.raises(BrokerError, match=cause):
            await attempt(access, tls)
    body = bytes(range(256)) * 8192
    for access in (secure, replace(secure, login="")):
        broker = await attempt(access, both)
        app.push_async_callback(broker.close)
        await broker.publish(queue, requests(body))
        batch = await broker.take(queue, 1, PLENTY)
        await batch.commit(queue, [])
        assert batch.requests[0].body == body


async def test_the_brokers_arrival_time_is_read_where_it_keeps_one(app, broker):
    queue, before = app.queue(), time.time()
    app.send(queue)
    (request,) = await broker.browse(queue, 1)
    assert request.sent_at_ms / 1000 == pytest.approx(before, abs=60)


async def test_a_batch_can_be_held_for_many_heartbeats(app, broker):
    queue = app.queue()
    app.send(queue, b"1")
    batch = await broker.take(queue, 1, PLENTY)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(broker.lost(), 4)
    await batch.commit(queue, [])
    assert app.depth(queue) == 0


async def test_under_an_alarm_publishing_fails_and_the_rest_goes_on(app, node, broker):
    queue, heard = app.queue(), []
    await broker.declare("shedder.outbox.main")
    await broker.listen("shedder.health", heard.append)
    await broker.publish(queue, requests(b"1", b"2"))
    batch = await broker.take(queue, 2, PLENTY)
    await asyncio.to_thread(node.alarm, True)
    try:
        with pytest.raises(BrokerError, match="blocks publishers"):
            await until(lambda: broker.publish("shedder.outbox.main", requests(b"probe")))
        with pytest.raises(Refused, match="blocks publishers"):
            await batch.commit("shedder.outbox.main", requests(b"parcel"))
        with pytest.raises(Refused, match="blocks publishers"):
            await broker.broadcast("shedder.health", b"")
        with pytest.raises(Refused, match="blocks publishers"):
            await broker.take(queue, 1, PLENTY)
        assert (await sample(broker, queue)).depth == 2
        assert "memory" in (await broker.health()).alarm
    finally:
        await asyncio.to_thread(node.alarm, False)

    async def clear():
        return not (await broker.health()).alarm

    await until(clear)
    await broker.publish("shedder.outbox.main", requests(b"after"))
    assert [body for body in app.bodies("shedder.outbox.main") if body != b"probe"] == [b"after"]


async def test_broadcasts_do_not_pile_up_behind_a_dead_link(app):
    with Proxy(app.access.port) as proxy:
        broker = await app.agent(app.access.via(proxy.port))
        proxy.cut()
        with pytest.raises(Refused, match="not keeping up"):
            for _ in range(40):
                await broker.broadcast("shedder.health", bytes(2**20))
        proxy.heal()
        proxy.reset()
        await broker.lost()


async def test_a_subscription_never_ends_unnoticed(app, broker):
    queue = app.queue()
    await broker.consume(queue, print, 1)
    app.channel.queue_delete(queue)
    assert "cancelled our consumer" in await broker.lost()


async def test_restarts_and_resets_leave_nothing_behind(app, node):
    queue, heard, usage = app.queue(), [], []
    app.send(queue, b"durable", delivery_mode=2)
    app.disconnect()

    def sockets():
        return sum(each.raddr[1:] == (proxy.port,) for each in psutil.Process().net_connections())

    with Proxy(node.port) as proxy:
        settings = app.access.via(proxy.port).settings()
        async with linked(settings, lambda new: new.listen("shedder.health", heard.append)) as link:
            for fault in range(6):
                broker = await link.up()
                await sample(broker, queue, lambda seen: seen.depth == 1)
                await broker.take(queue, 1, PLENTY)
                await broker.broadcast("shedder.health", b"%d" % fault)
                await until(lambda fault=fault: len(heard) > fault)
                threads = [t for t in threading.enumerate() if not t.name.startswith("asyncio")]
                usage.append((len(threads), sockets()))
                if fault == 1:
                    node.kill()
                    await asyncio.to_thread(node.start)
                else:
                    proxy.reset()
                await until(lambda broker=broker: link.broker is not broker)
    assert heard == [b"%d" % fault for fault in range(6)]
    assert set(usage) == {(usage[0][0], 2)}
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_on_a_cluster_the_outbox_outlives_our_node():
    with cluster() as nodes:
        await until(lambda: len(nodes[0].api("GET", "nodes")) == 3)
        access = nodes[0].site("cluster")
        settings = BrokerSettings.model_validate(
            {
                "url": [access.via(node.port).url for node in nodes],
                "management": [node.management for node in nodes],
            }
        )
        outbox = "shedder.outbox.main"
        async with linked(settings, lambda new: new.declare(outbox)) as link:
            first = await link.up()
            stored = nodes[0].api("GET", f"queues/cluster/{outbox}?disable_stats=true")
            assert (stored["type"], len(stored["members"])) == ("quorum", 3)
            await first.publish(outbox, requests(b"1", b"2"))
            for _ in range(22):
                assert len(await first.browse(outbox, 5)) == 2
            for queue, kind in {"orders": "quorum", "local": "classic"}.items():
                queue_of_kind = {"durable": True, "arguments": {"x-queue-type": kind}}
                nodes[0].api("PUT", f"queues/cluster/{queue}", queue_of_kind)
            await first.publish("orders", requests(b"order"))
            assert len(await move(first, "orders", "local")) == 1
            assert not await first.exists("shedder.tries.orders")
            nodes[0].kill()
            await first.lost()

            async def survivors():
                try:
                    return await link.require().browse(outbox, 5)
                except BrokerError:
                    return None

            assert sorted(r.body for r in await until(survivors, timeout=90)) == [b"1", b"2"]
            await link.require().publish(outbox, requests(b"3"))
            await sample(link.require(), outbox, lambda seen: seen.depth == 3 and not seen.problem)

            async def beside_a_dead_queue():
                seen = await link.require().sample(["local", "absent", outbox])
                assert "does not answer" in seen["local"].problem
                return seen["absent"].missing and seen[outbox].depth == 3

            await until(beside_a_dead_queue)
