"""Generated requests are shed by agents, and compared with twins that never moved."""

import random
from collections import Counter

import pika
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.parcel import MAX_INLINE
from tests.brokers.rabbitmq.test_fidelity import WIDTHS, Raw, property_bytes

# AMQP's properties in order, with their widths. "short" and "long" ones state their own.
LAYOUT = {
    "content_type": "short",
    "content_encoding": "short",
    "headers": "long",
    "delivery_mode": 1,
    "priority": 1,
    "correlation_id": "short",
    "reply_to": "short",
    "expiration": "short",
    "message_id": "short",
    "timestamp": 8,
    "type": "short",
    "user_id": "short",
    "app_id": "short",
    "cluster_id": "short",
}
FIELD_WIDTHS = WIDTHS | {b"t": 1, b"f": 4, b"d": 8}
SIZES = [0, 131_064, 2**20 - 1, 2**20 + 1, MAX_INLINE]
OURS = {"shed", "shed_id", "shed_origin", "shed_enqueued_at", "shed_hops", "shed_path"}
OURS |= {"shed_reason", "shed_life_ms"}


def examples(strategy, count):
    found = []

    @settings(max_examples=count)
    @given(strategy)
    def keep(example):
        found.append(example)

    keep()
    return found


def bodies(count):
    """Each is different, and some are of the sizes at which frames and parcels end."""
    noise = random.Random(1).randbytes
    small = (b"%d " % n + noise(n % 50) + bytes(range(256)) for n in range(count - len(SIZES)))
    return [*small, *map(noise, SIZES)]


def cut(raw, width):
    if isinstance(width, str):
        prefix = 1 if width == "short" else 4
        width, raw = int.from_bytes(raw[:prefix]), raw[prefix:]
    return raw[:width], raw[width:]


def taken_apart(raw):
    """Each property, and each header but Shedder's, as the bytes that it was written in."""
    flags, rest, parts = int.from_bytes(raw[:2]), raw[2:], {}
    for place, (name, width) in enumerate(LAYOUT.items()):
        if flags & 0x8000 >> place:
            parts[name], rest = cut(rest, width)
    table = parts.pop("headers", b"")
    while table:
        name, table = cut(table, "short")
        letter = table[:1]
        value, table = cut(table[1:], FIELD_WIDTHS.get(letter, "long"))
        if name.decode(errors="replace") not in OURS:
            parts[name] = letter, value
    return parts


async def test_any_amqp_request_arrives_as_it_was_sent(sites, rabbitmq_server, kind, monkeypatch):
    monkeypatch.setitem(pika.spec.props, pika.BasicProperties.INDEX, Raw)
    a, b = (sites.rabbit(site, rabbitmq_server, kind) for site in "ab")
    twins = a.queue(kind)
    for raw, body in zip(examples(property_bytes(), 150), bodies(150), strict=True):
        for queue in (sites.queue, twins):
            a.channel.basic_publish("", queue, body, Raw(raw))
    unmoved, helper = a.serve(twins), b.serve(sites.queue)
    await sites.run(replies="ignore")
    await sites.until(lambda: len(helper.served) >= 150 == len(unmoved.served), 90)

    assert Counter(helper.bodies) == Counter(bodies(150))
    expected = {body: taken_apart(properties.raw) for _, properties, body in unmoved.served}
    for _, properties, body in helper.served:
        before, after = expected[body], taken_apart(properties.raw)
        assert 0 <= int(before.pop("expiration", 0)) - int(after.pop("expiration", 0)) < 120_000
        assert after == before


# ActiveMQ itself garbles a character beyond U+FFFF in a header as soon as it has stored it.
letters = st.characters(codec="utf-8", min_codepoint=1, max_codepoint=0xFFFF)
names = st.text(letters.filter(lambda letter: letter not in "\\:\r\n"), max_size=12)
values = st.text(letters, max_size=40)
stomp_headers = st.tuples(
    st.dictionaries(names.map(lambda name: f"x{name}x"), values, max_size=6),
    st.fixed_dictionaries(
        {"persistent": st.sampled_from(["true", "false"])},
        optional={
            "priority": st.integers(0, 9),
            "correlation-id": values,
            "type": values,
            "content-type": values,
            "reply-to": st.sampled_from(["/queue/answers", "/topic/answers"]),
        },
    ),
).map(lambda pair: pair[0] | pair[1])


