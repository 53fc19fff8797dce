"""Virtual time, in seconds from the start of the load."""

from collections.abc import Callable

from reactivex.scheduler import VirtualTimeScheduler

Action = Callable[[], object]


class Clock:
    def __init__(self, start: float) -> None:
        self.now = start
        self._start = start
        self._scheduler = VirtualTimeScheduler(0.0)
        # Actions due together share one entry in the scheduler, whose entries are costly.
        self._due: dict[float, list[Action]] = {}

    def at(self, when: float, action: Action) -> None:
        when = max(when, self.now)
        if when in self._due:
            self._due[when].append(action)
        else:
            self._due[when] = [action]
            self._scheduler.schedule_absolute(when - self._start, self._fire, when)

    def _fire(self, _scheduler: object, when: float | None) -> None:
        assert when is not None
        # The scheduler rounds to microseconds, which could wake an agent just too early.
        self.now = max(self.now, when)
        for action in self._due.pop(when):
            action()

    def after(self, delay: float, action: Action) -> None:
        self.at(self.now + delay, action)

    def every(self, period: float, action: Action, first: float) -> None:
        def repeat() -> None:
            action()
            self.after(period, repeat)

        self.at(first, repeat)

    def run(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        self._scheduler.stop()
