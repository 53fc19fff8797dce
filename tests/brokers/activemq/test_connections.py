"""Logins, TLS, restarts and brokers that are set up badly."""

import asyncio
import datetime
import ipaddress
import threading

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12

from brokers.activemq import line, statistics
from brokers.connect import connect
from brokers.link import Link
from brokers.port import BrokerError, Refused
from config.settings import BrokerSettings, Service
from simulations.proxy import Proxy
from simulations.servers import Access
from simulations.servers.activemq import ActiveMQ
from simulations.servers.base import HOST, free_port
from tests.brokers.activemq.moves import PLENTY, empty, numbered, sample, shows
from tests.waiting import until

PASSWORD = "p:a\\ss ž"
# What docs/activemq.md asks for, and a queue that the agent may not touch.
SECURITY = f"""
<simpleAuthenticationPlugin><users>
  <authenticationUser username="shedder" password="{PASSWORD}" groups="shedder"/>
</users></simpleAuthenticationPlugin>
<authorizationPlugin><map><authorizationMap><authorizationEntries>
  <authorizationEntry queue="orders.>" read="shedder" write="shedder" admin="admins"/>
  <authorizationEntry queue="shedder.>" read="shedder" write="shedder" admin="shedder"/>
  <authorizationEntry topic="shedder.>" read="shedder" write="shedder" admin="shedder"/>
  <authorizationEntry queue="ActiveMQ.Statistics.>" write="shedder"/>
  <authorizationEntry topic="ActiveMQ.Statistics.>" write="shedder"/>
  <authorizationEntry topic="ActiveMQ.Advisory.>" read="shedder" write="shedder" admin="shedder"/>
  <authorizationEntry queue="forbidden" read="admins" write="admins" admin="admins"/>
</authorizationEntries></authorizationMap></map></authorizationPlugin>"""
QUEUES = """<destinations>
  <queue physicalName="orders.stomp"/><queue physicalName="orders.openwire"/>
  <queue physicalName="forbidden"/>
</destinations>"""


