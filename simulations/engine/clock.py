"""Virtual time, in seconds from the start of the load."""

from collections.abc import Callable

from reactivex.abc import DisposableBase
from reactivex.scheduler import VirtualTimeScheduler


class Clock:
    def __init__(self, start: float) -> None:
        self.now = start
        self._start = start
        self._scheduler = VirtualTimeScheduler(0.0)

    def at(self, when: float, action: Callable[[], object]) -> DisposableBase:
        def fire(*_: object) -> None:
            # The scheduler rounds to microseconds, which could wake an agent just too early.
            self.now = max(self.now, when)
            action()

        return self._scheduler.schedule_absolute(max(when, self.now) - self._start, fire)

    def after(self, delay: float, action: Callable[[], object]) -> DisposableBase:
        return self.at(self.now + delay, action)

    def every(self, period: float, action: Callable[[], object], first: float) -> None:
        def repeat() -> None:
            action()
            self.after(period, repeat)

        self.at(first, repeat)

    def run(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        self._scheduler.stop()
