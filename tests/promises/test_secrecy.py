"""TLS, keys, and what someone on the WAN can see."""

import asyncio
import random
from contextlib import closing, suppress
from dataclasses import replace

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from brokers.connect import connect
from simulations.servers.activemq import ActiveMQ
from simulations.servers.rabbitmq import RabbitMQ
from tests.shedder.fleet import KEY, collect


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, identity in {"server": "127.0.0.1", "client": "shedder"}.items():
        issued = authority.issue_cert(identity)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    key = serialization.load_pem_private_key((folder / "server.key").read_bytes(), None)
    own, ca = (
        x509.load_pem_x509_certificate((folder / f"{name}.pem").read_bytes())
        for name in ("server", "ca")
    )
    locked = serialization.BestAvailableEncryption(ActiveMQ.STORE_PASSWORD.encode())
    (folder / "keys.p12").write_bytes(
        pkcs12.serialize_key_and_certificates(b"server", key, own, None, locked)
    )
    (folder / "trust.p12").write_bytes(
        pkcs12.serialize_java_truststore([pkcs12.PKCS12Certificate(ca, b"ca")], locked)
    )
    return folder


@pytest.fixture(scope="module")
def guarded(certificates):
    """Brokers that demand a client certificate. RabbitMQ also wants a heartbeat each second."""
    with (
        ActiveMQ(tls=(certificates / "keys.p12", certificates / "trust.p12")) as activemq,
        RabbitMQ(config={"heartbeat": 1}, tls=certificates) as rabbitmq,
    ):
        yield rabbitmq, activemq


@pytest.mark.parametrize("wire", ["stomp", "openwire"])
async def test_a_fleet_on_tls_with_client_certificates(sites, guarded, certificates, wire):
    rabbitmq, activemq = guarded
    a = sites.rabbit("a", rabbitmq)
    files = {"ca": "ca.pem", "cert": "client.pem", "key": "client.key"}
    tls = {"tls": {key: str(certificates / name) for key, name in files.items()}}
    sites.access["b"] = getattr(activemq, wire)
    places = {
        "a": replace(a.access, scheme="amqps", port=rabbitmq.tls_port).section() | tls,
        "b": sites.access["b"].section() | tls,
    }
    for site in "ab":
        sites.write(site, broker=places[site], peers=places)
        sites.launch(site)
    await sites.meeting("a", "b")
    sites.clients["b"] = await connect(sites["b"].settings.broker)
    await sites.clients["b"].declare(sites.queue)
    await sites.consume("b", prefetch=20)
    sites.sent += a.fill(sites.queue, range(100))
    await sites.all_served()

    sites.write("a", broker=places["a"], peers={"b": sites.access["b"].url})
    await sites["a"].reload()
    await sites.until(lambda: "CERTIFICATE_VERIFY" in (sites["a"].fleet().peers[0].problem or ""))


async def test_a_throttle_that_holds_for_ten_heartbeats_costs_no_connection(sites, guarded):
    a, b = (sites.rabbit(site, guarded[0]) for site in "ab")
    sent, helper = a.fill(sites.queue, range(20)), b.serve(sites.queue)
    await sites.run(max_rate="6/min")
    reports = collect(sites["a"].reports)
    await sites.until(lambda: len(helper.served) >= 2, 60)
    await sites.stop("a")

    assert reports[-1].seq > 10 and all(report.connected for report in reports)
    assert "missed heartbeats" not in (guarded[0].folder / "output.log").read_text()
    rest = [a.get(sites.queue) for _ in range(a.depth(sites.queue))]
    assert helper.bodies + [body for _, _, body in rest] == sent
    assert not any(method.redelivered for method, _, _ in rest + helper.served)


async def test_keys_rotate_under_load_with_no_pause_refusal_or_copy(sites, rabbitmq_server):
    a, b = (sites.rabbit(site, rabbitmq_server) for site in "ab")
    sent, helper = a.fill(sites.queue, range(3000)), b.serve(sites.queue)
    service = {"max_rate": "500/s"}
    await sites.run(**service)
    moves, new = collect(sites["a"].moves), "another-key-" * 3
    for keys in ([KEY, new], [new, KEY], [new]):
        for site in "ab":
            sites.write(site, service, fleet_key=keys)
            assert not (await sites[site].reload()).error
            served = len(helper.served)
            await sites.until(lambda served=served: len(helper.served) > served + 20)
    await sites.until(lambda: len(helper.served) >= len(sent), 60)

    assert helper.bodies == sent
    assert "rescued" not in {moved.outcome for moved in moves}
    assert not any(why == "wrong_key" for site in "ab" for _, why in sites[site].refusals.counts)


async def test_no_request_crosses_a_plain_link_in_clear(sites, rabbitmq_server):
    a, b = (sites.rabbit(site, rabbitmq_server) for site in "ab")
    seen = {"a": bytearray(), "b": bytearray()}

    async def tap(site):
        async def copy(reader, writer, record):
            with closing(writer), suppress(ConnectionError):
                while data := await reader.read(2**16):
                    record(data)
                    writer.write(data)

        async def relay(reader, writer):
            back, onward = await asyncio.open_connection("127.0.0.1", rabbitmq_server.port)
            await asyncio.gather(copy(reader, onward, seen[site].extend), copy(back, writer, len))

        server = await asyncio.start_server(relay, "127.0.0.1", 0)
        await sites.stack.enter_async_context(server)
        return sites.access[site].via(server.sockets[0].getsockname()[1]).url

    taps = {site: await tap(site) for site in "ab"}
    for site in "ab":
        sites.write(site, peers=taps)
        sites.launch(site)
    # Noise does not compress, so packing alone would leave it readable.
    question, answer, header = (random.Random(seed).randbytes(3000) for seed in range(3))
    b.serve(sites.queue, answer=lambda channel, p, _: channel.basic_publish("", p.reply_to, answer))
    a.send(sites.queue, question, headers={"card": header}, reply_to=(answers := a.queue()))
    await a.holds(answers, 1)

    assert len(seen["b"]) > 6000 and len(seen["a"]) > 3000
    for secret in (question, answer, header, KEY.encode()):
        assert secret[-16:] not in seen["a"] + seen["b"]
