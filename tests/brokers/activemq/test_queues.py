"""What both adapters make of a real broker's queues."""

import asyncio
import subprocess
from collections import Counter

import pytest
from msgspec.structs import replace

from brokers import wires
from brokers.activemq import line
from brokers.activemq.openwire import adapter as openwire
from brokers.activemq.stomp import adapter as stomp
from brokers.activemq.taking import committed
from brokers.port import BrokerError, NoSuchQueue, Refused
from brokers.wires import Plain
from config.settings import Service
from model import Request
from simulations.servers.base import program
from tests.brokers.activemq.moves import PLENTY, empty, numbered, sample, shows
from tests.waiting import until


async def test_a_thousand_grouped_requests_do_not_hide_those_behind(home, join, queue, wire):
    broker = await join(home, wire, queue)
    grouped = wires.build(b"grouped", Plain(headers={"JMSXGroupID": "g"}))
    await broker.publish(queue, [grouped] * 1000 + numbered(50))
    assert [int(request.body) for request in await empty(broker, queue)] == list(range(50))
    assert await empty(broker, queue) == []
    await shows(broker, queue, depth=1000)  # the broker's in-flight count settles after a take
    assert "message groups" in (await sample(broker, queue)).ordered


async def test_prefetched_requests_are_in_flight_and_cannot_be_taken(home, join, queue, wire):
    broker = await join(home, wire, queue)
    await broker.publish(queue, numbered(900))
    await (await join(home, wire)).consume(queue, lambda *_: None, 1000)
    await shows(broker, queue, depth=0, in_flight=900, consumers=1, head_age=0.0)
    assert await empty(broker, queue) == []


@pytest.mark.parametrize("leave", ["cancel", "close"])
async def test_acknowledgements_made_together_remove_those_and_no_others(
    home, join, queue, wire, leave
):
    broker, consumer, held = await join(home, wire, queue), await join(home, wire), []
    await broker.publish(queue, numbered(12))
    cancel = await consumer.consume(queue, lambda _, acknowledge: held.append(acknowledge), 12)
    await until(lambda: len(held) == 12)
    await held[5]()
    await shows(broker, queue, in_flight=11)
    for number in (10, 2, 1, 4, 6, 7, 9):
        await held[number]()
    await (cancel() if leave == "cancel" else consumer.close())
    await shows(broker, queue, depth=4, in_flight=0)
    assert [int(request.body) for request in await empty(broker, queue)] == [0, 3, 8, 11]


async def test_racing_a_consumer_loses_and_repeats_nothing(home, join, queue, wire):
    broker, seen, acknowledging = await join(home, wire, queue), [], []
    await broker.publish(queue, numbered(3000))
    await sample(broker, queue)

    def serve(request, acknowledge):
        seen.append(request)
        acknowledging.append(asyncio.create_task(acknowledge()))

    await (await join(home, wire)).consume(queue, serve, 1)
    taken = []
    while (await sample(broker, queue)).depth:
        batch = await broker.take(queue, 60, PLENTY)
        await batch.commit(queue, [], hand_back=range(50, 60))
        taken += batch.requests[:50]
    await until(lambda: len(seen) + len(taken) >= 3000)
    await shows(broker, queue, depth=0, in_flight=0, served=len(seen), ordered=None)
    assert taken and seen
    assert Counter(int(request.body) for request in taken + seen) == Counter(range(3000))


async def test_dying_just_before_the_commit_returns_every_request(home, join, queue, wire):
    checker, dying = await join(home, wire, queue, f"{queue}.out"), await join(home, wire)
    await checker.publish(queue, numbered(30))
    batch = await dying.take(queue, 20, PLENTY)
    kind = {"stomp": stomp, "openwire": openwire}[wire].Transaction
    with pytest.MonkeyPatch.context() as patch, pytest.raises(BrokerError, match="killed"):
        patch.setattr(kind, "commit", lambda self: self.line.end("killed") or self.line.expect())
        await batch.commit(f"{queue}.out", numbered(1))
    await shows(checker, queue, depth=30, in_flight=0, consumers=0)
    assert sorted(int(request.body) for request in await empty(checker, queue)) == list(range(30))
    assert (await sample(checker, f"{queue}.out")).depth == 0