def self_signed(folder, name):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(address, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return key, certificate


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A broker that demands TLS, a client certificate and a login. Gives settings for it."""
    folder = tmp_path_factory.mktemp("tls")
    (key, own), (_, agent), _ = (self_signed(folder, n) for n in ("broker", "agent", "stranger"))
    locked = serialization.BestAvailableEncryption(ActiveMQ.STORE_PASSWORD.encode())
    keys, trust = folder / "keys.p12", folder / "trust.p12"
    keys.write_bytes(pkcs12.serialize_key_and_certificates(b"broker", key, own, None, locked))
    trusted = [pkcs12.PKCS12Certificate(agent, b"agent")]
    trust.write_bytes(pkcs12.serialize_java_truststore(trusted, locked))

    def settings(wire, ca="broker", me="agent", password=PASSWORD, host=HOST):
        tls = {"ca": folder / f"{ca}.pem"}
        if me:
            tls |= {"cert": folder / f"{me}.pem", "key": folder / f"{me}.key"}
        url = getattr(server, wire).url.replace(HOST, host)
        login = {"url": url, "user": "shedder", "password": password}
        return BrokerSettings.model_validate(login | {"tls": {k: str(v) for k, v in tls.items()}})

    with ActiveMQ(plugins=SECURITY, extra=QUEUES, tls=(keys, trust)) as server:
        yield settings


@pytest.fixture
async def trusted(guarded, wire):
    broker = await connect(guarded(wire))
    yield broker
    await broker.close()


async def test_the_documented_permissions_are_enough_over_tls(trusted, wire):
    queue, outbox, heard = f"orders.{wire}", f"shedder.outbox.{wire}", []
    await trusted.declare(outbox)
    await trusted.listen("shedder.health", heard.append)
    await trusted.broadcast("shedder.health", b"report")
    await trusted.publish(queue, numbered(1000, size=1000))
    assert queue in await trusted.queues()
    assert await trusted.findings({"orders": Service(sla=3, queue=queue)}, [outbox]) == []
    await (await trusted.take(queue, 1000, PLENTY)).commit(outbox, numbered(2))
    await trusted.publish(await trusted.temporary(heard.append), numbered(1))
    await shows(trusted, queue, depth=0, in_flight=0)
    await shows(trusted, outbox, depth=2)
    await until(lambda: len(heard) == 2)


async def test_a_parcel_that_may_not_be_stored_removes_nothing(trusted, wire):
    await trusted.publish(queue := f"orders.{wire}", numbered(3))
    with pytest.raises(Refused, match="not authorized"):
        await (await trusted.take(queue, 3, PLENTY)).commit("forbidden", numbered(1))
    with pytest.raises(Refused, match="not authorized") as refusal:
        await trusted.publish("forbidden", numbered(5))
    assert not refusal.value.accepted
    with pytest.raises(Refused, match="not authorized"):
        await trusted.declare("orders.new")
    ((wrong, _),) = await trusted.findings({"other": Service(sla=3, queue="forbidden")}, [])
    assert "not authorized to read" in wrong
    assert len(await empty(trusted, queue)) == 3


async def test_a_refused_broadcast_is_told_at_the_next(trusted):
    async def refused():
        try:
            await trusted.broadcast("forbidden", b"")
        except BrokerError as error:
            return str(error)

    assert "not authorized" in await until(refused)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"password": "hunter2"}, "password is invalid"),
        ({"ca": "stranger"}, "certificate verify failed"),
        ({"host": "localhost"}, "certificate verify failed"),
        ({"me": "stranger"}, "connect"),
        ({"me": None}, "connect"),
    ],
    ids=["password", "unknown broker", "other name", "unknown agent", "no certificate"],
)
async def test_a_bad_login_says_why_and_keeps_the_secret(guarded, wire, fault, cause):
    with pytest.raises(BrokerError, match=cause) as error:
        await connect(guarded(wire, **fault))
    assert "hunter2" not in str(error.value) and PASSWORD not in str(error.value)


async def test_the_other_protocols_port_is_named_as_such(home, monkeypatch):
    with pytest.raises(BrokerError, match="STOMP port"):
        await connect(Access("stomp", home.port).settings())
    monkeypatch.setattr(line, "TIMEOUT", 0.5)
    with pytest.raises(BrokerError, match="OpenWire port"):
        await connect(Access("tcp", home.stomp_port).settings())


async def test_five_crashes_leave_one_connection_and_all_that_was_confirmed(queue):
    with ActiveMQ() as server:
        await asyncio.to_thread(server.start)  # so that the pool's thread is in the count
        threads, heard, links = threading.active_count(), {}, {}
        for wire in ("stomp", "openwire"):
            access, heard[wire] = getattr(server, wire), []

            async def prepare(broker, wire=wire):
                await broker.declare(queue)
                await broker.listen(wire, heard[wire].append)

            urls = f"failover:({access.via(free_port()).url},{access.url})"
            links[wire] = Link(BrokerSettings.model_validate({"url": urls}), prepare)
        running = [asyncio.create_task(link.run()) for link in links.values()]
        for _ in range(5):
            brokers = [await link.up() for link in links.values()]
            for broker in brokers:
                await broker.publish(queue, numbered(10))
                await (await broker.take(queue, 4, PLENTY)).commit(queue, numbered(1))
            held = [await broker.take(queue, 3, PLENTY) for broker in brokers]
            server.kill()
            for batch in held:
                with pytest.raises(BrokerError):
                    await batch.commit(queue, [])
            await asyncio.to_thread(server.start)
        for wire, link in links.items():
            broker = await link.up()
            for body in (b"one", b"two"):
                await broker.broadcast(wire, body)
            await until(lambda wire=wire: b"two" in heard[wire])
            assert heard[wire] == [b"one", b"two"]
            assert (await sample(broker, queue)).depth == 5 * 2 * (10 - 4 + 1)
        ports = [c.raddr.port for c in psutil.Process().net_connections() if c.raddr]
        assert (ports.count(server.port), ports.count(server.stomp_port)) == (1, 1)
        assert threading.active_count() <= threads + 1  # the pool may have grown by one
        for task in running:
            task.cancel()
        await asyncio.wait(running)


async def test_heartbeats_keep_an_idle_holder_and_find_a_dead_link(home, join, queue, monkeypatch):
    monkeypatch.setattr(line, "BEAT", 0.25)
    checker = await join(home, "openwire", queue)
    await checker.publish(queue, numbered(4))

    async def hold_then_lose(access):
        with Proxy(access.port) as link:
            broker = await connect(access.via(link.port).settings())
            batch = await broker.take(queue, 2, PLENTY)
            await asyncio.sleep(line.BEAT * line.SILENT_BEATS * 1.5)
            await batch.commit(queue, [])
            link.cut("both")
            assert "silent" in await broker.lost()
            await broker.close()

    await asyncio.gather(hold_then_lose(home.stomp), hold_then_lose(home.openwire))
    await shows(checker, queue, depth=0, in_flight=0)


async def test_without_statistics_the_cure_is_named_and_no_queue_is_left(join, monkeypatch):
    monkeypatch.setattr(statistics, "FIRST_ANSWER", 0.2)
    with ActiveMQ(statistics=False) as server:
        for wire in ("stomp", "openwire"):
            broker = await join(server, wire, "orders")
            found = await sample(broker, "orders")
            assert (found.depth, found.missing) == (None, False)
            assert "<statisticsBrokerPlugin/>" in found.problem
            with pytest.raises(Refused, match="statisticsBrokerPlugin"):
                await broker.publish("orders", numbered(1))
        queues = []
        watcher = await join(server, "stomp")
        await watcher.listen("ActiveMQ.Advisory.Queue", queues.append)  # it replays those there
        await watcher.declare("last")
        await until(lambda: queues and b"last" in queues[-1])
        assert len(queues) == 2 and b"orders" in queues[0]

        server.kill()
        server.statistics, server.xstream = True, False
        server.start()
        broker = await join(server, "stomp")
        await broker.watch_waits("orders", print)
        assert "xstream.jar" in (await sample(broker, "orders")).problem


async def test_a_full_store_is_an_alarm_that_blocks_neither_samples_nor_takes(join, queue):
    with ActiveMQ(store="1 mb") as server:
        brokers = [await join(server, wire, queue) for wire in ("stomp", "openwire")]
        await brokers[0].publish(queue, numbered(1, size=2**21))
        for broker in brokers:
            await until(lambda broker=broker: alarm(broker))
            with pytest.raises(Refused, match="store limit"):
                await broker.publish(queue, numbered(2))
            assert (await sample(broker, queue)).depth == 1
        assert len(await empty(brokers[1], queue)) == 1


async def alarm(broker):
    return (await broker.health()).alarm
