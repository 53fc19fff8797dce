import pytest

from dispatcher import replies
from dispatcher.addresses import PROXY
from model import names
from tests.dispatcher.fleet import clock, flagged
from tests.waiting import until


@pytest.fixture
async def asked(sites):
    """One request from a's `answers` queue, moved to b."""
    a, b, _ = sites
    await a.client.declare("answers")
    await a.fill(1, reply_to="answers")
    await a.shed(b, 1)
    return sites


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


async def test_ignore_leaves_the_address_alone(sites):
    a, b, _ = sites
    a.configure(replies="ignore")
    await a.fill(1, reply_to="answers")
    await a.shed(b, 1)
    assert (await b.read(1))[0].reply_to == "answers" and not proxies(b)


async def test_a_proxy_goes_only_after_its_requests_have(asked, monkeypatch):
    _, b, _ = asked
    monkeypatch.setattr(replies, "LINGER", -1)
    monkeypatch.setattr(replies, "SETTLE", -1)
    await b.dispatcher.replies.sweep(b.home.broker)
    assert proxies(b)
    await b.read(1)
    await b.dispatcher.replies.sweep(b.home.broker)
    assert not proxies(b)


async def test_too_many_addresses_are_turned_away(asked, monkeypatch):
    a, b, _ = asked
    monkeypatch.setattr(replies, "MOST_PROXIES", 1)
    await a.fill(1, reply_to="another")
    await a.shed(b, 1)
    assert "reply addresses" in a.told("rescued")[0].problem and await a.depth() == 1


async def test_a_proxy_that_cannot_be_deleted_is_only_looked_at(asked, monkeypatch):
    a, b, _ = asked

    async def never(queue):
        return False

    b.home.broker.delete = never
    monkeypatch.setattr(replies, "LINGER", -1)
    monkeypatch.setattr(replies, "SETTLE", -1)
    [request] = await b.read(1)
    await b.dispatcher.replies.sweep(b.home.broker)
    assert not b.server.queues[request.reply_to].consumers
    await b.fill(1, queue=request.reply_to)
    await a.greet(b)
    await b.dispatcher.replies.sweep(b.home.broker)
    await a.read(1, "answers")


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
    _, b, _ = asked
    monkeypatch.setattr(replies, "SETTLE", -1)
    [request] = await b.read(1)
    await b.dispatcher.replies.sweep(b.home.broker)
    with monkeypatch.context() as patch:
        patch.setattr(replies, "clock", lambda: clock() + 1800)
        await b.dispatcher.replies.sweep(b.home.broker)
        assert proxies(b) == [request.reply_to]
        patch.setattr(replies, "MOST_PROXIES", 1)  # unless its place is needed
        await b.dispatcher.replies.sweep(b.home.broker)
    assert not proxies(b)


async def test_a_late_reply_that_makes_its_proxy_again_is_relayed(asked, monkeypatch):
    """ActiveMQ makes any queue that is sent to."""
    a, b, _ = asked
    monkeypatch.setattr(replies, "LINGER", -1)
    monkeypatch.setattr(replies, "SETTLE", -1)
    [request] = await b.read(1)
    await b.dispatcher.replies.sweep(b.home.broker)
    await b.dispatcher.replies.sweep(b.home.broker)
    assert not proxies(b)
    await b.client.declare(request.reply_to)
    await b.fill(1, queue=request.reply_to)
    await a.greet(b)
    await b.dispatcher.replies.sweep(b.home.broker)
    await until(lambda: a.dispatcher.replies.relayed, 5)


async def test_too_many_addresses_do_not_keep_a_request_in_the_outbox(asked, monkeypatch):
    a, b, _ = asked
    await b.shed("deferred", 1)
    monkeypatch.setattr(replies, "LINGER", -1)
    monkeypatch.setattr(replies, "SETTLE", -1)
    await b.dispatcher.replies.sweep(b.home.broker)
    assert not proxies(b)
    with monkeypatch.context() as patch:
        patch.setattr(replies, "MOST_PROXIES", 0)
        await b.order("queue", 1, source="deferred")
        await until(lambda: not b.dispatcher.outbox(), 5)
    await answer(b)
    await a.greet(b)
    await b.dispatcher.replies.sweep(b.home.broker)
    await a.read(1, "answers")