async def test_the_broker_commits_nothing_after_an_unanswered_send_fails(home, join, queue, wire):
    """What lets a batch go without an answer for each request."""
    checker, sender = await join(home, wire, queue), await join(home, wire)
    transaction = sender._session.begin()
    transaction.stream(queue, numbered(2))
    transaction.stream("temp-queue://ID:gone-1:1:1", numbered(1))
    with pytest.raises(BrokerError):
        await committed(transaction, transaction.commit())
    await checker.publish(queue, [Request(b"later"), Request(b"still")])
    assert [request.body for request in await empty(checker, queue)] == [b"later", b"still"]


async def test_an_expired_request_comes_back_as_it_was_sent(home, join, queue, wire):
    broker, dead = await join(home, wire, queue, f"DLQ.{queue}"), f"DLQ.{queue}"
    plain = Plain(headers={"region": "eu"}, correlation_id="c-1")
    request = replace(wires.build(b"late", plain), priority=8, persistent=False, life_ms=50)
    await sample(broker, queue)
    await broker.publish(queue, [request])
    await shows(broker, dead, depth=1)
    await shows(broker, queue, depth=0, expired=1, served=0)
    (letter,) = await empty(broker, dead, dead_from=queue)
    assert (letter.death.queue, letter.death.reason, letter.life_ms) == (queue, "expired", None)
    assert 0 < letter.death.life_ms <= 50
    assert (letter.priority, letter.persistent, letter.pinned) == (8, False, None)
    assert replace(wires.describe(letter), timestamp_ms=None) == plain

    await broker.publish(queue, [replace(letter, life_ms=50)])  # and it can expire again
    await shows(broker, dead, depth=1)


async def test_a_shared_dead_letter_queue_is_read_by_first_queue(away, join, queue, wire):
    mine, other = f"shared.{queue}' OR 'a'='a", f"shared.{queue}"
    broker = await join(away, wire, mine, other, "ActiveMQ.DLQ")
    await empty(broker, "ActiveMQ.DLQ")
    for name in (other, mine):
        await broker.publish(name, [Request(name.encode(), life_ms=1)])
    await shows(broker, "ActiveMQ.DLQ", depth=2)
    assert [r.death.queue for r in await broker.browse("ActiveMQ.DLQ", 5, dead_from=mine)] == [mine]
    assert [r.body for r in await empty(broker, "ActiveMQ.DLQ", dead_from=mine)] == [mine.encode()]
    services = {"orders": Service(sla=3, queue=mine, dead_letters="ActiveMQ.DLQ")}
    ((_, cure),) = await broker.findings(services, [])
    assert "individualDeadLetterStrategy" in cure


@pytest.mark.parametrize("pattern", ["{},other", "{}.>", "{}.*", "{}?consumer.priority=9", " {}"])
async def test_a_name_that_the_broker_would_interpret_is_no_queue(home, join, queue, wire, pattern):
    broker, name = await join(home, wire, queue, f"{queue}.eu"), pattern.format(queue)
    before = await broker.queues()
    assert (await sample(broker, name)).missing
    with pytest.raises(NoSuchQueue):
        await broker.publish(name, numbered(1))
    with pytest.raises(NoSuchQueue):
        await broker.take(name, 1, PLENTY)
    with pytest.raises(Refused):
        await broker.declare(name)
    assert await broker.queues() == before


async def test_a_deleted_queue_is_not_made_again(home, join, queue, wire):
    broker = await join(home, wire, queue)
    await broker.publish(queue, numbered(1))
    await empty(broker, queue)
    assert await (await join(home, "openwire")).delete(queue)
    with pytest.raises(NoSuchQueue, match=queue):
        await broker.publish(queue, numbered(1))
    assert queue not in await broker.queues()


async def test_more_than_a_queues_memory_is_published_in_parts(away, join, queue, wire):
    broker = await join(away, wire, small := f"small.{queue}")
    await broker.publish(small, numbered(300, size=10_000))
    assert (await sample(broker, small)).depth == 300


async def test_a_full_queue_refuses_and_the_connection_lives_on(away, join, queue, wire):
    broker = await join(away, wire, small := f"unspooled.{queue}", queue)
    await broker.publish(small, numbered(1, size=2**20, persistent=False))
    await broker.publish(queue, numbered(3))
    with pytest.raises(Refused, match="memory limit") as refusal:
        await broker.publish(small, numbered(5))
    assert not refusal.value.accepted
    with pytest.raises(Refused, match="memory limit"):
        await (await broker.take(queue, 3, PLENTY)).commit(small, numbered(1))
    await shows(broker, small, depth=1)
    await shows(broker, queue, depth=3)


