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


@dataclass(frozen=True, eq=False)
class Trace:
    """`counts[i]` requests arrive in the `bucket` seconds from `starts[i]`. Gaps hold none."""

    starts: NDArray[np.float64]  # rising, from 0
    counts: NDArray[np.float64]
    bucket: float  # 0 where each row is one request
    uncounted: tuple[int, ...] = ()  # the lines whose count is blank, NaN or the like

    @property
    def length(self) -> float:
        last = float(self.starts[-1])
        return last + (self.bucket or last / len(self.starts) or 1.0)

    @property
    def missing(self) -> int:
        """How many buckets have no row."""
        if not self.bucket:
            return 0
        return int((np.round(np.diff(self.starts) / self.bucket) - 1).sum())


def read_trace(path: Path, time: str | None = None, count: str | None = None) -> Trace:
    """`time` and `count` name the columns where the headings do not make them plain."""
    headings, rows = _body(read_rows(path))
    when = _column(headings, time) if time else _time_column(headings, rows)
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
    uncounted = tuple(cell.line for cell in cells if cell.text.lower() in _MISSING)
    cells = [Cell(cell.line, "0") if cell.text.lower() in _MISSING else cell for cell in cells]
    is_rate = bool(_RATE.search(headings[column].lower().replace("_", " ")))
    counts = np.bincount(row_start, numbers(cells, whole=not is_rate)).astype(float)
    bucket = float(gaps.min())
    return Trace(starts, counts * bucket if is_rate else counts, bucket, uncounted)


def _words(heading: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower())


def _body(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The headings and the data, below titles that may themselves hold a date or a figure."""
    for index, row in enumerate(rows[:50]):
        below = rows[index : index + 4]
        width = range(len(row.cells))
        if any(all(is_time(each.cell(i).text) for each in below) for i in width):
            above = rows[index - 1].cells if index else []
            if len(above) < len(row.cells) and not any(map(_TIME.intersection, map(_words, above))):
                above = [f"column {i + 1}" for i in width]
            return above, [each for each in rows[index:] if each.cells != above]
    raise ValueError("it has no rows with times: dates, epoch times or offsets in seconds")


def _column(headings: list[str], name: str) -> int:
    for column, heading in enumerate(headings):
        if heading.lower() == name.lower():
            return column
    raise ValueError(f"no column is headed {name!r}; there are {', '.join(headings)}")


def _time_column(headings: list[str], rows: list[Row]) -> int:
    def likeness(column: int) -> tuple[bool, ...]:
        words = _words(headings[column])
        texts = [row.cell(column).text for row in rows[:3]]
        return (
            any(is_time(text) and not is_number(text) for text in texts),
            any(map(is_time, texts)),
            # `response_time` is not when the request arrived.
            bool(words) and all(word in _TIME or word in _UNITS for word in words),
            not _TIME.isdisjoint(words),
            _COUNT.isdisjoint(words),
        )

    return max(range(len(headings)), key=likeness)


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
        return None if count.lower() == "rows" else _column(headings, count)
    figures = [
        column
        for column, heading in enumerate(headings)
        if column != when and heading and any(is_number(row.cell(column).text) for row in rows)
    ]
    named = [column for column, heading in enumerate(headings) if _names_a_count(heading)]
    if empty := [column for column in named if column not in figures]:
        raise ValueError(f"the column {headings[empty[0]]!r} holds no numbers")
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


def _names_a_count(heading: str) -> bool:
    words = set(_words(heading)) - {"request", "message", "total", "num", "number", "of"}
    return bool(words) and words <= _COUNT


def read_round_trips(path: Path) -> dict[str, dict[str, float]]:
    """A matrix of milliseconds, with the sites' names across the top and down the side."""
    rows = read_rows(path)
    last = rows[-1].cells if rows else []
    side = next((i for i, text in enumerate(last) if text and not is_number(text)), 0)
    sites = {row.cell(side).text.lower(): row.cell(side).text for row in rows}
    for top in rows[:50]:
        across = {
            column: sites[name.lower()]
            for column, name in enumerate(top.cells)
            if name and column != side and name.lower() in sites
        }
        if len(across) > 1:
            break
    else:
        raise ValueError("expected the same sites across the top row and down the first column")
    pairs = {
        (row.cell(side).text, name): row.cell(column)
        for row in rows
        if row.line > top.line and row.cells != top.cells
        for column, name in across.items()
        if row.cell(column).text.lower() not in _MISSING
    }
    cells = [Cell(line, text.removesuffix("ms")) for line, text in pairs.values()]
    matrix: dict[str, dict[str, float]] = {}
    for (one, other), milliseconds in zip(pairs, numbers(cells), strict=True):
        matrix.setdefault(one, {})[other] = milliseconds / 1000
    return matrix
