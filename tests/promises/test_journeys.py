"""Where requests go, and where they do not, when sites change under them."""

import time

import pytest

from shedder.jobs import DrainPlan
from tests.shedder.fleet import collect


def count(moves, outcome):
    return sum(moved.count for moved in moves if moved.outcome == outcome)


async def test_a_helper_that_loses_its_consumers_sends_requests_home_once(sites, rabbitmq_server):
    a, b = (sites.rabbit(site, rabbitmq_server) for site in "ab")
    helper = b.serve(sites.queue, consumers=150, hung=True)
    shed = a.fill(sites.queue, range(100))
    await sites.run(sla="6s", max_hops=1)
    await sites.until(lambda: len(helper.held) == 100)
    helper.leave()
    await sites.until(lambda: sites.figures("a", about="b").consumers == 0)
    later = a.fill(sites.queue, range(100, 110))
    await sites.says("a", "b: it has no consumers")

    home = a.serve(sites.queue, consumers=150, hung=True)
    await sites.until(lambda: len(home.held) == 110)
    home.leave()
    helper = b.serve(sites.queue)
    await sites.until(lambda: len(helper.served) >= 10)
    await sites.says("a", "no hop left")
    await sites.stop("a")
    home = a.serve(sites.queue)
    await sites.until(lambda: len(home.served) >= 100)
    assert (sorted(home.bodies), sorted(helper.bodies)) == (sorted(shed), later)
    assert {properties.headers["shed_path"] for _, properties, _ in home.served} == {"a,b,a"}


async def test_a_request_drained_back_to_where_it_began_is_served_once(sites, rabbitmq_server):
    a, b = (sites.rabbit(site, rabbitmq_server) for site in "ab")
    stuck = b.serve(sites.queue, consumers=1, hung=True)
    await sites.run(sla="6s")
    a.send(sites.queue, b"only", message_id="m-1")
    first = await sites.drain("a")
    await sites.until(lambda: sites["a"].jobs.get(first.id).moved == 1)
    await sites["a"].jobs.cancel(first.id, "changed my mind")
    home = a.serve(sites.queue)
    second = await sites.drain("b")
    stuck.leave()
    await sites.drained("b", second)

    [(_, properties, body)] = await sites.until(lambda: home.served)
    assert (body, properties.message_id, properties.headers["shed_path"]) == (
        b"only",
        "m-1",
        "a,b,a",
    )
    assert a.depth(sites.queue) == b.depth(sites.queue) == 0


@pytest.mark.parametrize("wire", ["stomp", "openwire"])
async def test_the_status_names_a_thousand_that_must_stay_ahead_of_fifty(sites, activemqs, wire):
    a, b = [await sites.activemq(s, getattr(m, wire)) for s, m in zip("ab", activemqs, strict=True)]
    producer, helper = sites.stomp(a), sites.stomp(b).serve(sites.queue, 50)
    sent = [b"%d" % number for number in range(1050)]
    for number, body in enumerate(sent):
        region = "eu" if number < 1000 else "us"
        producer.send(sites.queue, body, {"region": region, "persistent": "false"})
    await sites.run(stay_if={"region": "eu"})
    await sites.says("a", "stay_if")
    await sites.reports_pass(sites["a"], 8)
    assert "stay_if" in sites.status("a")
    await sites.stop("a")

    home = producer.serve(sites.queue)
    await sites.until(lambda: len(home.frames + helper.frames) >= len(sent))
    assert sorted(home.bodies + helper.bodies) == sorted(sent)
    assert set(helper.bodies) <= set(sent[1000:])
    assert not any("shed" in frame.headers for frame in home.frames)


async def test_a_queue_deleted_at_the_helper_is_named_and_not_made_again(sites, rabbitmq_server):
    a, b = (sites.rabbit(site, rabbitmq_server) for site in "ab")
    b.serve(sites.queue)
    await sites.run()
    await sites.until(lambda: sites.figures("a", about="b").consumers)
    b.channel.queue_delete(sites.queue)
    sent = a.fill(sites.queue, range(100))
    await sites.says("b", sites.queue)
    await sites.says("a", sites.queue)
    await sites.stop("a")

    assert sorted(a.bodies(sites.queue)) == sorted(sent)
    assert sites.queue not in {q["name"] for q in rabbitmq_server.api("GET", f"queues/{b.vhost}")}


