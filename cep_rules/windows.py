"""Sliding windows over rows of samples, one column a series. NaN is no sample."""

from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from cep_rules.vector import Array, pick


class Fold(NamedTuple):
    """`lift` turns (times, rows) into [row, part, column]; `combine` merges those row by row."""

    lift: Callable[[Array, Array], Array]
    combine: np.ufunc


def _parts(*parts: Array) -> Array:
    return np.array(parts).swapaxes(0, 1)


def _totals(times: Array, rows: Array) -> Array:
    known = rows == rows
    return _parts(known, np.where(known, rows, 0.0))


def _moments(times: Array, rows: Array) -> Array:
    known = rows == rows
    x, y = times * known, np.where(known, rows, 0.0)
    return _parts(known, x, y, x * y, x * x)


def _ends(times: Array, rows: Array) -> Array:
    # Complex numbers order by their real part, so the least of (time, value) is the first
    # sample, and the least of (-time, value) the last.
    ends = np.empty((len(rows), 2, rows.shape[1]), complex)
    ends.real = _parts(times, -times)
    ends.imag = rows[:, None]
    return ends


TOTALS = Fold(_totals, np.add)
MOMENTS = Fold(_moments, np.add)
EXTREMES = Fold(lambda times, rows: _parts(rows, -rows), np.fmin)
ENDS = Fold(_ends, np.fmin)


class Span(NamedTuple):
    """Names a window."""

    series: str
    seconds: float
    fold: Fold | None  # None: the reader wants the rows themselves
    counter: bool = False  # add back what each reset took away


class Window:
    """A queue made of two stacks, so each row is folded twice however long the window is.

    The old rows have the fold of each suffix stored; the newer ones share one running fold.
    Nothing is ever subtracted, so a huge sample leaves no rounding error behind it.
    """

    def __init__(self, span: Span, width: int) -> None:
        self._span = span
        self.width = width
        self.cut = False  # the last row pushed out one that was still due to stay
        self._times: deque[float] = deque()
        self._rows: deque[Array] = deque()
        self._counter = np.full((2, width), np.nan)  # the last sample; the sum of resets
        self.origin = 0.0  # folded times count from here, to stay small
        self._forget_folds()

    def _forget_folds(self) -> None:
        self._suffixes: Array = np.empty(0)
        self._newer: Array | None = None
        self._dropped = 0  # rows that have left since the suffixes were made
        self._unfolded = 0

    def add(self, now: float, row: Array, most: int) -> None:
        if self._span.counter:
            last, resets = self._counter
            resets[:] = np.nan_to_num(resets) + np.where(row < last, last, 0.0)
            np.copyto(last, row, where=row == row)
            row = row + resets
        self._times.append(now)
        self._rows.append(row)
        self._unfolded += 1
        self._trim(now)
        self.cut = len(self._rows) > most
        while len(self._rows) > most:
            self._drop_oldest()

    def _trim(self, now: float) -> None:
        times, oldest = self._times, now - self._span.seconds
        while times and times[0] < oldest:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        self._times.popleft()
        self._rows.popleft()
        self._dropped += 1

    def rearrange(self, positions: Array) -> None:
        self._rows = deque(pick(np.array(self._rows), positions, np.nan) if self._rows else ())
        self._counter = pick(self._counter, positions, np.nan)
        self.width = len(positions)
        self._forget_folds()

    def rows(self, now: float) -> Array:
        """At least one row."""
        self._trim(now)
        return np.array(self._rows) if self._rows else np.full((1, self.width), np.nan)

    def folded(self, now: float) -> Array:
        """[part, column]. Folding waits until here, as a calm fleet's rules seldom ask."""
        assert self._span.fold
        lift, combine = self._span.fold
        self._trim(now)
        if self._dropped >= len(self._suffixes):
            self._forget_folds()
            if not self._rows:
                nothing: Array = lift(np.zeros((1, 1)), self.rows(now))[0]
                return nothing
            self.origin = self._times[0]
            self._suffixes = combine.accumulate(lift(*self._newest(len(self._rows))))[::-1]
        elif self._unfolded:
            parts = lift(*self._newest(self._unfolded))
            part = parts[0] if len(parts) == 1 else combine.reduce(parts)
            self._newer = part if self._newer is None else combine(self._newer, part)
            self._unfolded = 0
        older: Array = self._suffixes[self._dropped]
        return older if self._newer is None else combine(older, self._newer)

    def _newest(self, count: int) -> tuple[Array, Array]:
        times = [[time - self.origin] for time in islice(reversed(self._times), count)]
        return np.array(times), np.array(list(islice(reversed(self._rows), count)))
