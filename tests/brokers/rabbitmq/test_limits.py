"""Length limits, delivery limits, and queues that must be left alone."""

import asyncio

import pytest

from brokers.port import BrokerError, NoSuchQueue, Refused
from brokers.rabbitmq import properties
from config.settings import Service
from tests.brokers.rabbitmq.application import PLENTY, requests, sample
from tests.waiting import until


@pytest.mark.parametrize("overflow", ["reject-publish", "drop-head"])
async def test_a_full_queue_refuses_and_loses_nothing(app, broker, kind, overflow):
    queue = app.queue(kind, max_length=3, overflow=overflow)
    app.send(queue, b"oldest")
    assert (await sample(broker, queue)).max_length == 3
    sent = [b"%d" % number for number in range(8)]
    with pytest.raises(Refused, match="full") as refusal:
        await broker.publish(queue, requests(*sent[:4]))
        await broker.publish(queue, requests(*sent[4:]))
    stored = app.bodies(queue)
    assert stored[0] == b"oldest"
    assert stored[1:] in (
        [sent[index] for index in sorted(refusal.value.accepted)],
        sent[:4] + [sent[4 + index] for index in sorted(refusal.value.accepted)],
    )


async def test_overlapping_publishes_do_not_push_out_the_oldest(app, broker):
    queue = app.queue(max_length=1500)
    app.send(queue, b"oldest")
    await sample(broker, queue, lambda seen: seen.max_length)
    calls = [broker.publish(queue, requests(*[b""] * 700)) for _ in range(3)]
    assert "drop its oldest" in str((await asyncio.gather(*calls, return_exceptions=True))[-1])
    assert app.get(queue)[2] == b"oldest"


async def test_limits_come_from_arguments_and_policies(app, broker, kind):
    app.policy("^orders", max_length=50, max_length_bytes=7000)
    seen = await sample(broker, app.queue(kind, max_length=80, max_length_bytes=6000))
    assert (seen.max_length, seen.max_bytes) == (50, 6000)


async def test_a_queue_deleted_under_us_is_named(app, broker, kind):
    queue = app.queue(kind)
    await broker.publish(queue, requests(b"1"))
    app.channel.queue_delete(queue)
    with pytest.raises(NoSuchQueue, match=queue):
        await broker.publish(queue, requests(b"2"))
    assert queue not in await broker.queues()


async def test_a_name_too_long_for_the_broker_is_a_missing_queue(broker):
    name = "q" * 256
    assert (await sample(broker, name)).missing
    for attempt in (
        broker.declare(name),
        broker.publish(name, requests(b"")),
        broker.take(name, 1, PLENTY),
    ):
        with pytest.raises(NoSuchQueue, match="255 bytes"):
            await attempt


@pytest.mark.parametrize("arguments", [{}, {"delivery_limit": 1}])
async def test_our_hand_backs_never_use_up_a_delivery_limit(app, arguments):
    queue = app.queue("quorum", **arguments)
    app.send(queue, b"kept", headers={"a": 1})
    for _ in range(5):
        broker = await app.agent()
        for _ in range(5):
            await app.holds(queue, 1)
            await (await broker.take(queue, 1, PLENTY)).hand_back()
        await broker.take(queue, 1, PLENTY)
        await broker.close()
    _, kept, body = app.get(queue)
    assert (body, kept.headers["a"], app.depth(queue)) == (b"kept", 1, 0)


async def test_taking_stops_across_runs_when_a_pinned_request_is_worn(app):
    queue = app.queue("quorum", delivery_limit=4)
    app.send(queue, b"pinned", user_id="admin")
    refusals = 0
    for _ in range(7):
        broker = await app.agent()
        try:
            await (await broker.take(queue, 1, PLENTY)).hand_back()
        except Refused:
            refusals += 1
    ((wrong, _),) = await broker.findings({"s": Service(sla=3, queue=queue)}, [])
    assert (refusals, "delivery limit" in wrong) == (4, True)
    assert app.get(queue)[1].user_id == "admin"
    await sample(broker, queue)
    app.send(queue, b"next")
    assert [r.body for r in (await broker.take(queue, 1, PLENTY)).requests] == [b"next"]


async def test_a_crash_loop_stops_taking_before_the_delivery_limit(app):
    queue = app.queue("quorum", delivery_limit=4)
    app.send(queue, b"fatal")
    with pytest.raises(Refused, match="delivery limit"):
        for _ in range(5):
            await app.holds(queue, 1)
            broker = await app.agent()
            await broker.take(queue, 1, PLENTY)
            broker._abort("killed")
    assert app.get(queue)[2] == b"fatal"