def as_sent(frame):
    of_delivery = {"message-id", "destination", "subscription", "timestamp"}
    return {name: value for name, value in frame.headers.items() if name not in of_delivery | OURS}


@pytest.mark.parametrize("wire", ["stomp", "openwire"])
async def test_any_stomp_request_arrives_as_it_was_sent(sites, activemqs, wire):
    a, b = [await sites.activemq(s, getattr(m, wire)) for s, m in zip("ab", activemqs, strict=True)]
    producer, helper = sites.stomp(a), sites.stomp(b).serve(sites.queue)
    twins = f"twins.{sites.name}"
    texts = [f"{n} žluť 日本語".encode() for n in range(20)]
    for headers, body in zip(examples(stomp_headers, 120), texts + bodies(100), strict=True):
        for queue in (sites.queue, twins):
            producer.send(queue, body, headers, text=body in texts)
    unmoved = producer.serve(twins)
    await sites.run(replies="ignore")
    await sites.until(lambda: len(helper.frames) >= 120 == len(unmoved.frames), 90)

    assert Counter(helper.bodies) == Counter(texts + bodies(100))
    expected = {frame.body: as_sent(frame) for frame in unmoved.frames}
    for frame in helper.frames:
        assert as_sent(frame) == expected[frame.body]


async def test_a_request_past_the_size_limit_stays_whole_and_those_behind_it_move(
    sites, rabbitmq_server
):
    a, b = (sites.rabbit(site, rabbitmq_server) for site in "ab")
    large = random.Random(1).randbytes(MAX_INLINE + 1)
    a.send(sites.queue, large)
    small, helper = a.fill(sites.queue, range(3)), b.serve(sites.queue)
    await sites.run()
    await sites.says("a", "larger than 15 MiB")
    await sites.until(lambda: helper.bodies == small)
    await sites.stop("a")
    assert a.bodies(sites.queue) == [large]


@pytest.mark.parametrize("wire", ["stomp", "openwire"])
async def test_from_rabbitmq_to_activemq_and_back(sites, rabbitmq_server, activemqs, jms, wire):
    a = sites.rabbit("a", rabbitmq_server)
    b = await sites.activemq("b", getattr(activemqs[0], wire))
    sent = {"žluť 日本語".encode(): "text/plain", bytes(range(256)): "image/png"}
    common = {"correlation_id": "c-1", "type": "order", "priority": 7, "delivery_mode": 2}
    a.send(sites.queue, b"nested", headers={"path": [1, 2]})
    for body, content_type in [*sent.items()] * 2:
        a.send(sites.queue, body, content_type=content_type, headers={"tenant": "acme"}, **common)
    await sites.idle_consumers(jms, b, 10)
    await sites.run(sla="30s")
    job = await sites.drain("a")
    await sites.until(lambda: sites["a"].jobs.get(job.id).moved == 4)
    await sites.says("a", "path")
    await sites["a"].jobs.cancel(job.id, "the rest must stay")
    jms.disconnect()

    text, binary = await jms.receive(b, sites.queue, 2)
    assert (text["body"], binary["body"]) == (
        "String:<382>lu<357> <26085><26412><35486>",
        f"byte[]:{bytes(range(256)).hex()}",
    )
    for message in (text, binary):
        fields = [message[name] for name in ("correlation", "type", "priority", "mode", ".tenant")]
        assert fields == ["String:c-1", "String:order", "7", "2", "String:acme"]

    home = a.serve(sites.queue)
    await sites.drain("b")
    await sites.until(lambda: len(home.served) == 3)
    back = {body: properties for _, properties, body in home.served}
    assert back.pop(b"nested").headers == {"path": [1, 2]}
    for body, content_type in sent.items():
        assert {name: getattr(back[body], name) for name in common} == common
        assert (back[body].content_type, back[body].headers["tenant"]) == (content_type, "acme")
        assert back[body].headers.keys() - OURS == {"tenant"}
