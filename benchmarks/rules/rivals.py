"""Three windowed rules, for the engine and in plain reactivex."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter, mul
from typing import Any

import reactivex as rx
from reactivex import operators as op
from reactivex.scheduler import VirtualTimeScheduler

from model.report import Report, ServiceReport

WINDOW = 30
RULES = {
    "Slow": f"avg_over_time(wait[{WINDOW}s]) > 0.8 * sla",
    "NeverEmpty": f"min_over_time(depth[{WINDOW}s]) > 300",
    "Rising": f"predict_linear(wait[{WINDOW}s], 10) > sla",
}
Firing = set[tuple[str, str, str]]  # rule, site, service
Windows = Callable[[VirtualTimeScheduler], Callable[[rx.Observable[Any]], rx.Observable[Any]]]


def _slide(window: list[Any], sample: Any) -> list[Any]:
    return [*window[1 - WINDOW :], sample]


# Each gives one queue's last WINDOW samples, once a second. All three rules share the window.
WINDOWS: dict[str, Windows] = {
    "buffer_with_time": lambda clock: op.buffer_with_time(WINDOW - 0.5, 1.0, clock),
    "buffer_with_count": lambda _: op.buffer_with_count(WINDOW, 1),
    "scan (no window operator)": lambda _: op.scan(_slide, list[Any]()),
}

# The rival may rely on evenly spaced samples, which the engine does not.
_OFFSETS = [second - (WINDOW - 1) / 2 for second in range(WINDOW)]
_SPREAD = sum(offset**2 for offset in _OFFSETS)
_AHEAD = _OFFSETS[-1] + 0.5 + 10


def _queue(sample: tuple[str, ServiceReport]) -> tuple[str, str]:
    return sample[0], sample[1].name


class Reactive:
    def __init__(self, windows: Windows) -> None:
        self.firing: Firing = set()
        self._clock = VirtualTimeScheduler(0.0)
        self._samples: rx.Subject[tuple[str, ServiceReport]] = rx.Subject()
        self._windows = windows
        self._samples.pipe(op.group_by(_queue, itemgetter(1))).subscribe(self._watch)

    def _watch(self, queue: Any) -> None:
        queue.pipe(self._windows(self._clock)).subscribe(partial(self._judge, *queue.key))

    def second(self, now: int, reports: list[Report]) -> None:
        self._clock.advance_to(float(now))
        for report in reports:
            for service in report.services:
                self._samples.on_next((report.member.site, service))
        self._clock.advance_to(now + 0.5)

    def _judge(self, site: str, service: str, window: Sequence[Any]) -> None:
        waits, sla = [sample.wait for sample in window], window[-1].sla
        mean = sum(waits) / len(waits)
        slope = sum(map(mul, _OFFSETS, waits)) / _SPREAD
        for rule, fires in [
            ("Slow", mean > 0.8 * sla),
            ("NeverEmpty", min(sample.depth for sample in window) > 300),
            ("Rising", mean + slope * _AHEAD > sla),
        ]:
            (self.firing.add if fires else self.firing.discard)((rule, site, service))
