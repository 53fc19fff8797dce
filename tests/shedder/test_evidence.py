from model import Sample
from shedder.duty import Duty, Progress
from shedder.evidence import Evidence

DRAIN = Duty(id="d", service="orders")


def finished_after(*samples):
    evidence = Evidence(lambda _: Progress(remaining=0, finished=True))
    evidence.direct([DRAIN], 10.0)
    for began, depth, consumers in samples:
        sample = Sample(depth=depth, in_flight=0, in_flight_lag=5.0, consumers=consumers)
        evidence.sampled("orders", sample, began)
    return evidence.progress(DRAIN).finished


def test_a_look_from_before_the_drain_proves_nothing():
    assert not finished_after()
    assert not finished_after((9.9, 0, 0))
    assert finished_after((10.1, 0, 0))


def test_an_in_flight_count_must_be_newer_than_the_last_backlog():
    assert not finished_after((20.0, 3, 1), (24.0, 0, 1))
    assert finished_after((20.0, 3, 1), (25.0, 0, 1))
