"""A request arrives as it was sent, or `obstacle` says why it stays."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from brokers import wires
from brokers.wires import Plain
from model import Request
from tests.brokers.activemq.moves import MARKS, empty

texts = st.text(max_size=12) | st.text("az :\\\r\né日", max_size=12)
names = st.text("abc-_ é", min_size=1, max_size=6) | st.sampled_from(
    ["type", "receipt", "transaction", "content-length", "JMSPriority", "a:b", "selector", "id"]
)
values = texts | st.integers(-(2**63), 2**63 - 1) | st.booleans() | st.floats(allow_nan=False)
plains = st.builds(
    Plain,
    text=st.booleans(),
    headers=st.dictionaries(names, values, max_size=3) | st.dictionaries(names, texts, max_size=3),
    correlation_id=st.none() | texts,
    content_type=st.sampled_from([None, "application/json"]),
    type=st.none() | texts,
    message_id=st.sampled_from([None, "order-1"]),
    timestamp_ms=st.integers(1, 2**42),
)
requests = st.builds(
    lambda plain, text, raw, **fields: replace(
        wires.build(text.encode() if plain.text else raw, plain), **fields
    ),
    plains,
    texts,
    st.binary(max_size=300),
    persistent=st.booleans(),
    priority=st.integers(0, 9),
    reply_to=st.sampled_from([None, "answers", "topic://answers", "temp-queue://ID:a-1:1:1"]),
)


@pytest.fixture(scope="module")
def generated():
    found = []

    @settings(max_examples=400, suppress_health_check=list(HealthCheck))
    @given(requests)
    def collect(request):
        found.append(replace(request, marks=MARKS | {"shed_id": f"{len(found):04}"}))

    collect()
    return found


async def test_generated_requests_cross_real_brokers_unchanged(
    home, away, join, queue, wire, generated
):
    other = "stomp" if wire == "openwire" else "openwire"
    arrived = sent = generated
    for broker in (await join(home, wire, queue), await join(away, other, queue)):
        going = [
            (first, now)
            for first, now in zip(sent, arrived, strict=True)
            if not wires.obstacle(now, broker.wire)
        ]
        assert len(going) > 50
        sent = [first for first, _ in going]
        await broker.publish(queue, [now for _, now in going])
        # The broker keeps persistent and transient messages in separate lines.
        arrived = sorted(await empty(broker, queue), key=lambda r: r.marks["shed_id"])
        for before, after in zip(sent, arrived, strict=True):
            assert wires.describe(after) == wires.describe(before)
            assert replace(after, wire="plain", native=before.native, sent_at_ms=None) == before


def built(wire, body=b"", **plain):
    return wires.build(body, Plain(**plain), wire)


@pytest.mark.parametrize(
    ("request_", "target", "cause"),
    [
        (built("amqp", headers={"retries": 3}), "stomp", "'retries' would change its type"),
        (built("openwire", headers={"on": True}), "stomp", "'on' would change its type"),
        (built("amqp", headers={"transaction": "t"}), "stomp", "named 'transaction'"),
        (built("amqp", headers={"note": "x" * 11_000}), "stomp", "too long"),
        (built("amqp", headers={"mood": "😀"}), "openwire", "emoji"),
        (built("amqp", "😀".encode(), text=True), "openwire", "emoji"),
        (built("stomp", b"\xed\xa0\xbd\xed\xb8\x80", text=True), "amqp", "emoji"),
        (built("amqp", headers={"JMSXGroupID": "g"}), "openwire", "group"),
        (built("amqp", headers={"JMSXGroupID": "g"}), "stomp", "group"),
        (built("plain", headers={"n": 2**63}), "openwire", "Java long"),
        (built("stomp", headers={"CC": "audit"}), "amqp", "CC"),
        (built("openwire", correlation_id="x" * 256), "amqp", "255"),
        (Request(b"", priority=10), "openwire", "priority"),
        (replace(built("amqp", message_id="m"), reply_to="answers"), "openwire", "message id"),
    ],
)
def test_what_would_not_arrive_intact_is_named(request_, target, cause):
    assert cause in wires.obstacle(request_, target)


@pytest.mark.parametrize("source", ["plain", "amqp", "stomp", "openwire"])
@pytest.mark.parametrize("target", ["plain", "amqp", "stomp", "openwire"])
def test_text_with_text_headers_crosses_between_any_two_wires(source, target):
    plain = Plain(
        text=True,
        headers={"region": "eu"},
        correlation_id="c-1",
        content_type="text/xml",
        type="order",
        message_id="m-1",
        timestamp_ms=1_800_000_000_000,
    )
    request = wires.build("<žluť/>".encode(), plain, source)
    assert wires.obstacle(request, target) is None
    carried = wires.convert(request, target)
    assert (carried.wire, carried.body, wires.describe(carried)) == (target, request.body, plain)
