from model import Echoed, Sample
from monitor.echo import EchoTimer

EMPTY = Sample(depth=0, in_flight=0, served=0)


def started():
    timer = EchoTimer("orders", 4.0)
    timer.sampled(EMPTY, 0.0)
    assert timer.due(0.0)
    timer.sent("one", 0.0)
    return timer


def test_an_answer_gives_the_latency_and_the_next_echo_follows():
    timer = started()
    assert timer.answered("other", 0.2) is None
    assert timer.answered("one", 0.25) == Echoed("orders", 0.25, False)
    assert not timer.due(0.5)
    assert timer.due(1.0)
    assert timer.overdue(60.0) is None


def test_silence_is_a_breach_when_the_sla_passes_and_goes_on_being_one():
    timer = started()
    breaches = [each.latency for t in range(15) if (each := timer.overdue(t / 2))]
    assert breaches == [4.0, 5.0, 6.0, 7.0]
    assert timer.answered("one", 8.0) == Echoed("orders", 8.0, True)


def test_no_second_echo_joins_one_that_waits_or_is_held():
    for stuck in (Sample(depth=1, in_flight=0), Sample(depth=0, in_flight=1), Sample(depth=0)):
        timer = started()
        timer.sampled(stuck, 100.0)
        assert not timer.due(100.0)


def test_a_new_run_sends_nothing_into_a_queue_that_is_not_moving_and_calls_that_a_breach():
    timer = EchoTimer("orders", 4.0)
    timer.sampled(Sample(depth=1, in_flight=0, served=9), 0.0)
    assert not timer.due(50.0)
    assert timer.overdue(4.0).breach
    timer.sampled(Sample(depth=5, in_flight=1, served=10), 51.0)
    assert timer.due(51.0)


def test_a_lost_echo_is_replaced_once_the_queue_has_moved_past_it():
    timer = EchoTimer("orders", 4.0)
    timer.sampled(EMPTY, 0.0)
    timer.sampled(Sample(depth=10, in_flight=0, served=0), 0.0)
    timer.sent("one", 0.0)
    timer.sampled(Sample(depth=10, in_flight=0, served=10), 5.0)
    assert not timer.due(5.0)
    timer.sampled(Sample(depth=10, in_flight=0, served=11), 6.0)
    assert timer.due(6.0)
    timer.sent("two", 6.0)
    assert timer.overdue(6.0) == Echoed("orders", 6.0, True)


def test_an_echo_that_the_dispatcher_removes_is_a_breach_only_if_it_was_late():
    assert started().removed(1.0) is None
    assert started().removed(5.0).breach
