"""Drains that lose a broker node or an address half-way."""

import asyncio
from collections import Counter
from contextlib import ExitStack

import pytest

from dispatcher.outbox import Outbox
from simulations.proxy import Proxy
from simulations.servers.base import free_port
from simulations.servers.rabbitmq import cluster


def assert_none_lost_and_copies_flagged(sent, arrived):
    """`arrived` holds (body, headers)."""
    assert {body for body, _ in arrived} == set(sent)
    unflagged = Counter(body for body, headers in arrived if "shed_maybe_duplicate" not in headers)
    assert [body for body, copies in unflagged.items() if copies > 1] == []


@pytest.mark.timeout(400)
async def test_a_drain_outlives_the_cluster_node_that_its_agent_uses(
    sites, rabbitmq_server, monkeypatch
):
    nodes = sites.stack.enter_context(cluster())
    await sites.until(lambda: len(nodes[0].api("GET", "nodes")) == 3)
    a, b = sites.rabbit("a", nodes[0], "quorum"), sites.rabbit("b", rabbitmq_server)
    sent, helper = a.fill(sites.queue, range(3000)), b.serve(sites.queue)
    a.disconnect()
    urls = [a.access.via(node.port).url for node in nodes]
    service = {"sla": "6s", "max_rate": "1000/s", "rescue_after": "3s"}
    sites.write("a", service, broker={"url": urls, "management": [n.management for n in nodes]})
    sites.write("b", service, peers={"a": urls})
    for site in "ab":
        sites.launch(site)
    await sites.meeting("a", "b")
    job = await sites.drain("a")
    await sites.until(lambda: len(helper.served) > 300)
    store = Outbox.store

    async def kill_while_storing(*arguments):
        monkeypatch.setattr(Outbox, "store", store)
        asyncio.get_running_loop().call_soon(nodes[0].kill)
        await store(*arguments)

    monkeypatch.setattr(Outbox, "store", kill_while_storing)
    await sites.until(lambda: nodes[0].process is None)
    drained = asyncio.create_task(sites.drained("a", job))
    await sites.until(lambda: drained.done() or len(helper.served) > 2000, 90)
    # The queue keeps the batch that was in hand until that node is back.
    nodes[0].launch()
    await drained
    await sites.stop("a")
    await sites.until(lambda: len(set(helper.bodies)) == len(sent))
    assert_none_lost_and_copies_flagged(sent, [(body, p.headers) for _, p, body in helper.served])


@pytest.mark.parametrize("wire", ["stomp", "openwire"])
async def test_failover_urls_carry_a_drain_past_addresses_that_die(sites, activemqs, wire):
    a, b = [await sites.activemq(s, getattr(m, wire)) for s, m in zip("ab", activemqs, strict=True)]
    producer, helper = sites.stomp(a), sites.stomp(b).serve(sites.queue)
    sent = [b"%d" % number for number in range(1500)]
    for body in sent:
        producer.send(sites.queue, body, {"persistent": "false"})
    doomed, urls = sites.stack.enter_context(ExitStack()), {}
    for site, access in sites.access.items():
        ports = free_port(), doomed.enter_context(Proxy(access.port)).port, access.port
        urls[site] = f"failover:({','.join(access.via(port).url for port in ports)})"
    service = {"sla": "6s", "max_rate": "500/s", "rescue_after": "3s"}
    for site in "ab":
        sites.write(site, service, broker=urls[site], peers=urls)
        sites.launch(site)
    await sites.meeting("a", "b")
    job = await sites.drain("a")
    await sites.until(lambda: len(helper.frames) > 200)
    await asyncio.to_thread(doomed.close)
    assert len(helper.frames) < len(sent)

    await sites.drained("a", job)
    await sites.until(lambda: len(set(helper.bodies)) == len(sent))
    assert_none_lost_and_copies_flagged(sent, [(f.body, f.headers) for f in helper.frames])
