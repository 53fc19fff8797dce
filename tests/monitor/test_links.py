import pytest

from model import Member
from monitor.links import FORGET, MAX_DELAY, MAX_RUNS, RECENT, LinkMeter


class End:
    """One run, with clocks of its own."""

    def __init__(self, site, run, clock=0.0, wall=0.0, agent="main"):
        self.member = Member(site, agent, run)
        self.meter = LinkMeter(run)
        self.clock, self.wall = clock, wall

    def stamps(self, other, t):
        return self.meter.stamps(other.member.site, self.clock + t, self.wall + t)

    def hear(self, other, stamps, t):
        return self.meter.judge(other.member, stamps, self.clock + t, self.wall + t)

    def tell(self, other, t, delay=0.04):
        return other.hear(self, self.stamps(other, t), t + delay)


def acquainted(**clocks):
    a, b = End("a", "a1"), End("b", "b1", **clocks)
    a.tell(b, 0.0), b.tell(a, 0.04), a.tell(b, 0.08)
    return a, b


def test_a_new_run_is_believed_after_one_round_trip_and_the_answers_then_stop():
    a, b = End("a", "a1"), End("b", "b1")
    first = a.tell(b, 0.0)
    assert (first.counts, first.answer) == (False, True)
    for verdict in (b.tell(a, 0.04), a.tell(b, 0.08)):
        assert (verdict.counts, verdict.answer) == (True, True)
    last = b.tell(a, 0.12)
    assert (last.counts, last.answer) == (True, False)


def test_a_clock_five_minutes_ahead_is_measured_and_changes_nothing_else():
    a, b = acquainted(clock=77_000.0, wall=300.0)
    assert b.tell(a, 1.0).counts
    assert a.meter.quality("b").rtt == pytest.approx(0.08)
    assert a.meter.quality("b").clock_offset == pytest.approx(300.0)
    assert b.meter.quality("a").clock_offset == pytest.approx(-300.0)


def test_jitter_and_loss():
    a, b = acquainted()
    for t in range(1, 41):
        stamps = b.stamps(a, t)
        if t % 4 != 2:
            a.hear(b, stamps, t + 0.04 + 0.01 * (t % 2))
            a.tell(b, t + 0.5)
    quality = a.meter.quality("b")
    assert quality.loss == pytest.approx(0.25)
    assert 0.004 < quality.jitter < 0.01


@pytest.mark.parametrize("later", [1.0, RECENT + 1, FORGET + 2])
def test_a_replayed_report_never_counts(later):
    a, b = acquainted()
    recorded = b.stamps(a, 1.0)
    assert a.hear(b, recorded, 1.04).counts
    assert not a.hear(b, recorded, 1.04 + later).counts


def test_a_recording_does_not_count_with_a_later_run():
    a, b = acquainted()
    recording = [b.stamps(a, t) for t in range(1, 5)]
    restarted = End("a", "a2")
    assert not any(restarted.hear(b, stamps, 5.0).counts for stamps in recording)


def test_replayed_runs_do_not_crowd_out_a_live_one():
    a, b = acquainted()
    for n in range(3 * MAX_RUNS):
        End("b", f"old{n}").tell(a, 1.0)
    assert len(a.stamps(b, 2.0)) == MAX_RUNS
    assert a.meter.members("b", 2.0) == [b.member]


def test_a_report_that_was_held_up_does_not_count():
    a, b = acquainted()
    assert not b.tell(a, 1.0, delay=MAX_DELAY + 1).counts


def test_two_agents_at_one_site_each_find_their_own_echo():
    a = End("a", "a1")
    pair = [End("b", "b1", agent="one"), End("b", "b2", agent="two")]
    for end in pair:
        end.tell(a, 0.0)
    stamps = a.stamps(pair[0], 0.1)
    assert all(end.hear(a, stamps, 0.2).counts for end in pair)


def test_one_sided_peers_are_named():
    a, b = End("a", "a1"), End("b", "b1")
    assert "no reports come from b" in a.meter.problem("b", 0.0)
    b.tell(a, 0.0)
    assert "does not hear us" in a.meter.problem("b", 1.0)
    a.tell(b, 1.0), b.tell(a, 2.0)
    assert a.meter.problem("b", 3.0) is None
