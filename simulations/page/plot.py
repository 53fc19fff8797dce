"""The geometry of a line plot, which the page's template draws as SVG."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simulations.workload import Floats

WIDTH, HEIGHT = 500, 140
# The first six stay distinct for colour-blind readers.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")


class Line(NamedTuple):
    name: str
    colour: str
    path: str


class Plot(NamedTuple):
    title: str
    lines: list[Line]
    across: list[tuple[float, str]]  # ticks: position and label
    up: list[tuple[float, str]]
    mark: tuple[float, str] | None
    width: int = WIDTH
    height: int = HEIGHT


def plot(
    title: str, series: Mapping[str, Floats], duration: float, level: float = 0, mark: str = ""
) -> Plot:
    """The axis reaches at least `level`, where `mark` labels a rule. NaN leaves a gap."""
    top = 1.08 * max([level, *(float(np.nan_to_num(s).max()) for s in series.values())]) or 1.0
    lines = [
        Line(name, _colour(index), _path(values / top))
        for index, (name, values) in enumerate(series.items())
    ]
    units = (("d", 86400), ("h", 3600), ("m", 60))
    unit, size = next((each for each in units if duration >= 4 * each[1]), ("s", 1))
    across = [(round(t * size / duration * WIDTH), f"{t:g}{unit}") for t in _ticks(duration / size)]
    up = [(round(HEIGHT * (1 - value / top)), f"{value:,g}") for value in _ticks(top)]
    rule = (round(HEIGHT * (1 - level / top), 1), mark) if mark else None
    return Plot(title, lines, [*across], [*up], rule)


def _colour(index: int) -> str:
    return _COLOURS[index] if index < len(_COLOURS) else f"hsl({index * 137 % 360} 55% 45%)"


def _path(shares: Floats) -> str:
    parts, drawing = [], False
    for index, share in enumerate(shares.tolist()):
        if not math.isnan(share):
            point = f"{(index + 0.5) / len(shares) * WIDTH:.1f} {HEIGHT * (1 - share):.1f}"
            parts.append(f"L{point}" if drawing else f"M{point}h0")
        drawing = not math.isnan(share)
    return "".join(parts)


def _ticks(top: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10(top / 6))
    step = next(power * each for each in (1, 2, 5, 10) if top <= 6 * power * each * 1.001)
    return [index * step for index in range(int(top / step + 1e-9) + 1)]
