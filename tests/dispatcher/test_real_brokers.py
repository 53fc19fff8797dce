"""The same steps on RabbitMQ, and on ActiveMQ over STOMP and OpenWire."""

import asyncio
import time
from uuid import uuid4

import pika
import pytest
from msgspec.structs import replace
from pika.adapters.asyncio_connection import AsyncioConnection

from brokers import wires
from brokers.connect import connect
from dispatcher.addresses import WayBack
from dispatcher.listing import look
from model import names
from simulations.proxy import Proxy
from simulations.servers.activemq import ActiveMQ
from tests.dispatcher.fleet import flagged, running
from tests.waiting import until

PLAIN = wires.Plain(
    headers={"tenant": "acme"}, correlation_id="c-1", content_type="application/json", type="order"
)
REVIVE = {"source": "dead_letters", "reason": "expired"}


@pytest.fixture(scope="module")
def vhosts(rabbitmq_server):
    return {site: rabbitmq_server.site(f"dispatcher-{site}") for site in "ab"}


@pytest.fixture(scope="module")
def stock_activemq():
    """With one dead-letter queue for all, and ours to kill."""
    policies = """
    <policyEntry queue=">" expireMessagesPeriod="200"/>
    <policyEntry queue="unswept.>" expireMessagesPeriod="0"/>"""
    with ActiveMQ(policies=policies) as server:
        yield server


@pytest.fixture(params=["rabbitmq", "stomp", "openwire"])
def accesses(request):
    if request.param == "rabbitmq":
        return request.getfixturevalue("vhosts")
    return dict.fromkeys("ab", getattr(request.getfixturevalue("activemq_server"), request.param))


@pytest.fixture
async def pair(accesses):
    async with running(accesses) as nodes:
        yield nodes


@pytest.fixture
async def rabbits(vhosts):
    async with running(vhosts) as nodes:
        yield nodes


def declare(node, queue, **arguments):
    """A RabbitMQ queue with `x-` arguments."""
    arguments = {f"x-{name.replace('_', '-')}": value for name, value in arguments.items()}
    path = f"queues/dispatcher-{node.site}/{queue}"
    node.access.server.api("PUT", path, {"durable": True, "arguments": arguments})


def own_queue(node, **arguments):
    node.queue += ".own"
    declare(node, node.queue, **arguments)
    node.configure(queue=node.queue)


def expire_into(node, dead_letters, **arguments):
    declare(node, dead_letters, **arguments)
    own_queue(node, dead_letter_exchange="", dead_letter_routing_key=dead_letters)
    node.configure(dead_letters=dead_letters)


async def holds(node, count, queue=None):
    async def reached():
        return await node.depth(queue) == count

    await until(reached)


async def test_there_and_back_intact_and_then_no_further(pair):
    a, b = pair
    for node in pair:
        node.configure(max_hops=1, replies="ignore")
    bodies = [bytes(range(256)), b"", b"x" * 1_500_000]
    sent = [a.request(body, PLAIN, priority=4, reply_to="answers") for body in bodies]
    await a.client.publish(a.queue, sent)
    await a.shed(b, 3)
    assert (await b.shed(a, 3)).problem == "they have no hop left"
    await b.shed(a, 3, past_limit="home")
    assert (await a.shed(b, 3, past_limit="home")).problem == "they have no hop left"
    got = await a.read(3)
    assert [request.body for request in got] == bodies and await b.depth() == 0
    for request in got:
        assert replace(wires.describe(request), message_id=None, timestamp_ms=None) == PLAIN
        assert (request.priority, request.reply_to, request.persistent) == (4, "answers", True)
        assert (request.marks["shed_path"], request.marks["shed_hops"]) == ("a,b,a", 2)
    assert not flagged(got)


@pytest.fixture(params=["rabbitmq", "stomp", "openwire"])
def orderly(request):
    """ActiveMQ's sweep for expired messages can swap its own pages, so `unswept.*` has none."""
    if request.param == "rabbitmq":
        return request.getfixturevalue("vhosts")
    return dict.fromkeys("ab", getattr(request.getfixturevalue("stock_activemq"), request.param))


async def test_link_resets_lose_repeat_and_reorder_nothing(orderly):
    with Proxy(orderly["a"].port) as to_a, Proxy(orderly["b"].port) as to_b:

        def behind_proxies(node):
            node.wan = node.access.via({"a": to_a, "b": to_b}[node.site].port)
            node.settings["rescue_after"] = 120

        async with running(orderly, behind_proxies) as (a, b):
            for node in (a, b):
                node.queue = f"unswept.{node.agent}"
                await node.client.declare(node.queue)
                node.configure(queue=node.queue)
            sent = await a.fill(1500)  # ActiveMQ reads a queue in pages of 200 and 400
            # Cut once b has the parcel and before a hears of it, and once before b has it.
            for cut in (to_a, to_b, to_a):
                await until(lambda: a.post.peers["b"].connected and b.post.peers["a"].connected)
                cut.cut("both")
                await a.order(b, 250, "drain")
                if cut is to_a:
                    await holds(b, a.count("taken"))
                to_a.reset()
                to_b.reset()
                cut.heal()
                await a.settled()
            await a.shed(b, len(sent) - a.count("taken"), reason="drain")
            got = await b.read(len(sent))
            assert [request.body for request in got] == sent and not flagged(got)
            assert await a.depth() == 0


