import pytest

from dispatcher.windows import LEAST_WINDOW, MOST_REQUESTS, Meter, Pace


def test_the_window_follows_the_measured_throughput():
    meter = Meter()
    meter.sent(LEAST_WINDOW, 0.0)
    assert not meter.has_room(rtt=0.1)
    meter.sent(4_000_000, 0.0)
    meter.settled(4_000_000, True, 1.0)
    assert meter.throughput == 4_000_000 and meter.has_room(rtt=0.1)


def test_idle_time_and_lone_small_parcels_are_not_throughput():
    meter = Meter()
    for second in range(1000):
        meter.sent(1000, second)
        meter.settled(1000, True, second + 0.1)
    assert meter.throughput is None


def rounds(pace, admits_a_second, rescue_after, count):
    """The share of each round's requests that a helper admits in time."""
    for _ in range(count):
        total = pace.room
        parcels = [min(500, total - at) for at in range(0, total, 500)]
        pace.sent(total)
        ahead = in_time = 0
        for size in parcels:
            ahead += size
            share = min(ahead / admits_a_second / rescue_after, 1)
            pace.settled(size, share < 1, share)
            in_time += size * (share < 1)
        yield in_time / total


@pytest.mark.parametrize("admits_a_second", [30, 200, 1000])
def test_a_helper_that_slows_down_is_soon_sent_only_what_it_can_admit(admits_a_second):
    pace = Pace()
    assert set(rounds(pace, 50_000, 2, 10)) == {1} and pace.room == MOST_REQUESTS
    assert set(list(rounds(pace, admits_a_second, 2, 40))[4:]) == {1}
    assert set(rounds(pace, 50_000, 2, 20)) == {1} and pace.room == MOST_REQUESTS


def test_a_full_window_opens_only_for_a_large_take():
    pace = Pace()
    list(rounds(pace, 50_000, 2, 10))
    pace.sent(MOST_REQUESTS)
    rooms = []
    for _ in range(5):
        pace.settled(500, True, 0.01)
        rooms.append(pace.room)
    assert rooms == [0, 0, 0, 2000, 2500]


def test_a_quick_helper_gets_the_whole_window_within_three_rounds():
    pace = Pace()
    list(rounds(pace, 50_000, 30, 3))
    assert pace.room == MOST_REQUESTS
