"""Leaves our own takes out of the broker's figures for a queue."""

from brokers.activemq.session import Figures
from brokers.activemq.statistics import body_size, depth, figure
from model import Sample

_NEEDED = ("size", "inflightCount", "consumerCount", "dequeueCount", "expiredCount")


class Tally:
    """`served` counts from the first sample, and starts again whenever it cannot be trusted."""

    def __init__(self) -> None:
        self._taken = 0
        self._origin: int | None = None
        self._dequeued = 0
        self._served = 0
        self._empty: tuple[Figures, tuple[int, int] | None, Sample] | None = None

    def took(self, count: int) -> None:
        self._taken += count
        self._empty = None

    def restart(self) -> None:
        self._origin = self._empty = None

    def sample(self, figures: Figures, ours: tuple[int, int] | None, now_ms: int) -> Sample:
        """`ours` is our consumers and what they hold, or None while those are changing."""
        if self._empty and self._empty[:2] == (figures, ours):
            return self._empty[2]
        ready, size = depth(figures), body_size(figures)
        head = figure(figures, "firstMessageTimestamp")
        unknown = [name for name in _NEEDED if figure(figures, name) is None]
        consumers = in_flight = served = None
        if ours is not None:
            consumers = _less(figure(figures, "consumerCount"), ours[0])
            in_flight = _less(figure(figures, "inflightCount"), ours[1])
            served = self._count_served(figures)
        sample = Sample(
            depth=ready,
            in_flight=in_flight,
            consumers=consumers,
            bytes=0 if ready == 0 else None if ready is None or size is None else ready * size,
            served=served,
            expired=figure(figures, "expiredCount"),
            head_age=0.0 if ready == 0 else max(0, now_ms - head) / 1000 if head else None,
            problem=f"the statistics have no usable {', '.join(unknown)}" if unknown else None,
        )
        self._empty = (figures, ours, sample) if ready == 0 else None  # nothing in it ages
        return sample

    def _count_served(self, figures: Figures) -> int | None:
        dequeued, expired = figure(figures, "dequeueCount"), figure(figures, "expiredCount")
        if dequeued is None or expired is None:
            return None
        total = dequeued - expired - self._taken
        if self._origin is None or dequeued < self._dequeued:
            self._origin, self._served = total, 0
        self._dequeued = dequeued
        # The broker counts an expiry twice, a moment apart. That dip is no restart.
        self._served = max(self._served, total - self._origin)
        return self._served


def _less(count: int | None, ours: int) -> int | None:
    return None if count is None else max(0, count - ours)
