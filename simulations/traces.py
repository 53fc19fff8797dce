"""Recorded load, and recorded round trips between sites."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simulations.sheets import Cell, Row, is_number, is_time, numbers, read_rows, seconds

_UNITS = {
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hour", "hours"), 3600.0),
    **dict.fromkeys(("day", "days"), 86400.0),
}
_TIME = {"time", "timestamp", "datetime", "date", "ts", "t", "at", "epoch", "offset", "arrival"}
_COUNT = {"count", "counts", "requests", "messages", "arrivals", "hits", "calls", "events", "n"}
_RATE = re.compile(r"\b(rate|rps|qps|tps|per (s|sec|second))\b|/s$")
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_FOOTERS = {"total", "totals", "sum", "grand total"}


@dataclass(frozen=True, eq=False)
class Trace:
    """`counts[i]` requests arrive in the `bucket` seconds from `starts[i]`. Gaps hold none."""

    starts: NDArray[np.float64]  # rising, from 0
    counts: NDArray[np.float64]
    bucket: float  # 0 where each row is one request

    @property
    def length(self) -> float:
        last = float(self.starts[-1])
        return last + (self.bucket or last / len(self.starts) or 1.0)


def read_trace(path: Path, time: str | None = None, count: str | None = None) -> Trace:
    """`time` and `count` name the columns where the headings do not make them plain."""
    headings, rows, when = _body(read_rows(path), time)
    unit = next((_UNITS[word] for word in _words(headings[when]) if word in _UNITS), None)
    times = np.array(seconds(_time_cells(rows, when), unit))
    starts, row_start = np.unique(np.round(times - times.min(), 6), return_inverse=True)
    gaps = np.diff(starts)
    even = len(starts) == len(rows) > 1 and np.mean(gaps < 1.1 * gaps.min()) >= 0.5
    column = _count_column(headings, rows, when, count, even=bool(even))
    if column is None:
        return Trace(starts, np.bincount(row_start).astype(float), 0.0)
    if len(starts) < 2:
        raise ValueError("one time is not enough to tell how long a bucket lasts")
    cells = [row.cell(column) for row in rows]
    cells = [Cell(cell.line, "0") if cell.text.lower() in _MISSING else cell for cell in cells]
    is_rate = bool(_RATE.search(headings[column].lower().replace("_", " ")))
    counts = np.bincount(row_start, numbers(cells, whole=not is_rate)).astype(float)
    bucket = float(gaps.min())
    return Trace(starts, counts * bucket if is_rate else counts, bucket)


def _words(heading: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower())


def _body(rows: list[Row], time: str | None) -> tuple[list[str], list[Row], int]:
    """The headings, the rows of data and the column of times, below any titles."""
    for index, (row, below) in enumerate(zip(rows[:50], rows[1:], strict=False)):
        if any(map(is_time, row.cells)):
            continue
        timed = [i for i in range(len(row.cells)) if is_time(below.cell(i).text)]
        if time:
            named = [i for i in timed if row.cells[i].lower() == time.lower()]
        else:
            named = [i for i in timed if _TIME.intersection(_words(row.cells[i]))]
            # Dates come before figures: `response_time` is not when the request arrived.
            dated = [i for i in timed if not is_number(below.cells[i])]
            named = [i for i in named if i in dated] or dated or named
            named = named or [i for i in timed if " ".join(_words(row.cells[i])) in _UNITS]
            named = named or [i for i in timed if not _COUNT.intersection(_words(row.cells[i]))]
        data = [
            each
            for each in rows[index + 1 :]
            if each.cells != row.cells and each.cells[0].lower().rstrip(":") not in _FOOTERS
        ]
        # A title may be followed by a line such as "Exported, 2024-01-31".
        if named and data and all(is_time(each.cell(named[0]).text) for each in data[:2]):
            return row.cells, data, named[0]
    if not time and rows and is_time(rows[0].cells[0]):
        return [f"column {i + 1}" for i in range(len(rows[0].cells))], rows, 0
    if time:
        raise ValueError(f"no column of times is headed {time!r}")
    raise ValueError("no column holds times: dates, epoch times or offsets in seconds")


def _time_cells(rows: list[Row], column: int) -> list[Cell]:
    """Spreadsheets often keep the date and the time of day in neighbouring columns."""
    cells = [row.cell(column) for row in rows]
    beside = rows[0].cell(column + 1).text
    if ":" in cells[0].text or is_number(cells[0].text) or not re.match(r"\d+:\d\d", beside):
        return cells
    return [Cell(row.line, " ".join(row.cells[column : column + 2])) for row in rows]


def _count_column(
    headings: list[str], rows: list[Row], when: int, count: str | None, *, even: bool
) -> int | None:
    """None where each row is one request."""
    if count:
        if count.lower() == "rows":
            return None
        for column, heading in enumerate(headings):
            if heading.lower() == count.lower():
                return column
        raise ValueError(f"no column is headed {count!r}; there are {', '.join(headings)}")
    figures = [
        column
        for column, heading in enumerate(headings)
        if column != when and heading and any(is_number(row.cell(column).text) for row in rows)
    ]
    named = [
        column
        for column in figures
        if _COUNT.issuperset(set(_words(headings[column])) - {"request", "total", "num", "of"})
        and set(_words(headings[column])) - {"request"}
    ]
    if len(named) == 1:
        return named[0]
    if even and len(figures) == 1:
        return figures[0]
    suspects = named or [
        column
        for column in figures
        if even
        or (_COUNT | {"value", "column"}).intersection(_words(headings[column]))
        or _RATE.search(headings[column].lower())
    ]
    if suspects:
        raise ValueError(
            f"it is unclear whether {' or '.join(repr(headings[i]) for i in suspects)} counts "
            "requests; add `count: HEADING`, or `count: rows` if each row is one request"
        )
    return None


def read_round_trips(path: Path) -> dict[str, dict[str, float]]:
    """A matrix of milliseconds, with the sites' names across the top and down the side."""
    rows = read_rows(path)
    sides = {row.cells[0].lower() for row in rows}
    tops = [row for row in rows if sum(name.lower() in sides for name in row.cells[1:] if name) > 1]
    if not tops:
        raise ValueError("expected the same sites across the top row and down the first column")
    top = tops[0]
    pairs = {
        (row.cells[0], name): row.cell(column)
        for row in rows
        if row.line > top.line and row.cells != top.cells
        for column, name in enumerate(top.cells)
        if column and name and row.cell(column).text.lower() not in _MISSING
    }
    cells = [Cell(line, text.removesuffix("ms")) for line, text in pairs.values()]
    matrix: dict[str, dict[str, float]] = {}
    for (one, other), milliseconds in zip(pairs, numbers(cells), strict=True):
        matrix.setdefault(one, {})[other] = milliseconds / 1000
    return matrix
