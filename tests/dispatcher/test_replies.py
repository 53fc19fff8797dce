import pytest

from brokers.connect import connect
from dispatcher import replies, requesters
from dispatcher.addresses import PROXY, WayBack
from model import names
from tests.dispatcher.fleet import clock, flagged, running
from tests.waiting import until


@pytest.fixture
async def asked(sites):
    """One request from a's `answers` queue, moved to b."""
    a, b, _ = sites
    await a.client.declare("answers")
    await a.fill(1, reply_to="answers")
    await a.shed(b, 1)
    return sites


@pytest.fixture
def hasty(monkeypatch):
    """A proxy is idle as soon as its requests have gone, and is asked about at each sweep."""
    monkeypatch.setattr(replies, "LINGER", -1)
    monkeypatch.setattr(replies, "SETTLE", -1)
    monkeypatch.setattr(requesters, "ASK_EVERY", 0)


async def sweep(node):
    await node.dispatcher.replies.sweep(node.home.broker)


async def leave(a, b):
    """The requester at a goes, and b can find that out."""
    await a.client.delete("answers")
    await a.greet(b)


def proxies(node):
    return [name for name in node.server.queues if name.startswith(PROXY)]


async def answer(node, count=1):
    [request] = await node.read(1)
    await node.fill(count, queue=request.reply_to)


async def test_replies_wait_for_the_requesters_site_and_survive_a_restart(asked):
    a, b, _ = asked
    await b.crash()
    await answer(b, 700)
    await b.start()
    await a.greet(b)
    got = await a.read(700, "answers")
    assert [reply.body for reply in got] == [b"%d" % n for n in range(700)]
    assert not any(reply.marks for reply in got) and a.dispatcher.replies.relayed == 700
    assert not a.told("admitted")


async def test_a_reply_skips_a_site_that_has_gone(asked):
    a, b, c = asked
    await b.shed(c, 1)
    await b.crash()
    await a.greet(c)
    await answer(c)
    await a.read(1, "answers")


async def test_a_reply_retraces_its_steps_where_there_is_no_direct_link(asked):
    a, b, c = asked
    await b.shed(c, 1)
    c.post.remove_peer("a")
    await b.greet(c)
    await a.greet(b)
    await answer(c)
    await a.read(1, "answers")


async def test_a_request_that_comes_home_has_its_own_address_again(asked):
    a, b, _ = asked
    await b.shed(a, 1)
    assert (await a.read(1))[0].reply_to == "answers" and not proxies(a)


async def test_a_vanished_requester_wedges_nothing(asked):
    a, b, _ = asked
    await a.client.delete("answers")
    await a.greet(b)
    await answer(b)
    await until(lambda: a.dispatcher.replies.dropped == 1)
    assert "answers" not in a.server.queues
    await b.dispatcher.stop()
    assert await b.depth(proxies(b)[0]) == 0


async def test_a_reply_with_no_receipt_is_sent_again_flagged(asked, monkeypatch):
    a, b, _ = asked
    monkeypatch.setattr(replies, "RESCUE_AFTER", 0.2)
    await a.greet(b)
    a.loses = lambda header: header.kind != "report"
    await answer(b)
    await until(lambda: a.lost)
    monkeypatch.undo()
    await until(lambda: b.server.queues[proxies(b)[0]].added == 2)
    a.loses = lambda header: False
    assert flagged(await a.read(1, "answers")) == 1


async def test_a_relay_within_a_site_waits_for_a_full_queue_and_repeats_nothing(sites):
    a, _, _ = sites
    a.server.declare("answers").max_length = 2
    await a.dispatcher.replies.provide(WayBack("answers").through(a.me).proxy_of(a.agent), [])
    sent = await a.fill(5, queue=proxies(a)[0])
    await until(lambda: "is full" in a.dispatcher.problems().get("", ""))
    a.server.queues["answers"].max_length = None
    assert await a.bodies(5, "answers") == sent
    assert not a.dispatcher.problems()


async def test_ignore_leaves_the_address_alone(sites):
    a, b, _ = sites
    a.configure(replies="ignore")
    await a.fill(1, reply_to="answers")
    await a.shed(b, 1)
    assert (await b.read(1))[0].reply_to == "answers" and not proxies(b)


async def test_a_proxy_goes_only_after_its_requests_have(asked, hasty):
    a, b, _ = asked
    await leave(a, b)
    await sweep(b)
    assert proxies(b)
    await b.read(1)
    await sweep(b)
    assert not proxies(b)


async def test_a_proxy_stays_for_as_long_as_its_requester(asked, hasty, monkeypatch):
    a, b, _ = asked
    monkeypatch.setattr(requesters, "LONGEST_UNKNOWN", 0)
    await a.greet(b)
    [request] = await b.read(1)
    await sweep(b)
    assert not b.server.queues[request.reply_to].consumers
    await b.fill(1, queue=request.reply_to)
    await sweep(b)
    await a.read(1, "answers")
    await leave(a, b)
    await until(lambda: sweep(b) if proxies(b) else True)


