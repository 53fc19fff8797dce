"""A moved request is compared, byte for byte, with a twin that never moved."""

import asyncio
import struct
import time

import pika
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from msgspec.structs import replace

from brokers import wires
from brokers.port import NoSuchQueue, Refused
from model import Death, Request
from tests.brokers.rabbitmq.application import PLENTY, Application, move, requests
from tests.waiting import until

MARKS = {"shed": True, "shed_hops": 1, "shed_origin": "zürich", "shed_enqueued_at": 2**41}


class Raw(pika.BasicProperties):
    """Properties as bytes, since pika's own encoding knows only some of the types."""

    def __init__(self, raw=b""):
        super().__init__()
        self.raw = raw

    def encode(self):
        return [self.raw]

    def decode(self, encoded, offset=0):
        self.raw = bytes(encoded[offset:])
        return self


def short(raw):
    return bytes([len(raw)]) + raw


def sized(raw):
    return len(raw).to_bytes(4) + raw


def exactly(width):
    return st.binary(min_size=width, max_size=width)


def tables(fields):
    names = st.sampled_from([b"shed_load", b"x-delay", b"ACC", b"", b"\xff"]) | st.binary(
        max_size=9
    )
    pairs = st.dictionaries(names.filter(lambda n: n not in (b"CC", b"BCC")), fields, max_size=5)
    return pairs.map(lambda table: sized(b"".join(short(n) + f for n, f in table.items())))


WIDTHS = {b"b": 1, b"B": 1, b"s": 2, b"u": 2, b"I": 4, b"i": 4, b"l": 8, b"T": 8, b"D": 5, b"V": 0}
finite = {"allow_nan": False, "allow_infinity": False}
scalars = st.one_of(
    *(exactly(width).map(letter.__add__) for letter, width in WIDTHS.items()),
    st.sampled_from([b"t\x00", b"t\x01"]),
    st.floats(width=32, **finite).map(lambda value: b"f" + struct.pack(">f", value)),
    st.floats(**finite).map(lambda value: b"d" + struct.pack(">d", value)),
    st.binary().map(lambda raw: b"S" + sized(raw)),
    st.binary().map(lambda raw: b"x" + sized(raw)),
)
fields = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: b"A" + sized(b"".join(items)))
        | tables(inner).map(b"F".__add__)
    ),
    max_leaves=6,
)
texts = st.binary(max_size=255).map(short)
PROPERTIES = [
    texts,
    texts,
    tables(fields),
    st.sampled_from([b"\x00", b"\x01", b"\x02"]),
    exactly(1),
    texts,
    texts | st.text(max_size=20).map(lambda text: short(text.encode())),
    st.integers(10**6, 2**32 - 1).map(lambda life: short(b"%d" % life)),
    texts,
    exactly(8),
    texts,
    st.nothing(),  # user_id
    texts,
    texts,
]


@st.composite
def property_bytes(draw):
    values = [draw(st.none() | strategy) for strategy in PROPERTIES]
    flags = sum(0x8000 >> place for place, value in enumerate(values) if value is not None)
    return flags.to_bytes(2) + b"".join(filter(None, values))


def test_any_properties_and_body_cross_unchanged(rabbitmq_server, monkeypatch, kind):
    monkeypatch.setitem(pika.spec.props, pika.BasicProperties.INDEX, Raw)
    app = Application(rabbitmq_server)
    source, target, twin = (app.queue(kind) for _ in range(3))

    def through_a_parcel(request):
        return msgpack.decode(msgpack.encode(request), type=Request)

    @settings(max_examples=100 if kind == "classic" else 30)
    @given(property_bytes(), st.binary() | st.sampled_from([b"\xce" * n for n in (131064, 131065)]))
    def crosses(raw, body):
        for queue in (source, twin):
            app.channel.basic_publish("", queue, body, Raw(raw))
        runner.run(move(broker, source, target, through_a_parcel))
        (_, moved, moved_body), (_, unmoved, _) = app.get(target), app.get(twin)
        assert (moved.raw, moved_body) == (unmoved.raw, body)

    with asyncio.Runner() as runner:
        broker = runner.run(app.agent())
        try:
            crosses()
        finally:
            runner.run(app.aclose())


