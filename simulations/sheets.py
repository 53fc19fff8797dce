"""CSV files as people save them, and the numbers and times in their cells."""

import csv
import io
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import dateutil.parser

MAX_BYTES = 200_000_000

_NUMBER = re.compile(r"[+-]?(\d[\d.,'\u2019\s]*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)|```")  # but not a spreadsheet's #REF!
_FOOTERS = {"total", "totals", "sum", "grand total"}
_SPACING = re.compile(r"['\u2019\s]")
_COMMA_GROUPS = re.compile(r"[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?")
_DOT_GROUPS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
_COMPACT_DATE = re.compile(r"(19|20)\d{12}")
_LOCAL_DATE = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2\d{2,4}")
_DATE_OR_CLOCK = re.compile(r"\d:\d\d|\d[/.-]\w+[/.-]\d|\d{8}T\d")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> "Cell":
        return Cell(self.line, self.cells[column] if column < len(self.cells) else "")


class Cell(NamedTuple):
    line: int
    text: str

    def error(self, why: str) -> ValueError:
        return ValueError(f"line {self.line}: {self.text[:60]!r} {why}")


def read_rows(path: Path) -> list[Row]:
    """The rows with their cells trimmed, without blanks, comments and totals."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 10**6} MB; count per second first")
        text = charset_normalizer.from_path(path).best()
    except OSError as error:
        raise ValueError(f"cannot read it: {error.strerror}") from None
    if text is None:
        raise ValueError("it is not text; save it as CSV")
    lines = io.StringIO(str(text), newline=None).readlines()
    try:
        reader = csv.reader(lines, delimiter=_separator(lines), skipinitialspace=True)
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ValueError(f"it is not CSV: {error}") from None
    return [
        row
        for row in rows
        if any(row.cells)
        and not _COMMENT.match(row.cells[0])
        and row.cells[0].lower().rstrip(":") not in _FOOTERS
    ]


def _separator(lines: list[str]) -> str:
    """Ask the sniffer about the middle of the file, away from titles and footers."""
    filled = [line for line in lines if line.strip() and not _COMMENT.match(line)]
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]  # beside any of the others, a comma is in a number
    middle = len(filled) // 2
    sample = "".join(filled[middle : middle + min(20, len(filled) // 4 + 1)])
    try:
        return sniffer.sniff(sample.replace('"', "").replace("'", ""), "\t;|,").delimiter
    except csv.Error:
        return ","  # a single column


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None and not _DATE_OR_CLOCK.search(text[:10] + " ")


def is_time(text: str) -> bool:
    if is_number(text):
        return True
    try:
        return bool(_DATE_OR_CLOCK.search(text) and _moment(text, day_first=False))
    except (ValueError, OverflowError):
        return False


def numbers(cells: Sequence[Cell], *, whole: bool = False) -> list[float]:
    """Read a column, whose cells together settle whether a comma or a dot marks decimals.

    `whole` says that the figures are counts, so that 1,234 is not a fraction.
    """
    texts = [_SPACING.sub("", cell.text) for cell in cells]
    commas = [i for i, text in enumerate(texts) if "," in text]
    dots = [i for i, text in enumerate(texts) if "." in text]
    decimal_comma = any(not _COMMA_GROUPS.fullmatch(texts[i]) for i in commas)
    decimal_dot = any(not _DOT_GROUPS.fullmatch(texts[i]) for i in dots)
    if decimal_comma and decimal_dot:
        raise cells[commas[0]].error("has a decimal comma, but other rows have a decimal point")
    if not (decimal_comma or decimal_dot) and (unclear := dots if whole else commas):
        raise cells[unclear[0]].error(
            "may hold a fraction or thousands; save the numbers without thousands separators"
        )
    figures = []
    for cell, text in zip(cells, texts, strict=True):
        plain = text.replace(".", "").replace(",", ".") if decimal_comma else text.replace(",", "")
        try:
            figure = float(plain)
        except ValueError:
            raise cell.error("is not a number") from None
        if not 0 <= figure < 1e20:
            raise cell.error("is negative or out of range")
        figures.append(figure)
    return figures


def seconds(cells: Sequence[Cell], unit: float | None) -> list[float]:
    """Read a column of dates, epoch times or offsets. `unit` is what its heading says."""
    first = cells[0]
    if not is_number(first.text) or _COMPACT_DATE.fullmatch(first.text):
        return _dates(cells)
    figures = numbers(cells)
    # No date of interest is before 1973 or after 5000, so an epoch time's size gives its unit.
    for floor, scale in ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3), (1e9, 1.0)):
        if min(figures) >= floor:
            unit = scale
            break
    if unit is None and min(figures) > 30_000 and max(figures) < 60_000 and max(figures) % 1:
        raise first.error(
            "may be a spreadsheet's day number; format it as a date, or head the column 'seconds'"
        )
    return [figure * (unit or 1.0) for figure in figures]


def _dates(cells: Sequence[Cell]) -> list[float]:
    day_first = _day_first(cells)
    moments = []
    for cell in cells:
        try:
            if not (_DATE_OR_CLOCK.search(cell.text) or _COMPACT_DATE.fullmatch(cell.text)):
                raise ValueError
            moments.append(_moment(cell.text, day_first=day_first))
        except (ValueError, OverflowError):
            raise cell.error("is not a time; write it like 2024-01-31 14:00:00") from None
        if (moments[-1].tzinfo is None) != (moments[0].tzinfo is None):
            raise cell.error("differs from the first row: give every time a UTC offset, or none")
        if len(moments) > 1 and moments[-1].year == 1900 and moments[-1] < moments[-2]:
            raise cell.error("is earlier than the row above and has no date; add the dates")
    return [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments]


def _moment(text: str, *, day_first: bool) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        # A zone's name is not an offset, and a constant offset changes no interval.
        return dateutil.parser.parse(
            text,
            default=datetime(1900, 1, 1),
            dayfirst=day_first,
            tzinfos=lambda _name, offset: offset,
        )


def _day_first(cells: Sequence[Cell]) -> bool:
    dates = {found[0]: found for cell in cells if (found := _LOCAL_DATE.match(cell.text))}
    if any(int(date[3]) > 12 for date in dates.values()):
        return False
    if any(int(date[1]) > 12 or date[2] == "." for date in dates.values()):
        return True
    if len(dates) > 1:
        raise cells[0].error("may be day first or month first; write dates like 2024-01-31")
    return False
