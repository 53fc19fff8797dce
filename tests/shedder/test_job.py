from msgspec.structs import replace

from shedder.deciding.duty import Progress
from shedder.job import DrainPlan, Job, ReplayPlan, advanced, clash, duties, in_words, timed

EMPTY = Progress(remaining=0, finished=True)


def drain(state="draining", **plan):
    return Job(id="d", plan=DrainPlan(**plan), state=state, created_at=0)


def test_a_scheduled_drain_begins_and_ends_on_time():
    job = drain("scheduled", start_at=100, duration=50)
    assert duties(timed(job, 99), ["orders"], "a") == []
    assert [duty.service for duty in duties(timed(job, 100), ["orders"], "a")] == ["orders"]
    assert timed(job, 150).state == "ended"
    assert duties(timed(job, 150), ["orders"], "a") == []


def test_drained_needs_every_service_known_to_be_empty():
    def state(other, paused=False):
        job = advanced(drain(), {"orders": EMPTY, "mail": other}, paused, 0)
        return job.state, job.remaining, job.why

    assert state(EMPTY) == ("drained", 0, None)
    assert state(Progress(remaining=5)) == ("draining", 5, None)
    assert state(Progress()) == ("draining", None, None)
    assert state(Progress(remaining=5, blocked="no room")) == ("blocked", 5, "mail: no room")
    assert state(EMPTY, paused=True) == ("blocked", 0, "this site is paused")


def test_a_drain_that_sees_no_service_is_not_drained():
    assert advanced(drain(), {}, False, 0).state == "draining"
    gone = advanced(drain(services=("orders", "mail")), {"orders": EMPTY}, False, 0)
    assert (gone.state, gone.why) == ("blocked", "mail: there is no such service now")


def test_drains_clash_only_on_the_same_service_at_the_same_time():
    job = drain("scheduled", services=("orders",), start_at=100, duration=50)
    assert clash(job, DrainPlan(), 0)
    assert not clash(job, DrainPlan(services=("mail",)), 0)
    assert not clash(job, DrainPlan(duration=100), 0)
    assert not clash(job, DrainPlan(start_at=150), 0)
    assert not clash(job, ReplayPlan(), 0)


def test_a_replay_takes_its_services_in_turn_until_its_count_is_spent():
    services = "one", "two", "three"
    job = Job(id="r", plan=ReplayPlan(count=10), state="replaying", created_at=0, to_do=services)
    job = advanced(replace(job, moved=4), {"one": EMPTY}, False, 1)
    assert [(duty.service, duty.limit) for duty in duties(job, services, "a")] == [("two", 6)]
    assert advanced(replace(job, moved=10), {"two": EMPTY}, False, 2).state == "ended"


def test_the_audit_trail_gets_a_plan_in_words():
    drain = DrainPlan(to=("b",), rate=5, start_at=86400, duration=7200)
    assert in_words(drain) == "every service; to b; at 5/s; from 1970-01-02T00:00:00+00:00; for 2h"
    replay = ReplayPlan(services=("x", "y"), source="dead_letters", count=3)
    assert in_words(replay) == "x, y; dead letters; at most 3"