async def test_the_next_run_rescues_what_a_crash_left(pair):
    a, b = pair
    b.loses = lambda header: True
    sent = await a.fill(50)
    while a.count("taken") < 50:
        await a.order(b, 50)
    await a.restart()
    got = await a.read(50)
    assert sorted(r.body for r in got) == sorted(sent) and flagged(got) == 50
    await a.dispatcher.stop()
    await a.crash()
    assert await a.depth(names.outbox(a.agent)) == 0


async def test_a_misspelt_queue_is_named_and_not_created(pair):
    a, b = pair
    b.configure(queue=(misspelt := f"ordres.{b.agent}"))
    await a.fill(5)
    await a.shed(b, 5)
    assert [request.marks for request in await a.read(5)] == [{}] * 5
    assert misspelt in a.told("rescued")[0].problem
    assert (await b.client.sample([misspelt]))[misspelt].missing


async def test_life_already_spent_is_not_given_back(pair):
    a, b = pair
    amqp = a.client.wire == "amqp"
    began = time.time()
    # AMQP says nothing of the 20 s that it has waited; the others count them.
    await a.fill(1, life_ms=60_000 if amqp else 40_000)
    await a.shed("deferred", 1, wait=20)
    await a.shed(b, 1, source="deferred")
    [got] = await b.read(1)
    assert 39_000 - (time.time() - began) * 1000 <= got.life_ms <= 40_100


@pytest.mark.parametrize("address", ["named", "temporary"])
async def test_a_reply_finds_its_requester_after_the_helper_restarts(pair, address):
    a, b = pair
    heard = []
    if address == "named":
        await a.client.declare(reply_to := f"answers.{a.agent}")
        await a.client.consume(reply_to, lambda reply, _: heard.append(reply), 10)
    else:
        reply_to = await a.client.temporary(heard.append)
    await a.fill(1, reply_to=reply_to)
    await a.shed(b, 1)
    await b.crash()
    [request] = await b.read(1)
    assert request.reply_to != reply_to
    await b.client.publish(request.reply_to, [b.request(b"answer", PLAIN)])
    await b.start()
    await a.greet(b)
    [reply] = await until(lambda: heard)
    assert (reply.body, wires.describe(reply).correlation_id) == (b"answer", "c-1")


async def test_a_reply_to_a_vanished_requester_is_dropped(pair):
    a, b = pair
    requester = await connect(a.access.settings())
    await a.fill(1, reply_to=await requester.temporary(print))
    await a.shed(b, 1)
    await requester.close()
    await a.greet(b)
    connection = a.home.broker
    await b.fill(1, queue=(await b.read(1))[0].reply_to)
    await until(lambda: a.dispatcher.replies.dropped + a.dispatcher.replies.relayed)
    await b.dispatcher.stop()
    assert a.home.broker is connection and not b.dispatcher.problems()


@pytest.mark.parametrize("kind", ["classic", "quorum"])
async def test_a_full_queue_takes_what_fits_and_the_rest_comes_home(rabbits, kind):
    a, b = rabbits
    own_queue(b, queue_type=kind, max_length=10, overflow="reject-publish")
    sent = await a.fill(300)
    await a.shed(b, 300)
    there, here = await b.read(a.count("delivered")), await a.read(a.count("rescued"))
    assert sorted(r.body for r in there + here) == sorted(sent) and not flagged(here)
    assert len(there) >= 10


async def test_a_request_that_expires_everywhere_is_parked_by_our_own_count(rabbits):
    a, b = rabbits
    for node in rabbits:
        expire_into(node, f"dead.{node.agent}")
    await a.client.publish(a.queue, [a.request(b"late", PLAIN, life_ms=50, priority=3)])
    for node, to in [(a, b), (b, a), (a, b)]:
        await holds(node, 1, f"dead.{node.agent}")
        await node.shed(to, 1, **REVIVE)
    [entry] = await look(a.client, a.services["orders"], "parked", 5)
    assert (entry.reason, entry.hops) == ("expired", 2)
    [parked] = await a.read(1, names.parked(a.queue))
    assert wires.describe(parked).correlation_id == "c-1"
    assert (parked.life_ms, parked.marks["shed_life_ms"], parked.priority) == (None, 50, 3)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