async def test_marks_are_ordinary_headers_beside_the_publishers_own(app, broker):
    first, second, third = app.queue(), app.queue(), app.queue()
    own = {"shed_load": [1, None], "x-delivery-count": 7, "retries": 2**40}
    app.send(first, headers=own | {"shed_hops": ["not", "ours"]})
    await (await broker.take(first, 1, PLENTY)).hand_back()
    await move(broker, first, second, lambda request: replace(request, marks=MARKS))
    (again,) = await move(
        broker, second, third, lambda r: replace(r, marks=r.marks | {"shed_hops": 2})
    )
    assert again.marks == MARKS
    assert app.get(third)[1].headers == own | MARKS | {"shed_hops": 2}


async def test_cc_and_bcc_never_route_a_second_copy(app, broker, kind):
    source, target, cc, bcc = app.queue(kind), app.queue(kind), app.queue(), app.queue()
    app.send(source, b"plain")
    app.send(source, b"copied", headers={"CC": [cc], "BCC": [bcc]})
    app.send(source, b"plain too")
    await move(broker, source, target)
    arrived = [app.get(target) for _ in range(3)]
    assert [body for _, _, body in arrived] == [b"plain", b"copied", b"plain too"]
    assert arrived[1][1].headers == {"CC": [cc]}
    assert (app.depth(cc), app.depth(bcc)) == (1, 1)


async def test_the_routing_key_survives_moves_and_dead_lettering(app, broker):
    dead, target = app.queue(), app.queue()
    source = app.queue(dead_letter_exchange="", dead_letter_routing_key=dead)
    app.channel.queue_bind(source, "amq.topic", "order.#")
    app.send("order.eu.new", exchange="amq.topic")
    with pytest.raises(NoSuchQueue):
        await move(broker, source, "misspelt")
    await move(broker, source, target)
    app.send("order.us.new", exchange="amq.topic", expiration="0")
    await app.holds(dead, 1)
    await move(broker, dead, target, dead_from=source)
    assert [app.get(target)[0].routing_key for _ in range(2)] == ["order.eu.new", "order.us.new"]
    exchanges = {row["name"] for row in app.server.api("GET", f"exchanges/{app.vhost}")}
    assert {name for name in exchanges if name.startswith("shedder")} == {f"shedder.to.{target}"}


async def test_a_dead_letter_says_why_it_last_died(app, broker, kind):
    dead = app.queue()
    source = app.queue(kind, dead_letter_exchange="", dead_letter_routing_key=dead, max_length=1)
    app.send(source, b"1", expiration="20")
    await app.holds(dead, 1)
    (expired,) = await move(broker, dead, source, dead_from=source)
    assert (expired.death, expired.life_ms) == (Death(source, "expired", 20), None)
    assert expired.sent_at_ms / 1000 == pytest.approx(time.time(), abs=300)
    app.channel.basic_reject(app.channel.basic_get(source)[0].delivery_tag, requeue=False)
    await app.holds(dead, 1)
    app.send(source, b"2")
    app.send(source, b"3")
    await app.holds(dead, 2)
    seen = await broker.browse(dead, 5, source)
    assert [(r.body, r.death.reason) for r in seen] == [(b"1", "rejected"), (b"2", "overflow")]


async def test_another_users_id_pins_a_request_unless_we_may_impersonate(app, broker):
    source, target = app.queue(), app.queue()
    app.send(source, b"theirs", user_id="admin")
    app.send(source, b"free")
    batch = await broker.take(source, 2, PLENTY)
    theirs, free = batch.requests
    assert "impersonator" in wires.obstacle(theirs, "amqp")
    with pytest.raises(Refused, match="impersonator") as refusal:
        await broker.publish(target, [theirs, free])
    assert refusal.value.accepted == {1}
    await batch.commit(target, [], hand_back=[0])
    trusted = app.server.site(app.vhost, "trusted", tags="monitoring,impersonator")
    (moved,) = await move(await app.agent(trusted), source, target)
    assert moved.pinned is None
    assert [app.get(target)[1].user_id for _ in range(2)] == [None, "admin"]


