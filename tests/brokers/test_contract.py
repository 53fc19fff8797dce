"""What `brokers/port.py` promises, checked through the port on every adapter."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from uuid import uuid4

import pytest
from msgspec.structs import replace

from brokers import memory, wires
from brokers.connect import WIRES, connect
from brokers.port import BrokerError, NoSuchQueue, Refused
from brokers.wires import Plain
from model import Request
from simulations.servers import Access, brokers_for
from simulations.servers.base import free_port
from tests.waiting import until

PLENTY = 2**24
KINDS = ["memory", "rabbitmq-classic", "rabbitmq-quorum", "activemq-stomp", "activemq-openwire"]


@dataclass
class Site:
    kind: str
    access: Access
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    broker: object = None

    async def connect(self):
        broker = await connect(self.access.settings())
        self.stack.push_async_callback(broker.close)
        return broker

    async def queue(self, count=0):
        """An application's queue, holding requests 0 to `count`."""
        name = f"orders-{uuid4().hex[:8]}"
        if self.kind.startswith("rabbitmq"):
            arguments = {
                "x-queue-type": self.kind.removeprefix("rabbitmq-"),
                "x-dead-letter-exchange": "",
                "x-dead-letter-routing-key": f"DLQ.{name}",
            }
            path = f"queues{self.access.path}/{name}"
            self.access.server.api("PUT", path, {"durable": True, "arguments": arguments})
        else:
            await self.broker.declare(name)
        if self.kind == "memory":
            memory.SERVERS[self.access.host].queues[name].dead_letters = f"DLQ.{name}"
        await self.broker.publish(name, numbered(range(count)))
        return name

    async def own_queue(self):
        name = f"shedder.outbox.{uuid4().hex[:8]}"
        await self.broker.declare(name)
        return name

    async def sample(self, queue):
        return (await self.broker.sample([queue]))[queue]

    async def shows(self, queue, **figures):
        async def seen():
            sample = await self.sample(queue)
            return all(getattr(sample, name) == value for name, value in figures.items())

        await until(seen)

    async def empty(self, queue, count):
        """Remove the `count` requests that the queue must hold."""
        await self.shows(queue, depth=count)
        batch = await self.broker.take(queue, count + 1, PLENTY)
        await batch.commit(queue, [])
        assert len(batch.requests) == count
        return batch.requests

    async def consumer(self, queue, prefetch):
        """An application's consumer, which acknowledges only when told to."""
        held = []
        broker = await self.connect()
        cancel = await broker.consume(queue, lambda *delivery: held.append(delivery), prefetch)
        return held, cancel


@pytest.fixture(scope="module")
def rabbitmq(rabbitmq_server):
    return rabbitmq_server.site("contract")


@pytest.fixture(scope="module", params=KINDS)
def access(request):
    if request.param == "memory":
        with brokers_for("memory", ["site"]) as sites:
            yield request.param, sites["site"]
    elif request.param.startswith("rabbitmq"):
        yield request.param, request.getfixturevalue("rabbitmq")
    else:
        server = request.getfixturevalue("activemq_server")
        yield request.param, getattr(server, request.param.removeprefix("activemq-"))


@pytest.fixture
async def site(access):
    site = Site(*access)
    async with site.stack:
        site.broker = await site.connect()
        yield site


def numbered(numbers, size=0):
    return [Request(str(number).encode().ljust(size)) for number in numbers]


def numbers(requests):
    return [int(request.body) for request in requests]


async def test_requests_arrive_in_order_and_are_counted_at_once(site):
    queue = await site.queue(30)
    assert (await site.sample(queue)).depth == 30
    assert numbers(await site.empty(queue, 30)) == list(range(30))
    assert site.broker.wire == WIRES[site.access.scheme]


async def test_overlapping_publishes_keep_their_order(site):
    queue = await site.queue()
    calls = [site.broker.publish(queue, numbered(range(n, n + 10))) for n in range(0, 100, 10)]
    await asyncio.gather(*calls)
    assert numbers(await site.empty(queue, 100)) == list(range(100))


async def test_publishing_to_a_missing_queue_creates_nothing(site):
    name = f"misspelt-{uuid4().hex}"
    with pytest.raises(NoSuchQueue, match=name) as refusal:
        await site.broker.publish(name, numbered(range(3)))
    assert not refusal.value.accepted
    with pytest.raises(NoSuchQueue, match=name):
        await site.broker.take(name, 1, PLENTY)
    with pytest.raises(NoSuchQueue, match=name):
        await site.broker.browse(name, 1)
    assert (await site.sample(name)).missing
    assert name not in await site.broker.queues()


