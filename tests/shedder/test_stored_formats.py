"""A state that format 1 wrote must stay readable."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from shedder.state import StateError

SAMPLE = (Path(__file__).parent / "samples/state-1.sql").read_text()


def restore(fleet, change=""):
    (fleet.folder / "state").mkdir()
    with closing(sqlite3.connect(fleet.folder / f"state/a.{fleet.name}.db")) as db:
        db.executescript(SAMPLE + change)
    fleet.write("a", peers=[], advertise="memory://a")
    return fleet.launch("a")


async def test_an_agent_takes_up_the_sample(fleet, monkeypatch):
    monkeypatch.setattr("shedder.records.upkeep.drop_old", lambda *_: None)  # however old it gets
    a = restore(fleet)
    await fleet.until(lambda: a.ready)
    assert a.token == "sample-token-of-no-use"
    assert a.fleet().pause.reason == "maintenance"
    assert [peer.site for peer in a.fleet().peers] == ["b"]
    assert [job.plan.reason for job in a.jobs.drains()] == ["upgrade"]
    assert [job.state for job in a.jobs.replays()] == ["ended"]
    assert [(entry.receiver, entry.moved) for entry in await a.ledger()] == [("b", 10)]
    assert "pause" in [change.action for change in await a.audit()]
    past = await a.past()
    assert {point.site for point in past.points("orders", 0, 9e9)} == {"a", "b"}
    assert past.troubled(0, 9e9) and past.alerts(0, 9e9) and past.decisions(0, 9e9)


@pytest.mark.parametrize(
    ("row", "why"), [("key = 'format'", "has format"), ("tab = 'jobs'", "damaged Job")]
)
async def test_an_agent_will_not_start_on_a_state_that_it_cannot_read(fleet, row, why):
    restore(fleet, f"UPDATE rows SET value = X'32' WHERE {row};")
    with pytest.raises(StateError, match=why):
        await fleet.running.pop("a").task
