"""The rights that docs/rabbitmq.md lists are enough, and the lack of one is named."""

from dataclasses import replace

import pytest

from brokers.port import BrokerError, Refused
from config.settings import Service
from tests.brokers.rabbitmq.application import PLENTY, move, requests, sample
from tests.waiting import until

AGENT = {
    "configure": r"^shedder\.",
    "write": r"^(shedder\..*|amq\.default|orders|DLQ\.orders)$",
    "read": r"^(shedder\..*|orders|DLQ\.orders)$",
}
PEER = {"configure": "^$", "write": r"^shedder\.(health|inbox\..*)$", "read": "^$"}


async def test_an_agent_needs_no_more_than_these_rights(app, kind):
    broker = await app.agent(app.server.site(app.vhost, "least", permissions=AGENT))
    peer = await app.agent(app.server.site(app.vhost, "peer", tags="", permissions=PEER))
    app.queue(kind, "orders")
    app.queue(kind, "DLQ.orders")
    app.channel.queue_bind("orders", "amq.topic", "#")
    app.send("order.new", b"1", exchange="amq.topic")
    app.send("DLQ.orders", b"2")
    heard = []
    await broker.listen("shedder.health", heard.append)
    await broker.temporary(heard.append)
    await peer.broadcast("shedder.health", b"report")
    await broker.declare("shedder.parked.orders")
    for source in ("orders", "DLQ.orders"):
        seen = await sample(broker, source)
        assert (seen.depth, seen.problem) == (1, None)
        await move(broker, source, "shedder.parked.orders")
    await move(broker, "shedder.parked.orders", "orders")
    assert app.bodies("orders") == [b"1", b"2"]
    assert await broker.delete("shedder.parked.orders")
    assert await until(lambda: heard) == [b"report"]

    async def memory():
        return (await broker.health()).memory

    await until(memory)
    assert await broker.findings({"orders": Service(sla=3, queue="orders")}, []) == []


async def test_a_missing_right_is_named(app):
    nothing = dict.fromkeys(AGENT, "^$")
    broker = await app.agent(app.server.site(app.vhost, "none", "management", nothing))
    await (await app.agent()).listen("shedder.health", print)
    app.send(app.queue(name="orders"))
    for attempt in (
        lambda: broker.take("orders", 1, PLENTY),
        lambda: broker.publish("orders", requests(b"1")),
        lambda: broker.declare("shedder.outbox.main"),
        lambda: broker.listen("shedder.health", print),
        lambda: until(lambda: broker.broadcast("shedder.health", b"")),
    ):
        with pytest.raises(Refused, match="refused for user 'none'"):
            await attempt()
    ((_, cure),) = await broker.findings({}, [])
    assert "monitoring tag" in cure


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"login": "shedder:hunter2@"}, "Login was refused"), ({"path": "/nowhere"}, "nowhere")],
)
async def test_a_wrong_login_or_virtual_host_is_named(app, change, cause):
    with pytest.raises(BrokerError, match=cause) as error:
        await app.agent(replace(app.access, **change))
    assert "hunter2" not in str(error.value)


async def test_an_unreadable_queue_and_an_auto_ack_consumer_are_found_untouched(app, kind):
    for queue in ("orders", "secret", "DLQ.orders"):
        app.queue(kind, queue)
    app.send("orders", b"1")
    app.channel.basic_qos(prefetch_count=5)
    app.channel.basic_consume("DLQ.orders", print, auto_ack=True)
    broker = await app.agent(app.server.site(app.vhost, "least", permissions=AGENT))
    services = {queue: Service(sla=3, queue=queue) for queue in ("orders", "secret", "DLQ.orders")}

    async def both():
        found = [what for what, _ in await broker.findings(services, [])]
        return len(found) > 1 and found

    unreadable, automatic = await until(both)
    assert "read access to queue 'secret'" in unreadable
    assert "DLQ.orders uses automatic acknowledgement" in automatic
    assert not app.channel.basic_get("orders")[0].redelivered
    seen = await broker.sample(["orders", "DLQ.orders"])
    assert [each.auto_ack for each in seen.values()] == [False, True]
    assert "automatic acknowledgement" in seen["DLQ.orders"].problem
