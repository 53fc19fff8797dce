"""Take, send, admit and rescue, with a fault at each step."""

import asyncio
import os
import random

import pytest
from msgspec.structs import replace

from brokers import memory, wires
from brokers.port import BrokerError, Refused
from dispatcher import courier, send
from dispatcher.windows import FIRST_REQUESTS
from model import Request, names
from tests.dispatcher.fleet import flagged
from tests.waiting import until


def kind(name):
    return lambda header: header.kind == name


def once(loses):
    """Lose only the first such frame."""
    seen = []

    def first(header):
        hit = loses(header) and not seen
        seen.extend([header] * hit)
        return hit

    return first


def outbox(node):
    sample = node.server.queues[names.outbox(node.me.agent)].sample()
    return sample.depth + sample.in_flight


def fail_publish(node, queue, *, stored):
    """The next publish to `queue` gets no answer, whether or not the broker stored it."""
    broker = node.home.broker
    publish = broker.publish

    async def failing(to, requests):
        if to != queue or not requests or requests[0].body == b"\0":
            return await publish(to, requests)
        broker.publish = publish
        if stored:
            await publish(to, requests)
        raise BrokerError("no confirm")

    broker.publish = failing


async def test_takes_the_head_and_accounts_for_it(sites):
    a, b, _ = sites
    sent = await a.fill(1300)
    await a.shed(b, 1200)
    assert await b.bodies(1200) == sent[:1200]
    assert await a.bodies(100) == sent[1200:]
    assert a.count("taken") == a.count("delivered") == b.count("admitted") == 1200
    assert {m.peer for m in a.told("delivered")} == {b.me}
    assert [m.taken_at for m in a.told("taken")] == [m.taken_at for m in b.told("admitted")]
    assert outbox(a) == 0


async def test_an_order_ends_when_the_queue_is_empty_or_unknown(sites):
    a, b, _ = sites
    assert (await a.order(b)).problem is None
    a.configure(queue="misspelt")
    assert "misspelt" in (await a.order(b)).problem
    a.dispatcher.configure({})
    assert (await a.order(b)).problem == "there is no such service"


async def test_keeps_to_the_helpers_size_limit(sites):
    a, b, _ = sites
    await a.client.publish(a.queue, [Request(bytes(100))] * 50)
    await a.order(b, max_bytes=1000)
    assert a.count("taken") == 10


@pytest.mark.parametrize("how", ["pause", "observe"])
async def test_takes_nothing_when_told_not_to(sites, how):
    a, b, _ = sites
    await a.fill(5)
    a.dispatcher.paused = how == "pause"
    a.configure(mode="observe" if how == "observe" else "act")
    await a.order(b)
    assert await a.depth() == 5 and not a.told("taken")


async def test_a_lost_parcel_is_sent_again_and_keeps_its_place(sites):
    a, b, _ = sites
    b.loses = once(kind("parcel"))
    sent = await a.fill(1500)
    await a.shed(b, 1500)
    got = await b.read(1500)
    assert b.lost and [request.body for request in got] == sent and not flagged(got)


async def test_a_lost_receipt_is_asked_for_without_a_second_copy(sites):
    a, b, _ = sites
    a.loses = once(kind("receipt"))
    await a.fill(10)
    await a.shed(b, 10)
    assert a.lost and await b.depth() == 10 and await a.depth() == 0
    assert not b.post.refusals.counts


async def test_a_replayed_parcel_or_receipt_has_no_effect(sites):
    a, b, _ = sites
    await a.fill(10)
    await a.shed(b, 10)
    for node in (b, a):
        for frame in list(node.frames):
            node.receive(frame)
    await until(lambda: b.post.refusals.counts["a", "replayed"])
    assert a.post.refusals.counts["b", "replayed"] >= 1
    assert await b.depth() == a.count("delivered") == 10