@pytest.mark.parametrize("limit", ["LONGEST_UNKNOWN", "MOST_UNUSED"])
async def test_with_no_answer_a_proxy_stays_up_to_a_limit(asked, hasty, monkeypatch, limit):
    a, b, _ = asked
    monkeypatch.setattr(requesters, "PATIENCE", 0.05)
    await leave(a, b)
    a.post.notes.clear()  # as an agent that does not know the question
    await b.read(1)
    await sweep(b)
    assert proxies(b)
    monkeypatch.setattr(requesters, limit, 0)
    await sweep(b)
    assert not proxies(b)


async def test_proxies_go_one_after_another_where_there_is_no_direct_link(asked, hasty):
    a, b, c = asked
    await b.shed(c, 1)
    c.post.remove_peer("a")
    await b.greet(c)
    await c.read(1)
    await sweep(c)
    assert proxies(c)
    await leave(a, b)
    await sweep(b)
    await sweep(c)
    assert not proxies(b) and not proxies(c)


async def test_too_many_addresses_are_turned_away(asked, monkeypatch):
    a, b, _ = asked
    monkeypatch.setattr(replies, "MOST_PROXIES", 1)
    await a.fill(1, reply_to="another")
    await a.shed(b, 1)
    assert "reply addresses" in a.told("rescued")[0].problem and await a.depth() == 1


@pytest.mark.parametrize("spelling", ["{}", "queue://{}"])
async def test_a_reply_is_never_published_to_the_outbox(sites, spelling):
    a, b, _ = sites
    await a.client.declare(address := spelling.format(names.outbox(a.agent)))
    await a.fill(1, reply_to=address)
    await a.shed(b, 1)
    await a.greet(b)
    await answer(b)
    await until(lambda: a.dispatcher.replies.dropped, 5)
    assert not a.dispatcher.problems()


async def test_a_slow_consumers_reply_still_has_its_proxy(asked, monkeypatch):
    a, b, _ = asked
    await leave(a, b)
    monkeypatch.setattr(replies, "SETTLE", -1)
    [request] = await b.read(1)
    await sweep(b)
    with monkeypatch.context() as patch:
        patch.setattr(replies, "clock", lambda: clock() + 1800)
        await sweep(b)
        assert proxies(b) == [request.reply_to]
        patch.setattr(replies, "MOST_PROXIES", 1)  # unless its place is needed
        await sweep(b)
    assert not proxies(b)


async def test_a_late_reply_that_makes_its_proxy_again_is_relayed(asked, hasty):
    """ActiveMQ makes any queue that is sent to."""
    a, b, _ = asked
    await leave(a, b)
    [request] = await b.read(1)
    await sweep(b)
    await sweep(b)
    assert not proxies(b)
    await a.client.declare("answers")
    await b.client.declare(request.reply_to)
    await b.fill(1, queue=request.reply_to)
    await a.greet(b)
    await sweep(b)
    await until(lambda: a.dispatcher.replies.relayed, 5)


async def test_too_many_addresses_do_not_keep_a_request_in_the_outbox(asked, hasty, monkeypatch):
    a, b, _ = asked
    await b.shed("deferred", 1)
    await leave(a, b)
    await sweep(b)
    assert not proxies(b)
    await a.client.declare("answers")
    with monkeypatch.context() as patch:
        patch.setattr(replies, "MOST_PROXIES", 0)
        await b.order("queue", 1, source="deferred")
        await until(lambda: not b.dispatcher.outbox(), 5)
    await answer(b)
    await a.greet(b)
    await sweep(b)
    await a.read(1, "answers")


@pytest.mark.parametrize("protocol", ["rabbitmq", "openwire"])
async def test_a_reply_that_lands_as_its_proxy_is_retired_is_not_lost(request, protocol, hasty):
    if protocol == "rabbitmq":
        access = request.getfixturevalue("rabbitmq_server").site("replies")
    else:
        access = request.getfixturevalue("activemq_server").openwire
    async with running(dict.fromkeys("ab", access)) as (a, b):
        heard = []
        requester = await connect(access.settings())
        await a.fill(1, reply_to=await requester.temporary(heard.append))
        await a.shed(b, 1)
        await a.greet(b)
        proxy = (await b.read(1))[0].reply_to

        async def retired():
            await sweep(b)
            return not (await b.client.sample([proxy]))[proxy].consumers

        async def deleted():
            await sweep(b)
            return not await b.client.exists(proxy)

        await until(retired)
        await b.fill(1, queue=proxy)
        await until(lambda: heard or sweep(b))
        await requester.close()
        await until(deleted)


async def test_a_reply_that_makes_its_proxy_again_is_found_by_a_later_run(asked, monkeypatch):
    a, b, _ = asked
    [request] = await b.read(1)
    await b.crash()
    assert await b.client.delete(request.reply_to)
    await b.start()
    await a.greet(b)
    await b.client.declare(request.reply_to)  # as ActiveMQ does for a send
    await b.fill(1, queue=request.reply_to)
    monkeypatch.setattr(replies, "LIST_EVERY", -1)
    await sweep(b)
    await a.read(1, "answers")
