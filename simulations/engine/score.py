"""What became of the requests, kept in space that does not grow with their number."""

import numpy as np
from numpy.typing import NDArray

from simulations.workload import CHUNK, Floats

BINS = 200  # points in a plotted series
_SHORTEST = 1e-4  # waits below this count as none
_GROWTH = 1.01  # from one bar of a histogram to the next
_BARS = 3000


def bins_of(times: Floats, duration: float) -> NDArray[np.int64]:
    return np.minimum((times * (BINS / duration)).astype(np.int64), BINS - 1)


class Waits:
    """A histogram, good to half a percent."""

    def __init__(self) -> None:
        self.bars = np.zeros(_BARS, np.int64)

    def add(self, waits: Floats) -> None:
        bars = np.ceil(np.log(np.maximum(waits / _SHORTEST, 1)) / np.log(_GROWTH))
        self.bars += np.bincount(np.minimum(bars, _BARS - 1).astype(np.int64), minlength=_BARS)

    def percentile(self, share: float, requests: int) -> float | None:
        """None if it falls among the `requests` that were never served."""
        bar = int(np.searchsorted(np.cumsum(self.bars), max(1.0, share * requests)))
        if bar == _BARS:
            return None
        return round(_SHORTEST * float(_GROWTH ** (bar - 0.5)), 4) if bar else 0.0


class Score:
    """The requests that were first enqueued at one queue, wherever they were served."""

    def __init__(self, site: str, sla: float, duration: float, waits: Waits) -> None:
        self.site = site
        self.sla = sla
        self.requests = 0
        self.served = 0
        self.on_time = 0
        self.away = 0
        # Both series go by when a request first arrived.
        self.arrivals = np.zeros(BINS, np.int64)
        self.longest_wait = np.full(BINS, np.nan)
        # Queues append to these, which is much faster than counting one request at a time.
        self.borns: list[float] = []
        self.starts: list[float] = []
        self._duration = duration
        self._waits = waits

    def arrived(self, times: Floats) -> None:
        self.requests += len(times)
        self.arrivals += np.bincount(bins_of(times, self._duration), minlength=BINS)

    def started(self, born: float, start: float, site: str) -> None:
        self.borns.append(born)
        self.starts.append(start)
        self.away += site != self.site
        if len(self.borns) >= CHUNK:
            self.settle()

    def settle(self) -> None:
        borns = np.array(self.borns)
        waits = np.array(self.starts) - borns
        self.served += len(waits)
        self.on_time += int(np.count_nonzero(waits <= self.sla))
        self._waits.add(waits)
        np.fmax.at(self.longest_wait, bins_of(borns, self._duration), waits)
        self.borns.clear()
        self.starts.clear()
