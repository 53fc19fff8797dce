import pytest
from msgspec.structs import replace

from brokers import wires
from simulations.tally import Tally


def confirmed(tally, count, sla=60):
    first = len(tally.entries)
    requests = [tally.issue("home", sla, 0.25, 100, "plain") for _ in range(count)]
    tally.confirm(range(first, first + count))
    return requests


async def test_only_a_confirmed_request_can_be_lost():
    tally = Tally()
    served, _ = confirmed(tally, 2)
    tally.issue("home", 60, 0.25, 100, "plain")
    assert tally.serve("home", served) == 0.25
    score = tally.score()
    assert (score.requests, score.lost, score.altered, tally.awaited) == (3, 1, 0, 1)


async def test_the_first_copy_decides_misses_and_moves():
    tally = Tally()
    (late,), (timely,) = confirmed(tally, 1, sla=-1), confirmed(tally, 1)
    tally.serve("away", replace(late, marks={"shed_hops": 2}))
    tally.serve("home", timely)
    tally.serve("away", timely)
    score = tally.score()
    assert (score.missed, score.moved, score.most_hops) == (1, 1, 2)
    assert score.missed_pct_by_site == {"home": 50}


async def test_one_copy_may_be_unflagged_whichever_comes_first():
    tally = Tally()
    rescued, repeated = confirmed(tally, 2)
    for copy in (replace(rescued, marks={"shed_maybe_duplicate": True}), rescued):
        tally.serve("home", copy)
    assert (tally.score().duplicated, tally.score().unflagged_duplicates) == (1, 0)
    for copy in (repeated, repeated):
        tally.serve("home", copy)
    assert (tally.score().duplicated, tally.score().unflagged_duplicates) == (2, 1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda request: replace(request, body=request.body[:-1]),
        lambda request: replace(request, body=b""),
        lambda request: replace(request, persistent=False),
        lambda request: wires.build(request.body, replace(wires.describe(request), headers={})),
        lambda request: wires.build(request.body, replace(wires.describe(request), text=True)),
    ],
)
async def test_any_change_is_seen(damage):
    tally = Tally()
    tally.serve("home", damage(*confirmed(tally, 1)))
    assert tally.score().altered == 1
    confirmed(tally, 1)
    assert tally.score(first=1).altered == 0
