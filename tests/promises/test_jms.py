"""A real JMS client at both ends, and agents between them."""

import pytest

from tests.brokers.activemq.jms import EVERY_KIND, assert_unchanged


@pytest.fixture
def on(sites, activemqs):
    async def on(*wires):
        pairs = zip("ab", activemqs, wires, strict=True)
        return [await sites.activemq(site, getattr(mq, wire)) for site, mq, wire in pairs]

    return on


async def test_every_kind_of_message_is_shed_unchanged(sites, on, jms):
    a, b = await on("openwire", "openwire")
    sent = await jms.send(a, sites.queue, EVERY_KIND)
    await sites.run(replies="ignore")
    arrived = await jms.receive(b, sites.queue, len(sent))
    assert_unchanged(sent, arrived)
    assert {message[".shed_path"] for message in arrived} == {"String:a,b"}


async def test_there_and_back_restores_the_reply_address_and_selectors_still_match(sites, on, jms):
    a, b = await on("openwire", "openwire")
    sent = await jms.send(a, sites.queue, EVERY_KIND)
    await sites.idle_consumers(jms, b, 2 * len(sent))
    await sites.run(sla="30s")
    await sites.drained("a", await sites.drain("a"))
    jms.disconnect()
    await sites.idle_consumers(jms, a, 2 * len(sent))
    await sites.drain("b")
    [number] = await jms.receive(a, sites.queue, 1, "n > 40 AND shed_hops = 2")
    arrived = [number, *await jms.receive(a, sites.queue, len(sent) - 1)]
    assert_unchanged(sent, arrived)
    assert {message[".shed_path"] for message in arrived} == {"String:a,b,a"}


@pytest.mark.parametrize("address", ["temporary", "named"])
async def test_a_reply_selected_by_message_id_finds_its_requester(sites, on, jms, address):
    a, b = await on("openwire", "openwire")
    await sites.run()
    await jms.ask(a, sites.queue, *[f"answers.{sites.name}"] * (address == "named"))
    await jms.serve(b, sites.queue)
    assert await jms.answered(a, sites.queue)


@pytest.mark.parametrize("wire", ["stomp", "openwire"])
async def test_groups_stay_at_home_in_order_and_the_status_says_so(sites, on, jms, wire):
    a, b = await on(wire, wire)
    sent = await jms.send(a, sites.queue, ["grouped", "text", "grouped"])
    await sites.run()
    assert_unchanged([sent[1]], await jms.receive(b, sites.queue, 1))
    await jms.subscribe(b, sites.queue)
    await sites.says("a", "group")
    stayed = await jms.receive(a, sites.queue, 2)
    assert [(m["timestamp"], m["deliveries"]) for m in stayed] == [
        (m["timestamp"], "1") for m in sent[::2]
    ]


@pytest.mark.parametrize("wires", [("openwire", "stomp"), ("stomp", "openwire")], ids="-to-".join)
async def test_between_tcp_and_stomp_sites_only_what_stays_intact_moves(sites, on, jms, wires):
    a, b = await on(*wires)
    sent = await jms.send(a, sites.queue, ["text", "bytes", "headers", "map", "stream"])
    await sites.run(replies="ignore")
    assert_unchanged(sent[:3], await jms.receive(b, sites.queue, 3))
    helper = sites.stomp(b).serve(sites.queue)
    await sites.says("a", "tcp://" if wires[0] == "stomp" else "neither text nor bytes")
    await sites.reports_pass(sites["a"], 12)
    await sites.stop("a")
    stayed = await jms.receive(a, sites.queue, 2)
    assert max(int(message["deliveries"]) for message in stayed) <= 2
    assert_unchanged(sent[3:], [message | {"deliveries": "1"} for message in stayed])
    assert helper.frames == []