async def test_one_sample_for_each_name(site):
    first, second = await site.queue(1), await site.queue(2)
    samples = await site.broker.sample([first, "absent-1", "absent-2", second])
    assert {name: (sample.depth, sample.missing) for name, sample in samples.items()} == {
        first: (1, False),
        "absent-1": (None, True),
        "absent-2": (None, True),
        second: (2, False),
    }
    assert {first, second} <= set(await site.broker.queues())
    assert (await site.broker.health()).alarm is None


async def test_a_queue_that_appears_is_noticed(site):
    name = f"shedder.late.{uuid4().hex}"
    assert (await site.sample(name)).missing
    await (await site.connect()).declare(name)
    await site.shows(name, missing=False, depth=0)


BODIES = [bytes(range(256)), b"", "žluťoučký 日本語".encode(), bytes(range(256)) * 4096]


async def test_bodies_and_properties_survive_a_move(site):
    queue, other = await site.queue(), await site.queue()
    odd = "odd name" if site.kind == "activemq-stomp" else "odd: name"  # it escapes only values
    plain = Plain(
        headers={"region": "eu", odd: "a\nb\\c"},
        correlation_id="c-1",
        content_type="application/x-order",
        type="order",
    )
    marks = {"shed": True, "shed_hops": 2, "shed_path": "a,b", "shed_enqueued_at": 2**41}
    sent = [
        replace(wires.build(body, plain), marks=marks, priority=4, reply_to=other, life_ms=60_000)
        for body in BODIES
    ]
    await site.broker.publish(queue, sent)
    await site.broker.publish(other, await site.empty(queue, len(sent)))
    arrived = await site.empty(other, len(sent))
    assert [request.body for request in arrived] == BODIES
    for request in arrived:
        seen = wires.describe(request)
        assert (seen.headers, seen.correlation_id, seen.content_type, seen.type, seen.text) == (
            plain.headers,
            "c-1",
            "application/x-order",
            "order",
            False,
        )
        assert (request.marks, request.marks["shed"]) == (marks, True)
        assert (request.priority, request.reply_to, request.persistent) == (4, other, True)
        assert 0 < request.life_ms <= 60_000
        assert (request.wire, request.death, request.pinned) == (site.broker.wire, None, None)


async def test_text_stays_text_and_transient_stays_transient(site):
    queue = await site.queue()
    request = wires.build("žluť 日本語".encode(), Plain(text=True))
    await site.broker.publish(queue, [replace(request, persistent=False)])
    (arrived,) = await site.empty(queue, 1)
    assert (arrived.body, arrived.persistent, arrived.life_ms) == (request.body, False, None)
    assert wires.describe(arrived).text


@pytest.mark.parametrize(("depth", "limit"), [(0, 5), (3, 5), (10, 4), (800, 700)])
async def test_take_gets_up_to_the_limit_from_the_head(site, depth, limit):
    queue = await site.queue(depth)
    batch = await site.broker.take(queue, limit, PLENTY)
    taken = min(depth, limit)
    assert numbers(batch.requests) == list(range(taken))
    await batch.commit(queue, [])
    assert numbers(await site.empty(queue, depth - taken)) == list(range(taken, depth))


async def test_take_stays_near_its_bytes_but_always_takes_one(site):
    queue = await site.queue()
    await site.broker.publish(queue, numbered(range(60), size=1000))
    one = await site.broker.take(queue, 60, 10)
    await one.commit(queue, [])
    some = await site.broker.take(queue, 60, 10_000)
    await some.commit(queue, [])
    assert numbers(one.requests) == [0]
    assert 5 <= len(some.requests) <= 20


async def test_large_bodies_behind_small_ones_do_not_burst_a_batch(site):
    queue = await site.queue(12)
    await site.broker.publish(queue, numbered(range(12, 40), size=50_000))
    batch = await site.broker.take(queue, 40, 100_000)
    await batch.commit(queue, [])
    taken = numbers(batch.requests)
    assert sum(len(request.body) for request in batch.requests) <= 250_000
    assert sorted(taken + numbers(await site.empty(queue, 40 - len(taken)))) == list(range(40))


async def test_commit_stores_parcels_and_removes_requests_for_good(site):
    queue, outbox = await site.queue(5), await site.own_queue()
    broker = await site.connect()
    batch = await broker.take(queue, 3, PLENTY)
    await batch.commit(outbox, numbered([100, 101]))
    await broker.close()
    assert numbers(await site.empty(outbox, 2)) == [100, 101]
    assert numbers(await site.empty(queue, 2)) == [3, 4]


