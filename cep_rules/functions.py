"""The functions of a window. Each gives the values, and where there were samples enough."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cep_rules.table import Table
from cep_rules.vector import Array
from cep_rules.windows import ENDS, EXTREMES, MOMENTS, TOTALS, Fold, Span, Window

Result = tuple[Array, Array]
_ROUNDING = 1e-12


class Reading(NamedTuple):
    """One series over one length of time, as of `now`."""

    table: Table
    series: str
    seconds: float
    now: float

    def folded(self, fold: Fold, counter: bool = False) -> Array:
        span = Span(self.series, self.seconds, fold, counter)
        return self.table.gather(span, lambda window: window.folded(self.now))

    def elapsed(self, fold: Fold) -> Array:
        """`now` on the time scale of each column's fold. Ask after `folded`."""
        span = Span(self.series, self.seconds, fold)
        return self.table.gather(span, lambda w: np.full(w.width, self.now - w.origin))


class Function(NamedTuple):
    compute: Callable[[Reading, float], Result]
    folds: tuple[Fold | None, ...]
    counter: bool = False

    def spans(self, series: str, seconds: float) -> set[Span]:
        spans = {Span(series, seconds, fold) for fold in self.folds}
        return spans | {Span(series, seconds, ENDS, counter=True)} if self.counter else spans


def _of_totals(figure: Callable[[Array, Array], Array]) -> Function:
    def compute(reading: Reading, _: float) -> Result:
        count, total = reading.folded(TOTALS)
        return figure(count, total), count > 0

    return Function(compute, (TOTALS,))


def _extreme(part: int, sign: int) -> Function:
    def compute(reading: Reading, _: float) -> Result:
        values = sign * reading.folded(EXTREMES)[part]
        return values, values == values

    return Function(compute, (EXTREMES,))


def _quantile(reading: Reading, q: float) -> Result:
    def of(window: Window) -> Array:
        rows = np.sort(window.rows(reading.now), axis=0)  # NaN sorts last
        last = np.maximum((rows == rows).sum(axis=0) - 1, 0)
        rank, columns = q * last, np.arange(rows.shape[1])
        below = rank.astype(np.intp)
        lower, upper = rows[below, columns], rows[np.minimum(below + 1, last), columns]
        weight = rank - below
        between: Array = np.where(lower == upper, lower, lower * (1 - weight) + upper * weight)
        return between

    values = reading.table.gather(Span(reading.series, reading.seconds, None), of)
    return values, values == values


def _change(counter: bool, per_second: bool = False) -> Function:
    """Last minus first, stretched towards the window's edges in the way that Prometheus does."""

    def compute(reading: Reading, _: float) -> Result:
        count = reading.folded(TOTALS)[0]
        first, last = reading.folded(ENDS)
        now = reading.elapsed(ENDS)
        sampled = -last.real - first.real
        before, after = first.real - (now - reading.seconds), now + last.real
        change = last.imag - first.imag
        if counter:
            start, end = reading.folded(ENDS, counter=True).imag
            change = end - start
            to_zero = sampled * (first.imag / change)
            before = np.where((change > 0) & (first.imag >= 0), np.fmin(before, to_zero), before)
        step = sampled / (count - 1)
        edges = sum(np.where(gap < 1.1 * step, gap, step / 2) for gap in (before, after))
        values = change * ((sampled + edges) / sampled)
        return values / reading.seconds if per_second else values, count > 1

    return Function(compute, (TOTALS, ENDS), counter)


def _line(reading: Reading) -> tuple[Array, Array, Array, Array]:
    """The least-squares line: its slope, a time and value that it passes, and where it exists."""
    count, x, y, xy, xx = reading.folded(MOMENTS)
    mean_x, mean_y = x / count, y / count
    covariance, variance = xy - x * mean_y, xx - x * mean_x
    # A flat series must have no slope at all, or `deriv(depth[1m]) > 0` would fire on rounding.
    slope = np.where(abs(covariance) <= _ROUNDING * abs(xy), 0.0, covariance / variance)
    return slope, mean_x, mean_y, variance > _ROUNDING * (xx + 1)


def _deriv(reading: Reading, _: float) -> Result:
    slope, _x, _y, exists = _line(reading)
    return slope, exists


def _predict(reading: Reading, ahead: float) -> Result:
    slope, x, y, exists = _line(reading)
    return y + slope * (reading.elapsed(MOMENTS) + ahead - x), exists


FUNCTIONS = {
    "avg_over_time": _of_totals(lambda count, total: total / count),
    "sum_over_time": _of_totals(lambda count, total: total),
    "count_over_time": _of_totals(lambda count, total: count),
    "min_over_time": _extreme(0, 1),
    "max_over_time": _extreme(1, -1),
    "quantile_over_time": Function(_quantile, (None,)),
    "delta": _change(counter=False),
    "increase": _change(counter=True),
    "rate": _change(counter=True, per_second=True),
    "deriv": Function(_deriv, (MOMENTS,)),
    "predict_linear": Function(_predict, (MOMENTS,)),
}