async def test_no_receipt_means_a_flagged_rescue_and_a_late_parcel_is_dropped(sites):
    a, b, _ = sites
    a.configure(rescue_after=0.3)
    b.loses = lambda header: True
    await a.fill(10)
    await a.shed(b, 10)
    b.receive(b.lost[0])
    await until(lambda: b.post.refusals.counts["a", "late"])
    got = await a.read(10)
    assert flagged(got) == a.count("rescued") == 10 and await b.depth() == 0
    assert (got[0].marks["shed_reason"], got[0].marks["shed_hops"]) == ("rescue", 1)
    assert "no receipt from b" in a.told("rescued")[0].problem


async def test_parcels_behind_a_rescued_one_are_still_admitted(sites):
    a, b, _ = sites
    a.configure(rescue_after=0.2)
    b.loses = lambda header: True
    await a.fill(20)
    await a.order(b, 10)
    a.configure(rescue_after=30)
    await a.order(b, 10)
    await until(lambda: a.count("rescued"))
    b.loses = lambda header: False
    await a.settled()
    assert await b.bodies(10) == [b"%d" % n for n in range(10, 20)]


async def test_the_flag_survives_a_later_hop(sites):
    a, b, _ = sites
    await a.fill(1, marks={"shed_maybe_duplicate": True})
    await a.shed(b, 1)
    assert flagged(await b.read(1))


async def test_a_restarted_helper_means_a_rescue_at_once(sites):
    a, b, _ = sites
    a.configure(rescue_after=600)
    await b.greet(a)
    b.loses = kind("parcel")
    await a.fill(10)
    await a.order(b)
    await until(lambda: b.lost)
    await b.restart()
    b.receive(b.lost[0])
    await b.greet(a)
    await a.settled()
    await until(lambda: b.post.refusals.counts["a", "late"])
    assert flagged(await a.read(10)) == 10 and await b.depth() == 0


async def test_a_crash_after_admit_leaves_one_unflagged_copy_with_the_same_id(sites):
    a, b, _ = sites
    a.loses = kind("receipt")
    await a.fill(10)
    await a.order(b)
    await until(lambda: a.lost)
    await a.restart()
    here, there = await a.read(10), await b.read(10)
    assert (flagged(here), flagged(there)) == (10, 0)
    assert [r.marks["shed_id"] for r in here] == [r.marks["shed_id"] for r in there]
    await until(lambda: outbox(a) == 0)
    assert [(m.order, m.peer) for m in a.told("rescued")] == [(None, b.me)]


@pytest.mark.parametrize("stored", [False, True])
async def test_an_unproven_take_is_never_sent(sites, stored):
    a, b, _ = sites
    await a.fill(10)
    fail_publish(a, names.outbox(a.me.agent), stored=stored)
    assert (await a.order(b)).problem == "no confirm"
    await until(lambda: outbox(a) == 0)
    assert flagged(await a.read(20 if stored else 10)) == 10 * stored
    assert not a.told("taken") and not b.frames


async def test_nothing_is_taken_while_the_outbox_cannot_be_written(sites):
    a, b, _ = sites
    await a.fill(10)
    a.home.broker.take = None
    a.server.alarm = "memory"
    assert "memory" in (await a.order(b)).problem


@pytest.mark.parametrize("stored", [False, True])
async def test_an_unconfirmed_admit_is_not_repeated(sites, stored):
    a, b, _ = sites
    await a.fill(10)
    fail_publish(b, b.queue, stored=stored)
    await a.shed(b, 10)
    assert flagged(await a.read(10)) == 10 and await b.depth() == 10 * stored


async def test_an_unconfirmed_return_is_repeated_with_a_flag(sites):
    a, b, _ = sites
    a.configure(max_hops=0)
    await a.fill(10)
    fail_publish(a, a.queue, stored=True)
    await a.shed(b, 10)
    assert flagged(await a.read(20)) == a.count("rescued") == 10


async def test_a_lost_home_connection_duplicates_nothing(sites):
    a, b, _ = sites
    a.loses = kind("receipt")
    await a.fill(10)
    await a.order(b)
    await until(lambda: a.lost)
    await a.home.broker.close()
    a.receive(a.lost[0])
    await a.settled()
    await until(lambda: a.home.broker and outbox(a) == 0)
    assert await a.depth() == 0 and await b.depth() == 10


