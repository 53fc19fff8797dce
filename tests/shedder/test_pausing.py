import pytest

from model import Member
from shedder.fleet.notes import Notes
from shedder.fleet.pausing import Pausing
from shedder.records.audit import Audit


class Network:
    """Delivers notes at once, and keeps a recording."""

    def __init__(self, records):
        self.records = records
        self.notes, self.recording = {}, []

    def start(self, site, run="1"):
        me = Member(site, "main", site + run)
        self.notes[site] = Notes(lambda to, _, *note: self.deliver(me, to, *note))
        return me, Pausing(me, self.records, Audit(self.records), self.notes[site], lambda: None)

    def deliver(self, sender, to, topic, body):
        self.recording.append((sender, to, topic, body))
        self.notes[to].deliver(sender, topic, body)


@pytest.fixture
def network(records):
    return Network(records)


async def test_an_order_is_passed_on_by_any_site_and_repeated_only_until_confirmed(network):
    (a, at_a), (b, at_b), (c, at_c) = map(network.start, "abc")
    at_a.order(True, "incident", fleet=True)
    at_a.spread(lambda: [b])
    at_b.spread(lambda: [a, c])
    assert (at_c.in_force.by, at_c.in_force.reason) == ("a", "incident")
    network.recording.clear()
    at_a.spread(lambda: [b]), at_b.spread(lambda: [a, c])
    assert network.recording == []


async def test_a_replayed_pause_has_no_effect_on_this_run_or_a_later_one(network):
    (_, at_a), (b, at_b) = map(network.start, "ab")
    at_a.order(True, "", fleet=True), at_a.spread(lambda: [b])
    recorded = network.recording[0]
    at_a.order(False, "", fleet=True), at_a.spread(lambda: [b])
    network.deliver(*recorded)
    assert at_b.in_force is None
    _, without_state = network.start("b", "2")
    network.deliver(*recorded)
    assert without_state.in_force is None


async def test_a_site_keeps_its_own_pause_and_may_leave_the_fleets(network):
    (_, at_a), (b, at_b), (c, at_c) = map(network.start, "abc")
    at_b.order(True, "mine", fleet=False)
    at_a.order(True, "", fleet=True), at_a.spread(lambda: [b, c])
    at_c.order(False, "", fleet=False), at_a.spread(lambda: [b, c])
    assert at_c.in_force is None
    at_a.order(False, "", fleet=True), at_a.spread(lambda: [b, c])
    assert (at_a.in_force, at_b.in_force.reason) == (None, "mine")
    at_a.order(True, "again", fleet=True), at_a.spread(lambda: [b, c])
    assert at_c.in_force.reason == "again"


async def test_an_order_from_a_fast_clock_can_still_be_undone(network, monkeypatch):
    (a, at_a), (b, at_b) = map(network.start, "ab")
    with monkeypatch.context() as fast:
        fast.setattr("time.time", lambda: 4e9)
        at_a.order(True, "", fleet=True), at_a.spread(lambda: [b])
    at_b.order(False, "", fleet=True), at_b.spread(lambda: [a])
    assert at_a.in_force is None