async def crash_while_receiving(app, queue, monkeypatch):
    broker = await app.agent()

    def crash(*_, **__):
        broker._abort("killed")
        raise BrokerError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(properties, "read", crash)
        await broker.take(queue, 1, PLENTY)


async def test_crashes_before_the_count_is_read_stop_taking_too(app, monkeypatch):
    queue = app.queue("quorum", delivery_limit=4)
    app.send(queue, b"fatal")
    for cause in ["killed"] * 2 + ["delivery limit"] * 4:
        with pytest.raises(BrokerError, match=cause):
            await crash_while_receiving(app, queue, monkeypatch)
        await app.holds(queue, 1)
    assert app.get(queue)[2] == b"fatal"


async def test_crashes_with_good_takes_between_them_do_not_add_up(app, monkeypatch):
    queue = app.queue("quorum", delivery_limit=4)
    for _ in range(3):
        app.send(queue, b"fine")
        with pytest.raises(BrokerError, match="killed"):
            await crash_while_receiving(app, queue, monkeypatch)
        await app.holds(queue, 1)
        broker = await app.agent()
        await (await broker.take(queue, 1, PLENTY)).commit(queue, [])
    assert await broker.queues() == [queue]


async def test_a_request_that_consumers_have_worn_moves_and_taking_goes_on(app, broker):
    queue = app.queue("quorum", delivery_limit=2)
    app.send(queue, b"worn")
    app.channel.basic_nack(app.channel.basic_get(queue)[0].delivery_tag)
    await app.holds(queue, 1)
    app.send(queue, b"next")
    await (await broker.take(queue, 1, PLENTY)).commit(queue, [])
    batch = await (await app.agent()).take(queue, 1, PLENTY)
    assert [request.body for request in batch.requests] == [b"next"]


async def test_a_pinned_request_that_others_wore_out_is_parked_and_not_dropped(app, broker):
    queue = app.queue("quorum", delivery_limit=1)
    app.send(queue, b"last chance", user_id="admin")
    app.channel.basic_nack(app.channel.basic_get(queue)[0].delivery_tag)
    await app.holds(queue, 1)
    await (await broker.take(queue, 1, PLENTY)).hand_back()
    _, kept, body = app.get(f"shedder.parked.{queue}")
    assert (body, app.depth(queue)) == (b"last chance", 0)
    assert "'admin'" in kept.headers["shed_parked_reason"]


async def test_a_worn_request_is_held_until_its_copy_has_room(app, broker):
    queue = app.queue("quorum", delivery_limit=0, max_length=1)
    app.send(queue, b"worn")
    batch = await broker.take(queue, 1, PLENTY)
    app.send(queue, b"filler")
    await batch.hand_back()
    assert app.get(queue)[2] == b"filler"
    assert await until(lambda: app.get(queue)[2]) == b"worn"


async def test_queues_that_depend_on_order_say_so(app, broker):
    single = app.queue(single_active_consumer=True)
    stream, exclusive = app.queue("stream"), app.queue()
    private = app.channel.queue_declare("", exclusive=True).method.queue
    app.send(stream, b"1")
    app.channel.basic_consume(exclusive, lambda *_: None, exclusive=True)
    assert "single active" in (await sample(broker, single)).ordered
    assert "stream" in (await sample(broker, stream)).ordered
    assert "exclusive" in (await sample(broker, private)).ordered
    with pytest.raises(Refused, match="stream"):
        await broker.take(stream, 1, PLENTY)
    assert "exclusive" in (await sample(broker, exclusive, lambda seen: seen.ordered)).ordered


async def test_a_policy_that_could_empty_the_outbox_is_refused(app, broker):
    app.policy(".*", message_ttl=60_000)
    with pytest.raises(Refused, match=r"policy house-rule gives shedder\.outbox\.main an expiry"):
        await broker.declare("shedder.outbox.main")
    service = Service(sla=3, queue=app.queue(), dead_letters="DLQ")
    found = await broker.findings({"orders": service}, ["shedder.outbox.main"])
    assert ["expiry" in found[0][0], "dead-letter exchange" in found[1][0]] == [True, True]


async def test_a_policy_that_limits_deliveries_from_the_outbox_is_refused(app, broker):
    app.queue("quorum", "shedder.outbox.main", delivery_limit=-1)
    await broker.declare("shedder.outbox.main")
    app.policy(".*", delivery_limit=5)
    with pytest.raises(Refused, match="a delivery limit"):
        await broker.declare("shedder.outbox.main")


async def test_a_length_policy_makes_our_queues_refuse_and_not_drop(app, broker):
    app.policy(".*", max_length=1)
    await broker.declare("shedder.outbox.main")
    with pytest.raises(Refused):
        await broker.publish("shedder.outbox.main", requests(b"1", b"2"))
    assert app.bodies("shedder.outbox.main") == [b"1"]