@pytest.mark.parametrize(
    ("change", "why"),
    [({"queue": "misspelt"}, "misspelt"), ({"mode": "observe"}, "only observes")],
)
async def test_a_helper_that_cannot_serve_costs_no_hop_and_no_flag(sites, change, why):
    a, b, _ = sites
    b.configure(**change)
    await a.fill(10)
    await a.shed(b, 10)
    assert [request.marks for request in await a.read(10)] == [{}] * 10
    assert why in a.told("rescued")[0].problem and "misspelt" not in b.server.queues


async def test_an_unreachable_helper_costs_no_flag(sites, monkeypatch):
    a, b, _ = sites
    monkeypatch.setattr(send, "LEAVE_WITHIN", 0)
    a.post.remove_peer("b")
    await a.fill(10)
    await a.shed(b, 10)
    assert [request.marks for request in await a.read(10)] == [{}] * 10


async def test_a_drain_waits_for_its_link_and_keeps_the_order(sites, monkeypatch):
    a, b, _ = sites
    monkeypatch.setattr(send, "LEAVE_WITHIN", 0)
    peer = a.post.peers["b"].peer
    a.post.remove_peer("b")
    sent = await a.fill(20)
    await a.order(b, 10, "drain")
    a.post.add_peer("b", peer)
    await a.shed(b, 10, reason="drain")
    assert await b.bodies(20) == sent


async def test_only_the_refused_part_comes_home_and_is_not_tried_for_ever(sites):
    a, b, _ = sites
    b.server.queues[b.queue].max_length = 4
    sent = await a.fill(10)
    await a.shed(b, 10)
    assert (a.count("delivered"), b.count("admitted"), a.count("rescued")) == (4, 4, 6)
    await a.shed(b, 6)
    done = await a.shed(b, 6)
    assert (done.count, done.problem) == (6, "they have no hop left")
    home = await a.read(6)
    assert await b.bodies(4) + [request.body for request in home] == sent and not flagged(home)


async def test_a_rescue_that_home_refuses_keeps_the_parcel_and_says_why(sites):
    a, b, _ = sites
    b.configure(mode="observe")
    sent = await a.fill(10)
    queue = a.server.queues[a.queue]
    queue.max_length = 3
    await a.order(b, 10)
    assert "is full" in (await until(a.dispatcher.problems))["orders"]
    assert outbox(a) == 1
    queue.max_length = None
    await a.settled()
    assert await a.bodies(10) == sent and not a.dispatcher.problems()


@pytest.mark.parametrize("error", [BrokerError, Refused])
async def test_one_request_that_breaks_a_publish_does_not_hold_back_the_rest(
    sites, monkeypatch, error
):
    a, b, _ = sites
    monkeypatch.setattr(courier, "FIRST_RETRY", 0.001)
    publish = a.home.broker.publish

    async def choosy(queue, requests):
        if any(request.body == b"0" for request in requests):
            raise error("the whole batch failed")
        await publish(queue, requests)

    a.home.broker.publish = choosy
    a.configure(max_hops=0)
    await a.fill(8)
    await a.order(b, 8)
    await until(lambda: len(a.server.queues[a.queue].ready) == 7)
    assert outbox(a) == 1


async def test_parcels_in_flight_are_capped_for_each_helper(sites, monkeypatch):
    a, b, c = sites
    monkeypatch.setattr(courier, "MOST_IN_A_LANE", 1)
    b.loses = lambda header: True
    await a.fill(3000)
    await a.order(b, 3000)
    assert a.count("taken") == a.dispatcher.outbox()["orders"] == 500
    await a.order(c, 100)
    await c.read(100)


async def test_a_clean_stop_waits_for_receipts(sites):
    a, b, _ = sites
    a.loses = once(kind("receipt"))
    await a.fill(10)
    await a.order(b)
    await a.dispatcher.stop(30)
    assert (outbox(a), await a.depth(), await b.depth()) == (0, 0, 10)


