"""Everything a command prints. Names come from brokers and peers, so all of it stays text."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from config import show_duration

LONG_TABLE = 250  # more rows than this go without colour and wrapping, which take far longer
STYLES = {
    **dict.fromkeys(["ok", "drained", "ended"], "green"),
    **dict.fromkeys(["helping", "scheduled", "idle"], "cyan"),
    **dict.fromkeys(["shedding", "asking", "draining", "paused", "warning"], "yellow"),
    **dict.fromkeys(["late", "blocked", "silent", "unreachable", "problem", "error"], "bold red"),
}


class Failure(Exception):
    """Something the user can put right. It is printed without a traceback."""


def printable(text: str) -> str:
    """With escape sequences, line breaks and direction overrides spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@cache
def _console(terminal: bool) -> Console:
    # A pipe has no width: a row stays on one line there, for grep.
    return Console(highlight=False, width=None if terminal else 100_000)


def show(renderable: Table | Text) -> None:
    _console(sys.stdout.isatty()).print(renderable, soft_wrap=isinstance(renderable, Text))


def say(text: str = "", style: str = "") -> None:
    show(Text(printable(text), style=style))


def complain(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose name starts with > is aligned right."""
    if title:
        say(title, "bold")
    cells = [list(map(_cell, columns, row)) for row in rows]
    if len(cells) > LONG_TABLE:
        _plain_table(columns, cells)
        return
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for name in columns:
        heading = Text(printable(name.removeprefix(">").upper()))
        grid.add_column(heading, justify="right" if name[:1] == ">" else "left", overflow="fold")
    for row in cells:
        grid.add_row(*row)
    show(grid)


def _plain_table(columns: Sequence[str], cells: list[list[Text]]) -> None:
    lines = [[printable(name.removeprefix(">").upper()) for name in columns]]
    lines += [[cell.plain for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = (
        f"{{:{'>' if n[:1] == '>' else '<'}{w}}}" for n, w in zip(columns, widths, strict=True)
    )
    layout = "  ".join(aligned)
    print("\n".join(layout.format(*line).rstrip() for line in lines))


def listing(
    items: list[Any],
    as_json: bool,
    if_empty: str,
    columns: Sequence[str],
    row: Callable[[Any], Sequence[object]],
) -> None:
    if as_json:
        print_json(items)
    elif items:
        table("", columns, map(row, items))
    else:
        say(if_empty)


def _cell(column: str, value: object) -> Text:
    if value is None:
        return Text("-", style="dim")
    if isinstance(value, int | float):
        return Text(number(value))
    return Text(printable(str(value)), STYLES.get(str(value), "") if column == "state" else "")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value % 1 == 0 else f"{value:.3g}"


def span(seconds: float | None) -> str | None:
    return None if seconds is None else show_duration(seconds)


def moment(epoch: float | None) -> str | None:
    if epoch is None:
        return None
    return datetime.fromtimestamp(epoch).astimezone().isoformat(" ", "seconds")


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], object]]:
    """Gives a function to call with the share that is done."""
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(escape(printable(title)), total=1.0)
        yield lambda share: bar.update(task, completed=share)