async def test_commit_hands_back_those_named(site):
    queue, outbox = await site.queue(7), await site.own_queue()
    batch = await site.broker.take(queue, 5, PLENTY)
    await batch.commit(outbox, numbered([100]), hand_back=[1, 4])
    assert numbers(await site.empty(queue, 4)) == [1, 4, 5, 6]


async def test_a_failed_commit_returns_every_request(site):
    queue = await site.queue(4)
    batch = await site.broker.take(queue, 3, PLENTY)
    with pytest.raises(NoSuchQueue):
        await batch.commit(f"absent-{uuid4().hex}", numbered([100]))
    assert numbers(await site.empty(queue, 4)) == [0, 1, 2, 3]


async def test_hand_back_returns_requests_to_their_places(site):
    queue = await site.queue(6)
    await (await site.broker.take(queue, 4, PLENTY)).hand_back()
    assert numbers(await site.empty(queue, 6)) == list(range(6))


async def test_batches_held_together_are_settled_apart(site):
    queue = await site.queue(6)
    first = await site.broker.take(queue, 2, PLENTY)
    second = await site.broker.take(queue, 2, PLENTY)
    await second.commit(queue, [])
    await first.hand_back()
    assert numbers(await site.empty(queue, 4)) == [0, 1, 4, 5]


async def test_takes_that_race_with_consumers_lose_and_repeat_nothing(site):
    queue, seen, total = await site.queue(), [], 3000
    await site.broker.publish(queue, numbered(range(total)))
    held, _ = await site.consumer(queue, 200)

    async def everything_is_seen():
        while held:
            request, acknowledge = held.pop()
            seen.append(request)
            await acknowledge()
        batch = await site.broker.take(queue, 900, PLENTY)
        await batch.commit(queue, [])
        seen.extend(batch.requests)
        return len(seen) >= total

    await until(everything_is_seen, timeout=60)
    assert sorted(numbers(seen)) == list(range(total))


async def test_a_closed_connection_returns_what_it_held_and_then_only_fails(site):
    queue, outbox = await site.queue(5), await site.own_queue()
    broker = await site.connect()
    lost = asyncio.create_task(broker.lost())
    batch = await broker.take(queue, 2, PLENTY)
    held = []
    await broker.consume(queue, lambda *delivery: held.append(delivery), 2)
    await until(lambda: len(held) == 2)
    assert not lost.done()
    await broker.close()
    assert await lost
    for attempt in (
        lambda: batch.commit(outbox, numbered([100])),
        held[0][1],
        lambda: broker.publish(queue, numbered([9])),
        lambda: broker.take(queue, 1, PLENTY),
        lambda: broker.sample([queue]),
        lambda: broker.declare(queue),
        lambda: broker.broadcast("shedder.health", b""),
    ):
        with pytest.raises(BrokerError):
            await attempt()
    assert sorted(numbers(await site.empty(queue, 5))) == list(range(5))
    assert (await site.sample(outbox)).depth == 0


async def test_an_expired_request_says_where_it_died(site):
    queue = await site.queue()
    await site.broker.declare(dead := f"DLQ.{queue}")
    await site.broker.publish(queue, [Request(b"0", marks={"shed_hops": 1}, life_ms=50)])
    await site.shows(queue, depth=0)
    await site.shows(dead, depth=1)
    seen = await site.broker.browse(dead, 5, dead_from=queue)
    batch = await site.broker.take(dead, 5, PLENTY, dead_from=queue)
    for (request,) in (seen, batch.requests):
        assert (request.death.queue, request.death.reason) == (queue, "expired")
        assert (request.marks, request.life_ms) == ({"shed_hops": 1}, None)
    await batch.commit(queue, batch.requests)
    assert numbers(await site.empty(queue, 1)) == [0]


async def test_looking_costs_nothing(site):
    queue = await site.queue(3)
    for _ in range(25):
        await site.sample(queue)
        if site.kind == "rabbitmq-quorum":
            with pytest.raises(Refused, match="delivery limit"):
                await site.broker.browse(queue, 2)
        else:
            assert numbers(await site.broker.browse(queue, 2)) == [0, 1]
    assert numbers(await site.empty(queue, 3)) == [0, 1, 2]


async def test_our_own_queues_have_no_delivery_limit(site):
    queue = await site.own_queue()
    await site.broker.publish(queue, numbered(range(2)))
    await site.broker.declare(queue)
    for _ in range(25):
        await site.shows(queue, depth=2)
        await (await site.broker.take(queue, 2, PLENTY)).hand_back()
    assert numbers(await site.broker.browse(queue, 5)) == [0, 1]
    assert (await site.sample(queue)).max_length is None