async def test_a_clean_stop_returns_what_gets_no_receipt(sites):
    a, b, _ = sites
    b.loses = lambda header: True
    await a.fill(10)
    await a.order(b)
    await a.dispatcher.stop(0.3)
    assert outbox(a) == 0 and flagged(await a.read(10)) == 10


async def test_a_stopping_helper_turns_parcels_away(sites):
    a, b, _ = sites
    await b.dispatcher.stop()
    await a.fill(3)
    await a.shed(b, 3)
    assert not flagged(await a.read(3))


async def test_what_must_stay_goes_to_the_tail_unchanged(sites):
    a, b, _ = sites
    a.configure(stay_if={"region": "eu"})
    staying = a.request(b"eu", wires.Plain(headers={"region": "eu"}), priority=3)
    await a.client.publish(a.queue, [staying] * 1000)
    moving = await a.fill(50)
    await a.shed(b, 1050)
    assert await b.bodies(50) == moving
    assert [replace(r, sent_at_ms=None) for r in await a.read(1000)] == [staying] * 1000
    assert (a.count("taken"), a.count("done")) == (50, 1000)
    assert "stay_if" in a.told("done")[0].problem


async def test_a_pinned_request_keeps_its_place_and_the_order_is_stuck(sites):
    a, b, _ = sites
    await a.fill(1, pinned="it is a JMS map")
    await a.fill(2, first=1)
    done = await a.order(b)
    assert (done.stuck, done.count, done.problem) == (True, 1, "it is a JMS map")
    assert await b.bodies(2) == [b"1", b"2"] and await a.bodies(1) == [b"0"]


async def test_orders_given_together_hand_a_pinned_request_back_once(sites):
    a, b, c = sites
    await a.fill(1, pinned="it is a JMS map")
    take, takes = a.home.broker.take, []
    a.home.broker.take = lambda *how: takes.append(how) or take(*how)
    ends = await asyncio.gather(a.order(b), a.order(c), a.order("deferred"))
    assert len(takes) == 1 and {(m.stuck, m.problem) for m in ends} == {(True, "it is a JMS map")}


async def test_a_request_that_cannot_be_read_is_handed_back(sites):
    a, b, _ = sites
    a.configure(stay_if={"region": "eu"})
    await a.fill(1, native=b"\xc1")
    done = await a.order(b)
    assert done.stuck and "cannot be read" in done.problem and await a.depth() == 1


async def test_a_stale_report_from_an_old_run_does_not_block_later_parcels(sites):
    a, b, _ = sites
    await b.greet(a)
    await a.fill(3)
    await a.shed(b, 2)
    a.dispatcher.heard(replace(a.reports[0], member=replace(b.me, run="old")))
    await a.shed(b, 1)
    assert await b.depth() == 3


async def test_an_echo_is_removed_and_reported(sites):
    a, b, _ = sites
    await a.fill(1, marks={"shed_echo": "probe"})
    await a.order(b)
    assert [echo.marks for echo in a.echoes] == [{"shed_echo": "probe"}]
    assert await a.depth() == await b.depth() == 0


async def test_big_and_incompressible_bodies(sites):
    a, b, _ = sites
    sent = [os.urandom(size) for size in (0, 2**20, 100, 3 * 2**20, 2**20)]
    await a.client.publish(a.queue, [Request(body) for body in sent])
    await a.shed(b, 5)
    assert await b.bodies(5) == sent


@pytest.mark.parametrize("body", [b"\x02 from a newer version", b"\x01 not a parcel", b""])
async def test_an_unreadable_message_is_kept_in_the_outbox(sites, body):
    a, b, _ = sites
    await a.client.publish(names.outbox(a.me.agent), [Request(body)])
    assert "is kept in" in (await until(a.dispatcher.problems))[""]
    await a.fill(3)
    await a.shed(b, 3)
    assert outbox(a) == 1 and await b.depth() == 3