async def test_takes_over_stomp_move_on_before_the_broker_piles_up_subscriptions(
    home, join, queue, monkeypatch
):
    monkeypatch.setattr(stomp, "SUBSCRIPTIONS_A_CONNECTION", 4)
    opened, open_line = [], line.Line.open

    async def counted(self, *arguments):
        opened.append(self)
        await open_line(self, *arguments)

    monkeypatch.setattr(line.Line, "open", counted)
    broker = await join(home, "stomp", queue)
    await broker.publish(queue, numbered(20))
    batches = [await broker.take(queue, 1, PLENTY) for _ in range(12)]
    for batch in batches:
        await batch.commit(queue, [])
    assert len(opened) > 3
    assert [connection for connection in opened if not connection.ended.done()] == opened[:1]
    assert [int(request.body) for request in await empty(broker, queue)] == list(range(12, 20))


async def test_the_broker_does_not_keep_what_was_taken_over_stomp(home, join, queue, monkeypatch):
    def on_heap():
        command = [program("jmap"), "-histo:live", str(home.process.pid)]
        lines = subprocess.check_output(command, text=True).splitlines()
        return sum(int(row.split()[1]) for row in lines if row.endswith(".MessageDispatch"))

    monkeypatch.setattr(stomp, "BYTES_A_CONNECTION", 2**20)
    broker = await join(home, "stomp", queue)
    await broker.publish(queue, numbered(2000))
    before, taken = await asyncio.to_thread(on_heap), 0
    while taken < 2000:
        batch = await broker.take(queue, 200, PLENTY)
        await batch.commit(queue, [])
        taken += len(batch.requests)

    async def released():
        return await asyncio.to_thread(on_heap) - before < 600

    await until(released)


async def test_exact_waits_count_consumers_and_expiry_but_not_our_takes(away, join, queue, wire):
    broker = await join(away, wire, watched := f"watched.{queue}")
    waits, held = [], []
    await broker.watch_waits(watched, lambda *wait: waits.append(wait))
    await broker.publish(watched, numbered(3))
    await empty(broker, watched)
    await broker.publish(watched, [Request(b"late", life_ms=100)])
    await until(lambda: waits)
    moved = Request(b"moved", marks={"shed_enqueued_at": line.now_ms() - 3_600_000})
    await broker.publish(watched, [moved, Request(b"local")])
    await (await join(away, "stomp")).consume(watched, lambda *d: held.append(d), 5)
    await until(lambda: len(held) == 2)
    for _, acknowledge in held:
        await acknowledge()
    await until(lambda: len(waits) >= 3)
    (late, was_expired), (long, _), (short, _) = waits
    assert [expired for _, expired in waits] == [was_expired, False, False] and was_expired
    assert 0.05 <= late < 60 and 3600 <= long < 3660 and short < 60


async def test_nothing_is_kept_for_each_address_that_a_reply_went_to(home, join, queue, wire):
    broker = await join(home, wire, queue)
    await broker.publish(queue, numbered(1))
    assert not broker._sources and not broker._publishing


async def test_overlapping_samples_of_many_queues_each_see_the_latest(home, join, queue, wire):
    queues = [f"{queue}.{number}" for number in range(40)]
    broker = await join(home, wire, *queues)
    quiet = await broker.sample(queues)
    assert await broker.sample(queues) == quiet
    await broker.publish(queues[7], numbered(2))
    abandoned = asyncio.create_task(broker.sample(queues))
    await asyncio.sleep(0)
    abandoned.cancel()
    first, rest = await asyncio.gather(broker.sample(queues[:5]), broker.sample(queues[5:]))
    assert {name: s.depth for name, s in (first | rest).items() if s != quiet[name]} == {
        queues[7]: 2
    }
    await empty(broker, queues[7])
    assert await broker.sample(queues) == quiet


async def test_nothing_is_kept_for_a_sampled_queue_that_has_gone(home, join, queue, wire):
    broker = await join(home, wire, queue)
    await sample(broker, queue)
    await (await join(home, "openwire")).delete(queue)
    await broker.sample([queue, f"{queue}-never"])
    assert not broker._sources


async def test_a_cancelled_look_at_the_consumers_is_tried_again(home, jms, join, queue):
    broker = await join(home, "openwire", queue)
    await jms.subscribe(home, queue)
    look = asyncio.create_task(broker.consumed_over(queue))
    await asyncio.sleep(0)
    look.cancel()
    await asyncio.wait([look])
    assert await broker.consumed_over(queue) == "openwire"
