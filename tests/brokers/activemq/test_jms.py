"""A real JMS client sends, the adapters move, and the same client says what arrived."""

import pytest
from msgspec.structs import replace

from tests.brokers.activemq.jms import EVERY_KIND, assert_unchanged
from tests.brokers.activemq.moves import PLENTY, empty, move, numbered, sample, shows
from tests.waiting import until

SAFE_OVER_STOMP = ["text", "bytes", "compressed-bytes", "empty-bytes", "transient", "headers"]


@pytest.fixture
async def pair(home, away, join, queue):
    return await join(home, "openwire", queue), await join(away, "openwire", queue)


async def test_every_kind_of_message_survives_a_move(home, away, jms, pair, queue):
    sent = await jms.send(home, queue, EVERY_KIND)
    assert await move(*pair, queue) == []
    arrived = await jms.receive(away, queue, len(sent))
    assert_unchanged(sent, arrived)
    assert {(m[".shed"], m[".shed_hops"]) for m in arrived} == {("Boolean:true", "Integer:1")}


async def test_there_and_back_twice_is_no_duplicate_to_either_broker(home, jms, pair, queue):
    sent = await jms.send(home, queue, EVERY_KIND)
    for source, target in (pair, pair[::-1]) * 2:
        assert await move(source, target, queue) == []
    assert_unchanged(sent, await jms.receive(home, queue, len(sent)))
    await shows(pair[0], queue, depth=0, in_flight=0)


async def test_numeric_selectors_match_after_a_move(home, away, jms, pair, queue):
    await jms.send(home, queue, ["text", "number"])
    await move(*pair, queue)
    (found,) = await jms.receive(away, queue, 1, "n > 40 AND shed_hops < 2 AND shed = TRUE")
    assert found[".specimen"] == "String:number"


@pytest.mark.parametrize(
    "route", [("stomp", "stomp"), ("stomp", "openwire"), ("openwire", "stomp")], ids="-to-".join
)
async def test_what_stomp_would_damage_stays_whole_at_home(home, away, jms, join, queue, route):
    source, target = await join(home, route[0], queue), await join(away, route[1], queue)
    names, moving = EVERY_KIND, set(SAFE_OVER_STOMP)
    if route[0] == "openwire":
        moving = moving - {"compressed-bytes"} | {"empty-text"}
    sent = dict(zip(names, await jms.send(home, queue, names), strict=True))
    reasons = await move(source, target, queue)
    assert len(reasons) == len(names) - len(moving), reasons
    assert_unchanged([sent[n] for n in moving], await jms.receive(away, queue, len(moving)))
    stayed = [m | {"deliveries": "1"} for m in await jms.receive(home, queue, len(reasons))]
    assert_unchanged([sent[n] for n in names if n not in moving], stayed, slack_ms=0)


async def test_handing_back_over_openwire_never_counts_as_a_delivery(home, jms, pair, queue):
    sent = await jms.send(home, queue, ["text", "map"])
    for _ in range(10):
        batch = await pair[0].take(queue, 2, PLENTY)
        assert len(batch.requests) == 2
        await batch.hand_back()
    assert await jms.receive(home, queue, 2) == sent


async def test_a_take_never_touches_the_requests_behind_it(home, jms, join, queue, wire):
    broker = await join(home, wire, queue)
    await broker.publish(queue, numbered(100))
    for _ in range(12):
        await (await broker.take(queue, 5, PLENTY)).commit(queue, numbered(0))
    assert {m["deliveries"] for m in await jms.receive(home, queue, 40)} == {"1"}
    await shows(broker, queue, depth=0, in_flight=0)


async def test_a_reply_matched_by_message_id_finds_its_requester(home, away, jms, pair, queue):
    await jms.ask(home, queue)
    (request,) = await empty(pair[0], queue)
    replies = []
    proxy = await pair[1].temporary(replies.append)
    await pair[1].publish(queue, [replace(request, reply_to=proxy)])
    await jms.serve(away, queue)
    await pair[0].publish(request.reply_to, await until(lambda: replies))
    assert await jms.answered(home, queue)


async def test_a_message_id_survives_a_return_home(home, jms, pair, queue):
    await jms.ask(home, queue)
    for source, target in (pair, pair[::-1]) * 2:
        assert await move(source, target, queue) == []
    await jms.serve(home, queue)
    assert await jms.answered(home, queue)


async def test_stomp_leaves_a_request_whose_id_matters(home, away, jms, join, queue):
    await jms.ask(home, queue)
    for wires in (("stomp", "openwire"), ("openwire", "stomp")):
        source, target = await join(home, wires[0]), await join(away, wires[1], queue)
        (reason,) = await move(source, target, queue)
        assert "message id" in reason


async def test_groups_stay_and_do_not_stick_to_us(home, jms, join, queue, wire):
    broker = await join(home, wire, queue)
    sent = await jms.send(home, queue, ["grouped", "text", "grouped"])
    batch = await broker.take(queue, 3, PLENTY)
    assert len(batch.requests) == 1
    grouped = await jms.receive(home, queue, 2)  # while we still hold our batch
    assert [m["timestamp"] for m in grouped] == [sent[0]["timestamp"], sent[2]["timestamp"]]
    assert {(m[".JMSXGroupID"], m["deliveries"]) for m in grouped} == {("String:customer-1", "1")}


async def test_the_consumers_prefetch_is_reported_while_they_are_there(home, jms, pair, queue):
    await jms.subscribe(home, f"{queue}?consumer.prefetchSize=7")
    await shows(pair[0], queue, consumers=1, prefetch=7)
    await jms.subscribe(home, queue)
    await shows(pair[0], queue, consumers=2, prefetch=1000)
    jms.disconnect()
    await shows(pair[0], queue, consumers=0, prefetch=None)


async def test_an_exclusive_consumer_keeps_its_queue_and_is_named(home, jms, join, queue, wire):
    broker = await join(home, wire, queue)
    await jms.subscribe(home, f"{queue}?consumer.exclusive=true&consumer.prefetchSize=1")
    await broker.publish(queue, numbered(5))
    assert [await empty(broker, queue) for _ in range(2)] == [[], []]
    await shows(broker, queue, depth=4)
    assert "exclusive consumer" in (await sample(broker, queue)).ordered