@pytest.mark.parametrize("seed", range(3))
async def test_random_faults_lose_nothing_and_leave_one_unflagged_copy(sites, seed):
    rng = random.Random(seed)
    for node in sites:
        node.configure(rescue_after=0.5, max_hops=100)
        node.loses = lambda header: rng.random() < 0.2
    sent = await sites[0].fill(2000)
    for _ in range(40):
        node, helper = rng.sample(sites, 2)
        ordering = asyncio.create_task(node.order(helper, rng.randint(1, 700)))
        for _ in range(2 + rng.randrange(12)):
            await asyncio.sleep(0)
        victim, fault = rng.choice((node, helper)), rng.random()
        if fault < 0.2:
            await victim.restart()
        elif fault < 0.3 and victim.home.broker:
            await victim.home.broker.close()
        elif fault < 0.4 and victim.home.broker:
            fail_publish(victim, victim.queue, stored=rng.random() < 0.5)
        await ordering
    await until(lambda: not any(map(outbox, sites)))
    queues = [memory.SERVERS[node.access.host].queues[node.queue] for node in sites]
    found = [entry.request for queue in queues for entry in queue.ready]
    unflagged = [r.body for r in found if "shed_maybe_duplicate" not in r.marks]
    assert {request.body for request in found} == set(sent)
    assert len(unflagged) == len(set(unflagged))


def crash_once(broker, queue):
    """The next publish to `queue` stores it all, and then fails in a way that nobody foresaw."""
    publish = broker.publish

    async def crashing(to, requests):
        await publish(to, requests)
        if to == queue:
            broker.publish = publish
            raise KeyError("unforeseen")

    broker.publish = crashing


async def test_an_unforeseen_error_at_home_does_not_strand_a_parcel(sites):
    a, b, _ = sites
    b.configure(mode="observe")
    await a.fill(3)
    crash_once(a.home.broker, a.queue)
    await a.order(b, 3)
    await until(lambda: not outbox(a), 5)
    assert flagged(await a.read(6)) == 3


async def test_an_unforeseen_error_at_the_helper_is_answered_and_named(sites):
    a, b, _ = sites
    a.configure(rescue_after=120)
    await a.fill(3)
    crash_once(b.home.broker, b.queue)
    await a.order(b, 3)
    [rescued] = await until(lambda: a.told("rescued"), 5)
    assert "unforeseen" in rescued.problem and flagged(await a.read(3)) == 3


async def test_a_record_that_cannot_be_kept_does_not_strand_a_parcel(sites):
    a, b, _ = sites

    async def failing():
        raise OSError("no space left on device")

    a.dispatcher._site.booked = b.dispatcher._site.booked = failing
    await a.fill(3)
    await a.order(b, 3)
    await until(lambda: not outbox(a), 5)
    assert not flagged(await b.read(3)) and await a.depth() == 0


async def test_a_link_outlives_an_unforeseen_error(sites):
    route, tries = sites[0].post.peers["b"], []

    async def prepare(broker):
        tries.append(broker)
        if len(tries) == 1:
            raise KeyError("unforeseen")

    route.link.on_connect.append(prepare)
    await route.link.broker.close()
    await until(lambda: len(tries) == 2 and route.connected, 5)


async def taken_without_receipts(a, b):
    """How many `a` will have on their way at once."""
    b.loses, before = lambda header: True, a.count("taken")
    while (await a.order(b, 5000)).problem != "earlier parcels have not arrived yet":
        assert await a.depth()
    return a.count("taken") - before


async def test_fewer_are_sent_after_receipts_fail_to_come(sites):
    a, b, _ = sites
    await a.fill(3000)
    a.configure(rescue_after=0.2)
    b.loses = lambda header: True
    await a.shed(b, FIRST_REQUESTS)
    a.configure(rescue_after=120)
    assert 0 < await taken_without_receipts(a, b) <= FIRST_REQUESTS // 2


async def test_an_orders_own_delay_is_not_blamed_on_the_helper(sites):
    a, b, _ = sites
    await a.fill(3000)
    a.configure(rescue_after=120)
    courier_ = a.dispatcher._courier
    dispatch = courier_.dispatch
    courier_.dispatch = lambda parcel, order, terms: dispatch(
        parcel, order, terms._replace(issued=terms.issued - 40)
    )
    await a.shed(b, 100)
    assert await taken_without_receipts(a, b) == FIRST_REQUESTS
