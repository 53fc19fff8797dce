import json
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest
from hypothesis import given
from hypothesis import strategies as st

from brokers.rabbitmq import management, sampler
from brokers.rabbitmq.tally import Counters, Tally
from simulations.servers.base import free_port
from tests.brokers.rabbitmq.application import PLENTY, requests, sample
from tests.waiting import until

COUNTERS = {"ack": 5, "get": 0, "get_no_ack": 0, "deliver_no_ack": 0, "redeliver": 0}


@pytest.fixture
def api():
    """A management API that answers every call with `api.page`, or hangs while that is None."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.calls.append(self.path)
            if server.page is None:
                over.wait()
                return
            html = isinstance(server.page, str)
            self.send_response(200)
            self.send_header("Content-Type", "text/html" if html else "application/json")
            self.end_headers()
            self.wfile.write((server.page if html else json.dumps(server.page)).encode())

        def log_message(self, *_):
            pass

    over = Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.url = [], f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        over.set()
        server.shutdown()


def row(**changes):
    fields = {"name": "orders", "type": "classic", "messages_unacknowledged": 0}
    return [fields | {"message_stats": COUNTERS} | changes]


@pytest.mark.parametrize(
    ("page", "cause", "unknown"),
    [
        ("<html>Sign in</html>", "text/html", {"in_flight", "served"}),
        (None, "not answered", {"in_flight", "served"}),
        ({"error": "odd"}, "not the JSON expected", {"in_flight", "served"}),
        (row(messages_unacknowledged=-4), "-4 for messages_unacknowledged", {"in_flight"}),
        (row(messages_unacknowledged=None), "None for messages_unacknowledged", {"in_flight"}),
        (row(message_stats={"get": 0}), "no ack", {"served"}),
        (row(message_stats=COUNTERS | {"ack": "5"}), "'5' for ack", {"served"}),
    ],
)
async def test_a_broken_management_api_gives_unknown_and_names_the_cause(
    app, api, monkeypatch, page, cause, unknown
):
    if page is None:
        monkeypatch.setattr(management, "FIRST_PATIENCE", 0.1)
    api.page = page
    broker = await app.agent(replace(app.access, management=api.url))
    await broker.publish(app.queue(name="orders"), requests(b"1", b"2"))
    seen = await sample(broker, "orders", lambda seen: cause in (seen.problem or ""))
    assert (seen.depth, seen.consumers) == (2, 0)
    assert {name for name in ("in_flight", "served") if getattr(seen, name) is None} == unknown
    assert (await broker.health()).memory is None


async def test_a_large_take_is_never_service_however_late_it_is_counted(app, api, monkeypatch):
    api.page = row()
    broker = await app.agent(replace(app.access, management=api.url))
    await broker.publish(app.queue(name="orders"), requests(*[b""] * 700))
    await sample(broker, "orders", lambda seen: seen.served == 0)
    await (await broker.take("orders", 700, PLENTY)).commit("orders", [])
    api.page = row(message_stats=COUNTERS | {"ack": 705, "get": 9})
    await sample(broker, "orders", lambda seen: seen.served is None)
    monkeypatch.setattr(sampler, "SURELY_COUNTED", 0.0)
    assert (await sample(broker, "orders", lambda seen: seen.served is not None)).served == 0
    api.page = row(message_stats=COUNTERS | {"ack": 708, "get": 9})
    assert (await sample(broker, "orders", lambda seen: seen.served)).served == 3


async def test_moves_work_without_a_management_api(app, kind):
    broker = await app.agent(replace(app.access, management=None))
    queue = app.queue(kind)
    await broker.declare("shedder.outbox.main")
    await broker.publish(queue, requests(b"1", b"2", b"3"))
    batch = await broker.take(queue, 2, PLENTY)
    seen = await sample(broker, queue)
    assert (seen.depth, seen.consumers, seen.in_flight) == (1, 0, None)
    assert "broker.management" in seen.problem
    await batch.commit("shedder.outbox.main", requests(b"parcel"))
    assert [r.body for r in await broker.browse("shedder.outbox.main", 5)] == [b"parcel"]
    ((_, cure),) = await broker.findings({}, [])
    assert "rabbitmq_management" in cure


async def test_the_next_management_address_is_tried(app):
    addresses = [f"http://127.0.0.1:{free_port()}", app.access.management]
    broker = await app.agent(replace(app.access, management=addresses))
    await sample(broker, app.queue(), lambda seen: seen.in_flight == 0 and not seen.problem)


async def test_many_queues_are_sampled_with_a_few_calls(app, api):
    api.page = []
    broker = await app.agent(replace(app.access, management=api.url))
    present = [app.queue() for _ in range(70)]
    app.send(present[-1])
    names = [name for queue in present for name in (queue, f"shedder.parked.{queue}")]
    samples = await broker.sample(names)
    assert [samples[name].depth for name in names] == [0, None] * 69 + [1, None]
    assert len(api.calls) < 20


async def test_queues_that_are_no_longer_sampled_are_forgotten(app, broker, monkeypatch):
    monkeypatch.setattr(sampler, "FORGET_AFTER", 0.0)
    old, kept, new = (app.queue() for _ in range(3))
    await broker.sample([old, kept])
    await broker.sample([kept, new])
    assert [broker._sampler.watches(queue) for queue in (old, kept, new)] == [False, True, True]


async def test_a_queue_with_no_deliveries_yet_has_served_none(app, broker):
    await sample(broker, app.queue(), lambda seen: seen.served == 0 and not seen.problem)


async def test_a_consumer_that_holds_everything_is_not_idle(app, broker):
    queue, held = app.queue(), []
    await broker.publish(queue, requests(*[b"x"] * 900))
    consumer = await app.agent()
    await consumer.consume(queue, lambda _, acknowledge: held.append(acknowledge), 1000)
    await until(lambda: len(held) == 900)
    await held[0]()
    seen = await sample(broker, queue, lambda seen: seen.in_flight == 899 and seen.prefetch)
    assert (seen.depth, seen.consumers, seen.prefetch) == (0, 1, 1000)
    health = await broker.health()
    assert 0 < health.memory < 1
    assert 0 < health.disk < 1


@given(st.lists(st.sampled_from(["get", "ack", "hand back", "serve", "read"])))
def test_our_gets_never_count_as_service_whenever_the_counters_are_read(steps):
    tally, counters, held, served, handed_back = Tally(), Counters(0, 0, 0, 0, 0), 0, 0, 0
    tally.add(counters, quiet=False)
    for step in [*steps, "ack", "read"]:
        if step == "get":
            counters, held = counters._replace(get=counters.get + 10), held + 10
        elif step == "ack":
            counters, held = counters._replace(ack=counters.ack + held), 0
        elif step == "hand back":
            handed_back, held = handed_back + held, 0
        elif step == "serve":
            counters, served = counters._replace(ack=counters.ack + 3), served + 3
        else:
            tally.add(counters, quiet=False)
            assert tally.served <= served
    assert tally.served >= served - handed_back


def test_a_restart_of_the_counters_is_not_service():
    tally = Tally()
    for ack, get in [(100, 90), (110, 90), (4, 0), (6, 0)]:
        tally.add(Counters(ack, get, 0, 0, 0), quiet=False)
    assert tally.served == 12