async def test_other_queues_dead_letters_outlast_many_orders(rabbits, kind):
    a, b = rabbits
    expire_into(a, shared := f"dead.{uuid4().hex}", queue_type=kind)
    declare(a, other := f"other.{a.agent}", dead_letter_exchange="", dead_letter_routing_key=shared)
    await a.client.publish(other, [a.request(b"theirs", PLAIN, life_ms=1)])
    await holds(a, 1, shared)
    await a.fill(1, life_ms=1)
    await holds(a, 2, shared)
    for _ in range(25):
        await a.order(b, **REVIVE)
    await a.settled()
    assert a.count("delivered") == 1
    [theirs] = await a.read(1, shared)
    assert (theirs.body, theirs.marks, theirs.death.queue) == (b"theirs", {}, other)


@pytest.mark.parametrize("protocol", ["stomp", "openwire"])
async def test_expired_requests_on_activemq_are_revived_and_then_parked(activemq_server, protocol):
    async with running(dict.fromkeys("ab", getattr(activemq_server, protocol))) as (a, b):
        for node in (a, b):
            node.configure(dead_letters=f"DLQ.{node.queue}", max_hops=1)
        await a.client.publish(a.queue, [a.request(b"late", PLAIN, life_ms=100)])
        for node, to, outcome in [(a, b, "delivered"), (b, a, "parked")]:
            await asyncio.sleep(0.2)

            async def moved(node=node, to=to, outcome=outcome):
                await node.order(to, **REVIVE)
                return node.count(outcome)

            await until(moved)
        [parked] = await b.read(1, names.parked(b.queue))
        assert (parked.body, parked.life_ms, parked.marks["shed_hops"]) == (b"late", None, 1)


async def test_requests_and_replies_cross_between_the_two_brokers(vhosts, activemq_server):
    async with running({"a": vhosts["a"], "b": activemq_server.stomp}) as (a, b):
        heard = []
        await a.fill(1, reply_to=await a.client.temporary(heard.append))
        await a.shed(b, 1)
        await a.greet(b)
        [request] = await b.read(1)
        await b.client.publish(request.reply_to, [b.request(b"answer", PLAIN)])
        [reply] = await until(lambda: heard)
        assert (request.body, reply.body) == (b"0", b"answer")


async def test_a_reply_reaches_a_direct_reply_address(rabbits):
    a, b = rabbits
    opened = asyncio.get_running_loop().create_future()
    heard, direct = [], "amq.rabbitmq.reply-to"

    def ask(channel):
        channel.basic_consume(direct, lambda *reply: heard.append(reply[-1]), auto_ack=True)
        channel.basic_publish("", a.queue, b"question", pika.BasicProperties(reply_to=direct))

    closed = asyncio.Event()
    requester = AsyncioConnection(
        pika.URLParameters(a.access.url),
        on_open_callback=opened.set_result,
        on_close_callback=lambda *_: closed.set(),
    )
    (await opened).channel(on_open_callback=ask)
    try:
        await a.shed(b, 1)
        await a.greet(b)
        await b.client.publish((await b.read(1))[0].reply_to, [b.request(b"answer")])
        assert await until(lambda: heard) == [b"answer"]
    finally:
        requester.close()
        await closed.wait()


async def test_a_replayed_dead_letter_survives_a_restart_of_the_helpers_broker(
    vhosts, stock_activemq
):
    server = stock_activemq
    async with running({"a": vhosts["a"], "b": server.stomp}) as (a, b):
        expire_into(a, dead := f"dead.{a.agent}")
        fields = {"life_ms": 600_000, "priority": 7, "reply_to": "answers"}
        await a.client.publish(a.queue, [a.request(b"poison", PLAIN, **fields)])
        rejection = {"count": 1, "ackmode": "reject_requeue_false", "encoding": "auto"}
        a.access.server.api("POST", f"queues/dispatcher-a/{a.queue}/get", rejection)
        await holds(a, 1, dead)
        await a.shed(b, 1, source="dead_letters", reason="replay")
        server.kill()
        await until(lambda: b.home.broker is None)
        await asyncio.to_thread(server.start)
        [got] = await (await b.home.up()).browse(b.queue, 5)
    assert replace(wires.describe(got), message_id=None, timestamp_ms=None) == PLAIN
    assert (got.body, got.priority, WayBack.read(got.reply_to).address) == (b"poison", 7, "answers")
    assert got.life_ms > 400_000


async def test_a_shared_dlq_on_activemq_yields_ours_or_says_what_hides_them(stock_activemq):
    async with running(dict.fromkeys("ab", stock_activemq.stomp)) as (a, b):
        a.configure(dead_letters=(shared := "ActiveMQ.DLQ"), max_hops=0)

        async def expire(theirs, depth):
            await b.fill(theirs, life_ms=1)
            await holds(a, depth - 1, shared)
            await a.fill(1, life_ms=1)
            await holds(a, depth, shared)

        await expire(50, 51)
        await a.shed("queue", 1, **REVIVE)
        assert a.count("parked") == 1
        await expire(1000, 1051)
        assert "individualDeadLetterStrategy" in (await a.order("queue", 1, **REVIVE)).problem
        assert await a.depth(shared) == 1051