@pytest.mark.parametrize(
    ("kind", "overflow"),
    [("classic", "drop-head"), ("classic", "reject-publish"), ("quorum", "drop-head")],
)
async def test_a_length_limit_at_the_helper_loses_nothing_and_ends_the_taking(
    sites, rabbitmq_server, kind, overflow
):
    a = sites.rabbit("a", rabbitmq_server, kind)
    b = sites.rabbit("b", rabbitmq_server, kind, max_length=10, overflow=overflow)
    helper = b.serve(sites.queue, consumers=20)
    await sites.run(sla="6s", max_hops=1)
    moves = collect(sites["a"].moves)
    sent = a.fill(sites.queue, range(1000))
    await sites.drain("a")
    await sites.until(lambda: len(helper.served) > 10)
    helper.hung = True
    await sites.reports_pass(sites["a"], 6)
    assert count(moves, "taken") <= len(helper.served) + 20 + 10
    await sites.stop("a")
    await sites.stop("b")

    helper.hung, home = False, a.serve(sites.queue)
    await sites.until(lambda: len(helper.served + home.served) >= len(sent))
    assert sorted(helper.bodies + home.bodies) == sorted(sent)


async def test_life_spent_at_home_is_deducted_where_the_broker_keeps_no_times(
    sites, rabbitmq_server
):
    a, b = (sites.rabbit(site, rabbitmq_server) for site in "ab")
    await sites.run()
    began = time.monotonic()
    a.send(sites.queue, expiration="60000")
    await sites.until(lambda: (sites.figures("a").wait or 0) >= 3)
    helper = b.serve(sites.queue)
    [(_, properties, _)] = await sites.until(lambda: helper.served)
    assert 59 - (time.monotonic() - began) <= int(properties.expiration) / 1000 <= 57.5


async def test_looking_at_a_quorum_queue_never_uses_up_its_delivery_limit(
    sites, rabbitmq_server, command
):
    a, b = (sites.rabbit(site, rabbitmq_server, "quorum", delivery_limit=2) for site in "ab")
    dead_letters = a.queue("quorum", delivery_limit=2)
    b.queue("quorum", dead_letters)
    b.serve(sites.queue)
    for queue in (sites.queue, dead_letters):
        a.send(queue, b"only")
    await sites.run(sla="1s", mode="observe", dead_letters=dead_letters)
    for _ in range(25):
        await sites.reports_pass(sites["a"], 1)
        sites["a"].dry_run(DrainPlan())
        await sites["a"].parked()
    assert sites.queue in await command("doctor", sites.folder / "a.yaml")

    for queue in (sites.queue, dead_letters):
        method, _, body = a.get(queue)
        assert (body, method.redelivered) == (b"only", False)


async def test_a_request_never_leaves_the_sites_of_its_origin(sites, rabbitmq_server):
    a, b, c = (sites.rabbit(site, rabbitmq_server) for site in "abc")
    stuck, outsider = b.serve(sites.queue, consumers=1, hung=True), c.serve(sites.queue)
    for site, service in {"a": {"sites": ["a", "b"]}, "b": {}, "c": {}}.items():
        sites.write(site, service | {"max_hops": 5})
        sites.launch(site)
    await sites.meeting(*"abc")
    a.send(sites.queue, b"bound")
    await sites.until(lambda: sites.figures("b").in_flight)
    stuck.leave()
    b.send(sites.queue, b"free")
    await sites.drain("b")
    await sites.until(lambda: outsider.served)
    await sites.says("b", "`sites`")
    await sites.stop("b")
    assert (outsider.bodies, b.bodies(sites.queue)) == ([b"free"], [b"bound"])