async def test_headers_that_fill_a_frame_pin_a_request_and_end_no_connection(app, broker):
    source = app.queue()
    app.send(source, headers={"trace": "x" * 131_000})
    batch = await broker.take(source, 1, PLENTY)
    (request,) = batch.requests
    assert "frame" in request.pinned
    with pytest.raises(Refused, match="frame"):
        await batch.commit(source, [replace(request, marks=MARKS)])
    await broker.publish(source, requests(b"next"))
    assert app.bodies(source) == [b"", b"next"]


@pytest.mark.parametrize(
    "bad",
    [
        Request(b"", reply_to="amq.rabbitmq.reply-to"),
        Request(b"", reply_to="r" * 256),
        wires.build(b"", wires.Plain(headers={"CC": "text"})),
        wires.build(b"", wires.Plain(correlation_id="c" * 256)),
    ],
)
async def test_what_the_broker_would_object_to_is_refused_alone(app, broker, bad):
    queue = app.queue()
    with pytest.raises(Refused) as refusal:
        await broker.publish(queue, [Request(b"1"), bad, Request(b"2")])
    assert (refusal.value.accepted, app.bodies(queue)) == ({0, 2}, [b"1", b"2"])


async def test_a_body_past_the_brokers_limit_harms_no_other_queue(app, broker):
    queue, other, huge = app.queue(), app.queue(), bytes(2**24 + 1)
    refused, stored = await asyncio.gather(
        broker.publish(queue, requests(huge)),
        broker.publish(other, requests(b"1")),
        return_exceptions=True,
    )
    assert (type(refused), stored) == (Refused, None)
    with pytest.raises(Refused, match="16777216") as refusal:
        await broker.publish(queue, requests(huge, b"2"))
    assert (refusal.value.accepted, app.bodies(queue)) == ({1}, [b"2"])


async def test_a_direct_reply_address_can_be_answered(app, broker):
    queue, replies = app.queue(), []
    app.channel.basic_consume("amq.rabbitmq.reply-to", lambda *got: replies.append(got[3]), True)
    app.send(queue, reply_to="amq.rabbitmq.reply-to")
    (request,) = await broker.browse(queue, 1)
    await broker.publish(request.reply_to, requests(b"answer"))
    await until(lambda: app.connection.process_data_events() or replies == [b"answer"])
    assert await broker.exists(request.reply_to)
    app.disconnect()

    async def gone():
        return not await broker.exists(request.reply_to)

    await until(gone)


async def test_a_queue_that_cannot_be_looked_at_still_exists(app, broker):
    private = app.channel.queue_declare("", exclusive=True).method.queue
    assert [await broker.exists(name) for name in (private, "absent")] == [True, False]


async def test_only_what_another_wire_can_hold_may_cross_to_it(app, broker):
    queue = app.queue()
    app.send(queue, b"hi", content_type="text/plain", headers={"n": 1, "ok": True}, timestamp=5)
    app.send(queue, headers={"nested": {"a": 1}})
    app.send(queue, content_encoding="gzip")
    simple, nested, zipped = await broker.browse(queue, 3)
    assert wires.obstacle(simple, "openwire") is None
    assert wires.describe(simple) == wires.Plain(
        text=True, headers={"n": 1, "ok": True}, content_type="text/plain", timestamp_ms=5000
    )
    assert "nested" in wires.obstacle(nested, "openwire")
    assert "content_encoding" in wires.obstacle(zipped, "stomp")
    assert wires.obstacle(nested, "amqp") is None


def test_stored_properties_stay_readable():
    stored = Request(b"", "amqp", b"\x93\xc4\x03a/b\xc4\x04\x01nt\x01\xc4\x02id")
    assert wires.describe(stored) == wires.Plain(
        content_type="a/b", headers={"n": True}, message_id="id"
    )
