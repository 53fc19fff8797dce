"""The latest samples and the windows of series that are reported together."""

import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from cep_rules.vector import ABSENT, TRUE, UNKNOWN, Array, Labels, Layout, Vector, pick
from cep_rules.windows import Span, Window

UNKNOWN_LIMIT_S = 300.0  # a figure unknown for longer is absent, or its alerts could never end
MAX_SAMPLES = 2_000_000  # in one window, over all its sites and services


class _Block:
    """One site's columns, which lie side by side and get their samples at the same moments."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.columns = slice(0, 0)
        self.windows: dict[Span, Window] = {}
        self.time = -math.inf


class Table:
    """A row for each series name, a column for each set of labels."""

    def __init__(self, series: Sequence[str], label: str) -> None:
        self.layout = Layout()
        self.spans: list[Span] = []
        self._label = label  # what tells a site's columns apart
        self._row = {name: i for i, name in enumerate(series)}
        self._blocks: dict[str, _Block] = {}
        self._values = np.empty((len(series), 0))
        self._known_at = np.empty((len(series), 0))
        self._fresh_until = np.empty(0)
        self._states: tuple[float, Array] | None = None

    def watch(self, spans: Collection[Span]) -> None:
        """Keep exactly these windows. Those already open keep their samples."""
        self.spans = [span for span in spans if span.series in self._row]
        for block in self._blocks.values():
            self._open_windows(block)

    def _open_windows(self, block: _Block) -> None:
        block.windows = {
            span: block.windows.get(span) or Window(span, len(block.names)) for span in self.spans
        }

    def record(self, site: str, names: list[str], values: Array, now: float, ttl: float) -> None:
        """`values` is [series, name]. An empty site or name is no label."""
        if not names:
            return
        block = self._blocks.get(site)
        if block is not None and names == block.names:
            columns: slice | Array = block.columns
            rows = values
        else:
            block, places = self._place(site, names)
            columns = places + block.columns.start
            rows = np.full((len(values), len(block.names)), np.nan)
            rows[:, places] = values
        self._values[:, columns] = values
        self._fresh_until[columns] = now + ttl
        np.copyto(self._known_at[:, block.columns], now, where=rows == rows)
        self._states = None
        if block.windows:
            # Samples of one instant keep their order.
            block.time = max(now, math.nextafter(block.time, math.inf))
            most = max(MAX_SAMPLES // len(self._fresh_until), 2)
            for span, window in block.windows.items():
                window.add(block.time, rows[self._row[span.series]].copy(), most)

    def overfull(self) -> set[Span]:
        blocks = self._blocks.values()
        return {span for block in blocks for span, window in block.windows.items() if window.cut}

    def _place(self, site: str, names: list[str]) -> tuple[_Block, Array]:
        block = self._blocks.setdefault(site, _Block())
        places = {name: i for i, name in enumerate(dict.fromkeys(block.names + names))}
        if len(places) > len(block.names):
            self._rename(block, list(places))
            self._lay_out()
        return block, np.array([places[name] for name in names])

    def _rename(self, block: _Block, names: list[str]) -> None:
        before = {name: i for i, name in enumerate(block.names)}
        positions = np.array([before.get(name, -1) for name in names], np.intp)
        for window in block.windows.values():
            window.rearrange(positions)
        block.names = names
        self._open_windows(block)

    def _lay_out(self) -> None:
        self._blocks = {site: block for site, block in self._blocks.items() if block.names}
        labels: list[Labels] = []
        for site, block in self._blocks.items():
            block.columns = slice(len(labels), len(labels) + len(block.names))
            of_site = (("site", site),) if site else ()
            labels += [((self._label, name), *of_site) if name else of_site for name in block.names]
        positions = self.layout.find(labels)
        self.layout = Layout(labels)
        self._values = pick(self._values, positions, np.nan)
        self._known_at = pick(self._known_at, positions, -np.inf)
        self._fresh_until = pick(self._fresh_until, positions, -np.inf)
        self._states = None

    def expire(self, now: float) -> None:
        """Make everything stale from now on, until it is recorded again."""
        np.minimum(self._fresh_until, now, out=self._fresh_until)
        self._states = None

    def sweep(self, now: float) -> None:
        """Free the columns that are stale and have left every window."""
        longest = max((span.seconds for span in self.spans), default=0.0)
        departed = self._fresh_until < now - longest
        if departed.any():
            self._drop(departed)

    def forget(self, site: str) -> None:
        self._drop(np.array([("site", site) in labels for labels in self.layout.labels], bool))

    def _drop(self, departed: Array) -> None:
        for block in self._blocks.values():
            gone = departed[block.columns]
            if gone.any():
                self._rename(block, [block.names[i] for i in np.flatnonzero(~gone)])
        self._lay_out()

    def latest(self, series: str, now: float) -> Vector:
        if self._states is None or self._states[0] != now:
            states = np.where(self._known_at >= now - UNKNOWN_LIMIT_S, UNKNOWN, ABSENT)
            np.copyto(states, TRUE, where=self._values == self._values)
            states *= self._fresh_until > now
            self._states = now, states
        row = self._row[series]
        return Vector(self.layout, self._values[row], self._states[1][row])

    def silent(self, series: str, since: float) -> bool:
        """Whether nobody has given the series a value since then."""
        margin = 1.0  # windows hold samples of one instant a little apart
        return not (self._known_at[self._row[series]] >= since - margin).any()

    def gather(self, span: Span, read: Callable[[Window], Array]) -> Array:
        """What `read` makes of every site's window, side by side."""
        windows = [block.windows[span] for block in self._blocks.values()] or [Window(span, 0)]
        return np.concatenate([read(window) for window in windows], axis=-1)
