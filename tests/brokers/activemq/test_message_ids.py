"""A JMS requester knows its reply by the request's message id, whoever serves it and wherever."""

from contextlib import closing
from itertools import pairwise

import pytest

from brokers.activemq.openwire import wire
from brokers.wires import Plain
from dispatcher import replies
from dispatcher.addresses import PROXY
from model import Request
from tests.brokers.activemq.moves import shows
from tests.dispatcher.fleet import running
from tests.promises.clients import Stomp
from tests.waiting import until


@pytest.fixture
async def nodes(home):
    async with running(dict.fromkeys("abc", home.openwire)) as nodes:
        yield nodes


@pytest.fixture
def stomp(home):
    with closing(Stomp(home)) as client:
        yield client


def subscribe(stomp, node):
    stomp.connection.subscribe(node.queue, "1", ack="client-individual")


async def acknowledged(stomp, node):
    [frame] = await until(lambda: stomp.frames)
    stomp.connection.ack(frame.headers["ack"])
    await shows(node.client, node.queue, depth=0, in_flight=0, consumers=1)
    return frame.headers


async def serve(stomp, node):
    request = await acknowledged(stomp, node)
    stomp.send(request["reply-to"], b"42", {"correlation-id": request["message-id"]}, text=True)


@pytest.mark.parametrize("path", ["ab", "abc", "aba", "abab"])
async def test_a_stomp_consumer_that_joins_later_serves_it(home, jms, nodes, stomp, path):
    stops = [nodes["abc".index(site)] for site in path]
    first, last = stops[0], stops[-1]
    await jms.ask(home, first.queue)
    for sender, helper in pairwise(stops):
        sender.configure(max_hops=3)
        await sender.shed(helper, 1)
    await last.crash()
    subscribe(stomp, last)
    await serve(stomp, last)
    await last.start()
    if last is not first:
        await first.greet(last)
    assert await jms.answered(home, first.queue, "String:42")


async def test_it_moves_away_from_stomp_consumers_and_to_them(home, jms, nodes, stomp):
    a, b, _ = nodes
    stomp.connection.subscribe(a.queue, "0", headers={"activemq.prefetchSize": "0"})
    subscribe(stomp, b)
    await shows(a.home.broker, a.queue, consumers=1)
    await jms.ask(home, a.queue)
    await a.shed(b, 1)
    await a.greet(b)
    await serve(stomp, b)
    assert await jms.answered(home, a.queue, "String:42")


@pytest.mark.parametrize("mode", ["relay", "ignore"])
async def test_it_comes_home_to_stomp_consumers(home, jms, nodes, stomp, mode):
    a, b, _ = nodes
    for node in (a, b):
        node.configure(replies=mode)
    await jms.ask(home, a.queue)
    await a.shed(b, 1)
    subscribe(stomp, a)
    await shows(a.client, a.queue, consumers=1)
    await b.shed(a, 1)
    await serve(stomp, a)
    assert await jms.answered(home, a.queue, "String:42")


async def test_a_correlation_id_needs_no_relay_at_home(home, jms, nodes, stomp):
    a, b, _ = nodes
    await jms.send(home, a.queue, ["headers"])
    await a.shed(b, 1)
    subscribe(stomp, a)
    await shows(a.client, a.queue, consumers=1)
    await b.shed(a, 1)
    request = await acknowledged(stomp, a)
    assert (request["reply-to"], request["correlation-id"]) == ("/topic/answers", "id: ž\\\n")


async def test_jms_consumers_at_home_answer_it_with_no_agent(home, jms, nodes):
    a, b, _ = nodes
    await jms.subscribe(home, f"{a.queue}?consumer.prefetchSize=0")
    await jms.ask(home, a.queue)
    await a.shed(b, 1)
    await b.shed(a, 1)
    await a.crash()
    await jms.serve(home, a.queue)
    assert await jms.answered(home, a.queue)


async def test_a_consumer_may_use_the_id_in_a_request_of_its_own(home, jms, nodes, stomp):
    a, b, c = nodes
    await jms.ask(home, a.queue)
    await a.shed(b, 1)
    subscribe(stomp, b)
    shown = (await acknowledged(stomp, b))["message-id"]
    stomp.connection.unsubscribe("1")
    stomp.serve(answers := f"/queue/answers.{b.agent}")
    stomp.send(b.queue, b"inner", {"reply-to": answers, "correlation-id": shown})
    await b.shed(c, 1)
    await b.greet(c)
    [inner] = await c.read(1)
    stomp.send(inner.reply_to, b"42", {"correlation-id": shown})
    assert (await until(lambda: stomp.frames[1:]))[0].headers["correlation-id"] == shown


async def put_back(node, helper, addresses):
    """The reply addresses that JMS requests have, once they have been taken and had to stay."""
    asked = [
        wire.build(Request(b"", reply_to=address), Plain(message_id=f"ID:app-1:1:1:1:{number}"))
        for number, address in enumerate(addresses)
    ]
    await node.client.publish(node.queue, asked)
    await node.shed(helper, len(asked))
    return [request.reply_to for request in await node.read(len(asked))]


async def test_precautions_leave_half_of_the_proxies_for_other_sites(nodes, monkeypatch):
    monkeypatch.setattr(replies, "MOST_PROXIES", 6)
    a, b, _ = nodes
    a.configure(max_hops=0)
    found = await put_back(a, b, [f"answers.{number}" for number in range(10)])
    assert sum(address.startswith(PROXY) for address in found) == 3


@pytest.mark.parametrize("consumers", ["none", "stomp"])
async def test_a_list_of_reply_addresses_gets_no_proxy(nodes, stomp, consumers):
    a, b, _ = nodes
    a.configure(max_hops=0)
    if consumers == "stomp":
        subscribe(stomp, a)
        await shows(a.home.broker, a.queue, consumers=1)
        stomp.connection.unsubscribe("1")
        await shows(a.home.broker, a.queue, consumers=0)
    assert await put_back(a, b, ["answers,audit"]) == ["answers,audit"]
