import pytest

from model import Member, Moved
from shedder.records.ledger import Entry, Ledger, compare

MIDNIGHT = 1_800_057_600.0  # the start of 2027-01-16
ACCOUNT = "2027-01-15", "a", "b", "orders"


def step(outcome, count, peer, **more):
    peer = Member(peer, "main", "r")
    return Moved(
        outcome=outcome,
        service="orders",
        count=count,
        reason="overload",
        peer=peer,
        taken_at=MIDNIGHT - 1,
        **more,
    )


async def test_runs_add_up_and_both_sides_book_a_parcel_to_the_day_it_was_made(records):
    killed, current = Ledger(records, "a", "one"), Ledger(records, "a", "two")
    for parcel, count, age in ("young", 6, 1.0), ("old", 4, 2.0):
        killed.book(step("taken", count, "b", parcel=parcel, age=age, again=1), MIDNIGHT - 1)
        killed.book(step("delivered", count, "b", parcel=parcel, bytes=25), MIDNIGHT + 1, slack=3.5)
    killed.book(step("taken", 4, "b", parcel="left"), MIDNIGHT + 1)
    current.book(step("rescued", 4, "b"), MIDNIGHT + 1)
    current.book(step("taken", 3, "b", parcel="new"), MIDNIGHT + 1)
    current.book(step("admitted", 7, "b"), MIDNIGHT + 300)

    assert await current.entries() == [
        Entry(*ACCOUNT, moved=10, bytes=50, shed_again=2, on_time=6, rescued=4, on_way=3),
        Entry("2027-01-15", "b", "a", "orders", admitted=7),
    ]
    assert len(await current.entries("2027-01-15", "2027-01-15")) == 2
    assert await current.entries(since="2027-01-16") == []
    assert await current.entries(until="2027-01-14") == []


@pytest.mark.parametrize(
    ("admitted", "agrees"), [(0, False), (99, False), (100, True), (107, True), (108, False)]
)
def test_only_rescues_and_parcels_on_their_way_explain_a_difference(admitted, agrees):
    sent = [Entry(*ACCOUNT, moved=100, rescued=5, on_way=2)]
    received = [Entry(*ACCOUNT, admitted=admitted)] if admitted else []
    assert (compare("a", sent, received, sent) == (1, [])) is agrees
    assert (compare("b", received, sent, received) == (1, [])) is agrees


def test_requests_that_move_during_the_comparison_make_no_difference():
    sent = [[Entry(*ACCOUNT, moved=n)] for n in (10, 20, 30)]
    received = [[Entry(*ACCOUNT, admitted=n)] for n in (10, 20, 30)]
    assert compare("a", sent[0], received[1], sent[2]) == (1, [])
    assert compare("b", received[0], sent[1], received[2]) == (1, [])
