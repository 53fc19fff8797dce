"""Dead letters, parking, replays and deferring."""

import pytest

from brokers.port import Refused
from dispatcher import dead_letters
from dispatcher.listing import look
from model import Death, Pick, Request, names
from tests.dispatcher.fleet import flagged
from tests.waiting import until

REVIVE = {"source": "dead_letters", "reason": "expired"}


@pytest.fixture
def a(sites):
    for node in sites:
        node.server.declare("DLQ")
        node.server.queues[node.queue].dead_letters = "DLQ"
        node.configure(dead_letters="DLQ")
    return sites[0]


def bury(node, body, reason="expired", queue=None, **fields):
    death = Death(queue or node.queue, reason, 60_000)
    node.server.queues["DLQ"].append(Request(body, death=death, **fields))


def lying_in(node, queue="DLQ"):
    return [entry.request for entry in node.server.queues[queue].ready]


def forbid_browsing(node):
    async def browse(*_):
        raise Refused("it has a delivery limit")

    node.home.broker.browse = browse


async def test_only_our_expired_requests_get_another_chance(a, sites):
    b = sites[1]
    bury(a, b"theirs", queue="other")
    bury(a, b"poison", "rejected")
    bury(a, b"ours", priority=7)
    bury(a, b"echo", marks={"shed_echo": "probe"})
    bury(a, b"their echo", queue="other", marks={"shed_echo": "probe"})
    before = lying_in(a)
    assert (await a.order(b, **REVIVE)).problem is None
    [got] = await b.read(1)
    assert (got.body, got.priority, got.marks["shed_reason"]) == (b"ours", 7, "expired")
    assert got.marks["shed_life_ms"] == 60_000 and got.life_ms > 30_000
    assert lying_in(a) == [before[0], before[1], before[4]] and len(a.echoes) == 1


async def test_a_request_that_expires_everywhere_is_parked_and_can_be_replayed(a, sites):
    b = sites[1]
    await a.fill(1, life_ms=20, priority=2, reply_to="answers")
    for node, to in [(a, "queue"), (a, b), (b, a)]:
        await until(lambda node=node: node.server.queues[node.queue].sample() and lying_in(node))
        await node.shed(to, 1, **REVIVE)
    [parked] = lying_in(b, names.parked(b.queue))
    assert (parked.life_ms, parked.priority, parked.marks["shed_hops"]) == (None, 2, 2)
    assert b.count("parked") == 1
    [entry] = await look(b.client, b.services["orders"], "parked", 10)
    assert (entry.reason, entry.hops) == ("expired", 2)
    assert entry.at == parked.marks["shed_parked_at"] / 1000

    await b.shed(a, 1, source="parked", reason="replay")
    await until(lambda: a.server.queues[a.queue].sample() and lying_in(a))
    [again] = lying_in(a)
    assert (again.marks["shed_hops"], again.reply_to) == (1, "answers")
    assert "shed_parked_at" not in again.marks and 20 <= again.death.life_ms < 1000


async def test_a_replay_takes_the_poison_that_it_asks_for(a):
    bury(a, b"expired")
    bury(a, b"poison", "rejected")
    bury(a, b"theirs", "rejected", queue="other")
    listed = await look(a.client, a.services["orders"], "dead_letters", 10)
    assert [entry.reason for entry in listed] == ["expired", "rejected"]
    replay = {"source": "dead_letters", "reason": "replay", "pick": Pick(reason="rejected")}
    await a.order("queue", **replay)
    assert (await a.order("queue", **replay)).problem is None
    assert await a.bodies(1) == [b"poison"]
    assert [request.body for request in lying_in(a)] == [b"expired", b"theirs"]


async def test_a_dead_letter_that_may_not_leave_waits_for_room_at_home(a, sites):
    bury(a, b"ours", marks={"shed_sites": "a"})
    assert "`sites`" in (await a.order(sites[1], **REVIVE)).problem
    await a.order("queue", **REVIVE)
    assert await a.bodies(1) == [b"ours"]


async def test_others_at_the_head_are_named_with_the_cure(a):
    for _ in range(dead_letters.DEEPEST):
        bury(a, b"theirs", queue="other")
    bury(a, b"ours")
    done = await a.order("queue", 5, **REVIVE)
    assert done.stuck and "its own dead-letter queue" in done.problem
    a.server.queues["DLQ"].pop()
    await a.order("queue", 5, **REVIVE)
    assert await a.bodies(1) == [b"ours"]


async def test_others_behind_a_delivery_limit_are_turned_once_and_never_handed_back(a):
    forbid_browsing(a)
    bury(a, b"theirs", queue="other")
    bury(a, b"ours")
    await a.order("queue", **REVIVE)
    assert await a.bodies(1) == [b"ours"]
    await a.settled()
    done = await a.order("queue", **REVIVE)
    assert done.stuck and "delivery-limit: -1" in done.problem
    assert [(r.body, r.marks) for r in lying_in(a)] == [(b"theirs", {})]
    assert a.server.queues["DLQ"].added == 3


async def test_deferred_requests_come_back_whole_with_their_age_and_life(a):
    await a.fill(3, life_ms=60_000, priority=5)
    sent_at = lying_in(a, a.queue)[0].sent_at_ms
    await a.shed("deferred", 2)
    assert [r.life_ms for r in lying_in(a, names.deferred(a.queue))] == [None, None]
    await a.shed("queue", 2, source="deferred")
    got = await a.read(3)
    assert [request.body for request in got] == [b"2", b"0", b"1"]
    assert got[1].marks.keys() == {"shed_enqueued_at", "shed_life_ms"} and got[1].priority == 5
    assert got[1].marks["shed_enqueued_at"] == sent_at and 30_000 < got[1].life_ms <= 60_000
    assert a.count("taken") == a.count("delivered") == 4


async def test_a_request_whose_life_ends_while_deferred_is_dead_lettered(a):
    await a.client.declare(names.deferred(a.queue))
    await a.fill(1, queue=names.deferred(a.queue), marks={"shed_expires_at": 1000})
    await a.shed("queue", 1, source="deferred")
    await until(lambda: a.server.queues[a.queue].sample() and lying_in(a))


async def test_a_clean_stop_returns_the_deferred_even_when_paused(a):
    sent = await a.fill(1200)
    await a.shed("deferred", 1200)
    a.dispatcher.paused = True
    await a.dispatcher.stop()
    got = await a.read(1200)
    assert [request.body for request in got] == sent and not flagged(got)


async def test_a_service_that_is_removed_gets_its_deferred_requests_back(a):
    sent = await a.fill(3)
    await a.shed("deferred", 3)
    a.dispatcher.configure({})
    assert await a.bodies(3) == sent