async def test_delete_removes_only_an_empty_queue_without_consumers(site):
    queue = await site.queue(1)
    assert not await site.broker.delete(queue)
    await site.empty(queue, 1)
    _, cancel = await site.consumer(queue, 1)
    assert not await site.broker.delete(queue)
    await cancel()
    if site.kind == "activemq-stomp":  # STOMP has no frame that removes a queue
        assert not await site.broker.delete(queue)
        return
    await until(lambda: site.broker.delete(queue))
    assert (await site.sample(queue)).missing
    assert await site.broker.delete(queue)


async def test_an_address_exists_until_its_owner_has_gone(site):
    queue, owner = await site.queue(), await site.connect()
    address = await owner.temporary(print)
    found = [await site.broker.exists(each) for each in (queue, address, f"{queue}-not")]
    assert found == [True, True, False]
    await owner.close()

    async def gone():
        return not await site.broker.exists(address)

    await until(gone)


async def test_a_consumer_keeps_to_its_prefetch_and_acknowledges_in_any_order(site):
    queue = await site.queue(10)
    held, cancel = await site.consumer(queue, 3)
    await until(lambda: len(held) == 3)
    await site.shows(queue, depth=7, consumers=1)
    await held[1][1]()
    await until(lambda: len(held) == 4)
    assert numbers(request for request, _ in held) == [0, 1, 2, 3]
    await cancel()
    assert sorted(numbers(await site.empty(queue, 9))) == [0, *range(2, 10)]


@pytest.mark.parametrize("count", [5, 600])
async def test_our_takes_are_neither_consumers_nor_in_flight(site, count):
    queue = await site.queue(count + 2)
    batch = await site.broker.take(queue, count, PLENTY)
    held = await site.sample(queue)
    await batch.commit(queue, [])
    for sample in (held, await site.sample(queue)):
        assert (sample.depth, sample.consumers) == (2, 0)
        assert not sample.in_flight
        assert not sample.served


async def test_only_what_others_complete_is_served(site):
    queue = await site.queue(40)
    held, _ = await site.consumer(queue, 10)
    await until(lambda: len(held) == 10)

    async def counted():
        sample = await site.sample(queue)
        return sample.served is not None and sample

    before = (await until(counted)).served
    for _, acknowledge in held[:4]:
        await acknowledge()
    await site.shows(queue, depth=26)
    await (await site.broker.take(queue, 20, PLENTY)).commit(queue, [])
    await site.shows(queue, depth=6, consumers=1, in_flight=10, served=before + 4)
    assert (await site.sample(queue)).prefetch in (10, None)


async def test_a_reply_address_lasts_as_long_as_its_connection(site):
    broker, replies = await site.connect(), []
    address = await broker.temporary(replies.append)
    queue = await site.queue()
    await broker.publish(queue, [Request(b"0", reply_to=address)])
    (request,) = await site.empty(queue, 1)
    await site.broker.publish(request.reply_to, numbered(range(3)))
    await until(lambda: numbers(replies) == [0, 1, 2])
    await broker.close()

    async def gone():
        try:
            await site.broker.publish(request.reply_to, numbered([3]))
        except Refused as refusal:
            return isinstance(refusal, NoSuchQueue)

    await until(gone)
    assert (await site.sample(queue)).depth == 0


async def test_a_broadcast_reaches_all_who_listen_now_in_order(site):
    topic, first, second, elsewhere = f"shedder.topic.{uuid4().hex}", [], [], []
    await site.broker.listen(topic, first.append)
    await site.broker.listen(f"{topic}-2", elsewhere.append)
    sender = await site.connect()
    await sender.broadcast(topic, b"early")
    await until(lambda: first)
    await (await site.connect()).listen(topic, second.append)
    for body in BODIES:
        await sender.broadcast(topic, body)
    await until(lambda: len(first) == 5 and len(second) == 4)
    assert (first, second, elsewhere) == ([b"early", *BODIES], BODIES, [])


async def test_a_broadcast_to_nobody_does_no_harm(site):
    topic, heard = f"shedder.topic.{uuid4().hex}", []
    for _ in range(3):
        await site.broker.broadcast(topic, b"unheard")
    await site.queue(1)
    await site.broker.listen(topic, heard.append)

    async def hears():
        await site.broker.broadcast(topic, b"heard")
        return heard

    assert set(await until(hears)) == {b"heard"}


@pytest.mark.parametrize("scheme", ["amqp", "stomp", "tcp"])
async def test_an_unreachable_broker_is_an_error_without_the_password(scheme):
    with pytest.raises(BrokerError, match=r"(?i)refused|connect") as error:
        await connect(Access(scheme, free_port(), login="me:hunter2@").settings())
    assert "hunter2" not in str(error.value)
