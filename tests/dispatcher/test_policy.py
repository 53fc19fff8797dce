"""The pure decisions: who may move, and with which headers and life they arrive."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from brokers import wires
from config.settings import Service
from dispatcher.addresses import WayBack, is_proxy_of, relayed
from dispatcher.headers import Arrival, land
from dispatcher.parcel import MAX_INLINE, Label
from dispatcher.policy import Policy
from model import MARKS, Death, Member, Order, Pick, Request, Ticket

A, B, C = (Member(site, "main", "run") for site in "abc")
NOW = 1_800_000_000.0
NOW_MS = int(NOW * 1000)


def judge(request, to=B, me=A, service=None, **order):
    order = Order(
        **{"id": 1, "service": "s", "count": 1, "reason": "overload"} | order,
        to=Ticket(to, "plain", 0, 0),
    )
    return Policy(me, Service(sla=3, queue="q", **service or {}), order, NOW).judge(request)


def arrive(request, sender=A, at="b", elapsed=0.0, offset=0.0, **label):
    usual = {"id": "p", "service": "s", "count": 1, "fate": "move", "queue": "q", "taken_at": NOW}
    label = Label(sender=sender, **usual | label)
    return land([request], label, Arrival(at, label.taken_at + elapsed + offset, elapsed))[0]


def marked(**marks):
    return Request(b"", marks={f"shed_{name}": value for name, value in marks.items()})


def test_headers_over_two_hops():
    first = arrive(Request(b"x"), wait=2.0, sites=("a", "b", "c"))
    assert first.marks == {
        "shed": True,
        "shed_id": "p-0",
        "shed_origin": "a",
        "shed_enqueued_at": NOW_MS - 2000,
        "shed_hops": 1,
        "shed_path": "a,b",
        "shed_reason": "overload",
        "shed_sites": "a,b,c",
    }
    second = arrive(first, B, "c", id="q", reason="drain", wait=9.0, sites=("b", "c", "d"))
    changed = {"shed_hops": 2, "shed_path": "a,b,c", "shed_reason": "drain"}
    assert second.marks == first.marks | changed


@pytest.mark.parametrize(
    ("hops", "past_limit", "to", "action"),
    [
        (0, "no", C, "go"),
        (1, "no", A, "stay"),
        (1, "home", A, "go"),
        (1, "home", C, "stay"),
        (2, "home", A, "stay"),
        (1, "any", C, "go"),
        (2, "any", C, "stay"),
    ],
)
def test_the_hop_limit_is_passed_once_at_most(hops, past_limit, to, action):
    request = marked(hops=hops, origin="a")
    assert judge(request, to, B, {"max_hops": 1}, past_limit=past_limit).action == action


@pytest.mark.parametrize("order", [{}, {"past_limit": "any"}, {"reason": "replay"}])
def test_the_origins_sites_bind_every_hop(order):
    assert judge(marked(sites="a,b,cc"), C, B, **order).action == "stay"
    assert judge(marked(sites=7), C, B, **order).action == "stay"
    assert judge(marked(sites="a,b,c"), C, B, {"sites": ["a", "b"]}, **order).action == "stay"
    assert judge(marked(sites="a,b,c"), C, B, **order).action == "go"


@pytest.mark.parametrize(
    ("value", "wanted", "action"),
    [("eu", "eu", "stay"), ("us", "eu", "go"), (True, "true", "stay"), (7, "7", "stay")],
)
def test_stay_if(value, wanted, action):
    request = wires.build(b"", wires.Plain(headers={"h": value}))
    assert judge(request, service={"stay_if": {"other": "x", "h": wanted}}).action == action


def test_replies_and_size_can_keep_a_request_at_home():
    asking = Request(b"", reply_to="answers")
    assert judge(asking).action == "go"
    assert judge(asking, service={"replies": "stay"}).action == "stay"
    assert "exchange" in judge(replace(asking, wire="amqp", reply_to="answers/mine")).why
    assert "several" in judge(replace(asking, wire="openwire", reply_to="answers,audit")).why
    assert "too long" in judge(replace(asking, reply_to="x" * 250)).why
    assert "no `store`" in judge(Request(bytes(MAX_INLINE + 1))).why


@pytest.mark.parametrize(
    ("pick", "action"),
    [
        (Pick(reason="rejected"), "go"),
        (Pick(reason="expired"), "leave"),
        (Pick(older_than=50, newer_than=70), "go"),
        (Pick(older_than=70), "leave"),
        (Pick(newer_than=50), "leave"),
    ],
)
def test_a_replay_picks_by_reason_and_age(pick, action):
    dead = Request(b"", death=Death("q", "rejected"), sent_at_ms=NOW_MS - 60_000)
    assert judge(dead, source="dead_letters", reason="replay", pick=pick).action == action


def test_priority_is_boosted_once_and_within_the_brokers_range():
    boosted = arrive(Request(b"", priority=4), boost=2)
    assert boosted.priority == arrive(boosted, B, "c", boost=2).priority == 6
    assert arrive(Request(b"", "stomp", priority=8), boost=5).priority == 9
    assert arrive(Request(b"", "amqp"), boost=5).priority == 5


@pytest.mark.parametrize(
    ("broker_says", "producer_says", "wait", "left_ms"),
    [
        (None, None, 20, 40_000),
        (None, None, 500, 3000),  # a wrong guess leaves it the SLA
        (59, 1, 20, 1000),
        (None, 21, 0, 39_999),
        (None, 21, 20.5, 39_500),  # the estimate is finer than whole seconds
        (None, 1, 20, 59_000),
        (None, -300, 20, 40_000),  # a producer whose clock is ahead,
        (None, 300, 20, 40_000),  # far behind,
        (None, 59, 1, 3000),  # or a little behind
    ],
)
def test_remaining_life_on_amqp(broker_says, producer_says, wait, left_ms):
    plain = wires.Plain(timestamp_ms=producer_says and NOW_MS - producer_says * 1000)
    sent_at = broker_says and NOW_MS - broker_says * 1000
    request = replace(wires.build(b"", plain, "amqp"), life_ms=60_000, sent_at_ms=sent_at)
    assert arrive(request, wait=wait, sla=3).life_ms == left_ms


def test_an_old_timestamp_is_not_counted_twice():
    request = Request(b"", "amqp", life_ms=60_000, sent_at_ms=NOW_MS - 20_000)
    moved = arrive(request, wait=20)
    assert arrive(moved, B, "c", taken_at=NOW + 5, wait=5).life_ms == 35_000
    turned = arrive(request, at="a", fate="stay", wait=20)
    for second in range(1, 6):
        turned = arrive(
            turned, at="a", fate="stay", wait=20, taken_at=NOW + second, turned_at=NOW + second - 1
        )
    assert turned.life_ms == 35_000
    assert arrive(turned, taken_at=NOW + 6, wait=1, turned_at=NOW + 5).life_ms == 34_000


def test_a_life_does_not_grow_each_time_that_it_is_given_again():
    # ActiveMQ tells a life only as the span from the first timestamp to the latest expiry.
    marks, death = {"shed_life_ms": 200}, Death("q", "expired", life_ms=5967)
    again = arrive(Request(b"", "stomp", marks=marks, death=death), source="dead_letters")
    assert (again.life_ms, again.marks["shed_life_ms"]) == (200, 200)
    revived = Request(b"", "stomp", marks=marks, life_ms=150, sent_at_ms=NOW_MS - 6000)
    assert arrive(revived).marks["shed_life_ms"] == 200


def test_transit_counts_and_clocks_may_differ():
    request = Request(b"", "stomp", life_ms=40_000, sent_at_ms=NOW_MS - 20_000)
    landed = arrive(request, elapsed=1.5, offset=300)
    assert (landed.life_ms, landed.marks["shed_life_ms"]) == (38_500, 60_000)
    assert landed.marks["shed_enqueued_at"] == NOW_MS + 300_000 - 20_000
    assert arrive(request, elapsed=50).life_ms == 1


@given(
    st.dictionaries(
        st.sampled_from(sorted(MARKS)),
        st.text() | st.integers(-(2**63), 2**64 - 1) | st.booleans(),
    ),
    st.sampled_from(["queue", "dead_letters", "deferred", "parked"]),
    st.sampled_from(["move", "stay", "defer", "resume", "park"]),
    st.none() | st.integers(0, 2**63),
)
def test_garbage_in_our_headers_breaks_nothing(marks, source, fate, sent_at):
    request = Request(
        b"x", "amqp", b"", marks, life_ms=5, sent_at_ms=sent_at, death=Death("q", "expired")
    )
    assert judge(request, source=source, pick=Pick(older_than=1)).action
    landed = arrive(request, source=source, fate=fate)
    assert landed.body == b"x" and (landed.life_ms is None or 0 < landed.life_ms < 2**63)
    if fate == "move":
        assert 1 <= landed.marks["shed_hops"] <= 2**53


@given(st.text(min_size=1))
def test_a_reply_address_finds_its_way_back(address):
    at_b = relayed(address, A, B)
    at_c = relayed(at_b, B, C)
    assert is_proxy_of(at_c, "main") and not is_proxy_of(at_c, "other")
    assert WayBack.read(at_c) == (address, (("a", "main"), ("b", "main")))
    assert relayed(at_c, C, B) == at_b and relayed(at_c, C, A) == address


@given(st.text())
def test_a_name_that_only_looks_like_a_proxy_is_an_ordinary_address(tail):
    name = f"shedder.reply.main.{tail}"
    assert WayBack.read(name) == (name, ())
