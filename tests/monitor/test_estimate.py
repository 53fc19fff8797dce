"""The estimator against a fluid queue whose true figures are known."""

from collections import deque

import pytest

from model import Sample
from monitor.ages import MOST_COHORTS, Ages
from monitor.estimate import Estimator

STEP = 0.25


class Queue:
    """With `stale`, its total moves every 5 s and is 2 s old by then, as RabbitMQ's does."""

    def __init__(self, consumers=10, pace=5.0, stale=False, served=0):
        self.consumers, self.pace, self.stale = consumers, pace, stale
        self.estimator = Estimator(sla=3.0, step=STEP)
        self.now, self.depth, self.served = 0.0, 0.0, float(served)
        self.totals = deque([served] * 9, maxlen=9)
        self.shown = served

    def run(self, seconds, arrivals):
        for _ in range(round(seconds / STEP)):
            self.now += STEP
            done = min(self.depth + arrivals * STEP, self.consumers * self.pace * STEP)
            self.depth += arrivals * STEP - done
            self.served += done
            self.totals.append(round(self.served))
            if self.now % 5 == 0 or not self.stale:
                self.shown = self.totals[0 if self.stale else -1]
            busy = round(done / STEP / self.pace) if self.pace else self.consumers
            sample = Sample(
                depth=round(self.depth),
                in_flight=busy,
                consumers=self.consumers,
                served=self.shown,
                lag=5.0 * self.stale,
            )
            self.estimator.observe(sample, self.now)
        return self.estimator


either = pytest.mark.parametrize("stale", [False, True], ids=["fresh", "stale"])


@either
def test_capacity_is_learned_from_a_mostly_idle_site(stale):
    estimator = Queue(stale=stale).run(60, arrivals=10)
    assert estimator.capacity == pytest.approx(50, rel=0.1)
    assert 35 < estimator.safe_capacity <= 50
    assert estimator.arrival_rate == pytest.approx(10, rel=0.1)


@either
def test_safe_capacity_is_never_above_the_truth_when_joining_a_busy_site(stale):
    queue = Queue(stale=stale, served=1_000_000)
    for _ in range(160):
        assert queue.run(STEP, arrivals=40).safe_capacity <= 50


@either
def test_a_spike_shows_in_the_wait_within_a_second(stale):
    queue = Queue(stale=stale)
    queue.run(30, arrivals=30)
    assert queue.run(1, arrivals=150).wait(queue.now) == pytest.approx(2, rel=0.15)


@either
def test_slower_consumers_overrule_a_long_history(stale):
    queue = Queue(stale=stale)
    queue.run(300, arrivals=30)
    queue.pace = 1.0
    assert queue.run(20 if stale else 4, arrivals=30).capacity < 15


@either
def test_consumers_that_finish_nothing_have_no_capacity(stale):
    queue = Queue(stale=stale)
    queue.run(30, arrivals=30)
    queue.pace = 0.0
    estimator = queue.run(25 if stale else 2, arrivals=30)
    assert (estimator.capacity, estimator.service_rate) == (0, 0)


def test_one_hung_consumer_does_not_stall_a_quiet_site():
    estimator = Estimator(sla=3.0, step=STEP)
    for tick in range(400):
        estimator.observe(Sample(depth=0, in_flight=1, consumers=10, served=0), tick * STEP)
    assert not estimator.stalled
    assert estimator.safe_capacity > 0


def test_a_stale_total_is_not_mistaken_for_stuck_consumers():
    queue = Queue(stale=True)
    for _ in range(120):
        assert queue.run(STEP, arrivals=60).capacity > 0


def test_our_own_takes_are_neither_service_nor_fewer_arrivals():
    queue = Queue()
    queue.run(10, arrivals=100)
    for _ in range(40):
        queue.depth -= 12
        queue.estimator.taken(12)
        estimator = queue.run(STEP, arrivals=100)
    assert estimator.capacity == pytest.approx(50, rel=0.05)
    assert estimator.arrival_rate == pytest.approx(100, rel=0.05)


def test_with_no_consumers_the_wait_is_the_age_of_the_head():
    queue = Queue(consumers=0)
    estimator = queue.run(10, arrivals=20)
    assert estimator.wait(queue.now) == pytest.approx(10, abs=0.3)
    assert estimator.older_than(4, queue.now) == pytest.approx(120, abs=6)


def test_a_missing_figure_is_unknown():
    estimator = Queue().run(10, arrivals=20)
    estimator.observe(Sample(problem="an HTML page"), 11.0)
    figures = estimator.wait(11.0), estimator.arrival_rate, estimator.service_rate, estimator.held
    assert figures == (None, None, None, None)


def test_what_we_sent_counts_until_a_stale_in_flight_could_show_it():
    estimator = Estimator(sla=3.0, step=STEP)
    stale = Sample(depth=0, in_flight=0, in_flight_lag=5.0, consumers=1, prefetch=0)
    estimator.observe(stale, 0.0)
    estimator.added(100, 0.1)
    for tick in range(1, 20):
        estimator.observe(stale, tick * STEP)
        assert estimator.backlog == 99
        assert estimator.safe_capacity < 1
    estimator.observe(stale, 5.5)
    assert estimator.backlog == 0


def test_a_queue_is_not_empty_until_in_flight_is_newer_than_its_last_request():
    estimator = Estimator(sla=3.0, step=STEP)
    held = []
    for now, depth in (0, 5), (1, 0), (6, 0):
        estimator.observe(Sample(depth=depth, in_flight=0, in_flight_lag=5.0, consumers=1), now)
        held.append(estimator.held)
    assert held == [5, None, 0]


def test_ages_take_bounded_memory_and_never_overstate():
    ages = Ages()
    for second in range(1, 10_001):
        ages.update(second, 1, second)
    assert len(ages._cohorts) <= MOST_COHORTS
    assert 4700 < ages.older_than(5000, 10_000) <= 5000
    assert 9500 < ages.head(10_000) < 10_000


def test_a_better_estimate_of_capacity_does_not_look_like_time_to_spare():
    queue = Queue(pace=10.0, stale=True)
    queue.depth = 500
    capacities = set()
    for _ in range(80):
        estimator = queue.run(STEP, arrivals=100)
        capacities.add(round(estimator.capacity))
        if estimator.arrival_rate is not None:
            assert estimator.arrival_rate == pytest.approx(estimator.capacity, rel=0.02)
    assert max(capacities) > 2 * min(capacities)


def test_a_huge_backlog_shows_at_once_though_the_pace_is_barely_known():
    queue = Queue(stale=True)
    queue.run(5.5, arrivals=20)
    estimator = queue.run(STEP, arrivals=4000)
    assert estimator.wait(queue.now) > 3


def test_the_middle_of_a_queue_can_need_more_moved_than_its_tail():
    ages = Ages()
    for second in range(5):
        ages.update(second, 10, 10 * (second + 1))
    # Aged 4, 3, 2, 1 and 0 s. Those aged 2 s are 30th in line, with time for 20 to be served.
    assert ages.excess(wait=3, capacity=20, now=4) == 10
    assert ages.excess(wait=3, capacity=30, now=4) == 0
