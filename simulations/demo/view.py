"""The demo on a terminal, or as plain lines."""

import asyncio
from collections import Counter, deque

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from simulations.demo.fleet import (
    CONSUMERS,
    HOT,
    SITES,
    SLA,
    SPIKE_RATE,
    USUAL_RATE,
    WORK,
    Demo,
)
from simulations.tally import Tally

FRAME = 0.125
PLAIN_EVERY = 2.0
WIDTH = 100
LEVELS = "▁▂▃▄▅▆▇█"
TREND_POINTS = 32

INTRODUCTION = (
    f"Three sites can each serve {CONSUMERS / WORK:g} requests a second, and none may wait over "
    f"{SLA:g}s. The load at {HOT} jumps from {USUAL_RATE} to {SPIKE_RATE} a second. "
    "The same requests go to two sets of queues: one has Shedder's agents, and one has not."
)


class _Side:
    """One of the two playings, as it stands now."""

    def __init__(self, title: str, tally: Tally) -> None:
        self.title = title
        self.tally = tally
        self.trend: deque[float] = deque(maxlen=TREND_POINTS)
        self.look()

    def look(self) -> None:
        now = asyncio.get_running_loop().time()
        waiting = self.tally.waiting.values()
        self.depths = Counter(entry.site for entry in waiting)
        oldest = {entry.site: now - entry.sent_at for entry in reversed(waiting)}
        self.waits = {site: oldest.get(site, 0.0) for site in SITES}
        self.missed = self.tally.served_late + sum(entry.missed(now) for entry in waiting)

    def line(self) -> str:
        return f"{self.depths[HOT]:>7} {self.waits[HOT]:>5.1f}s {self.missed:>6}"

    def panel(self) -> Panel:
        sites = Table(box=None, expand=True, padding=(0, 1, 0, 0), header_style="dim")
        sites.add_column("site", width=6)
        sites.add_column("waiting", justify="right", width=7)
        sites.add_column("wait", justify="right", width=5)
        sites.add_column("of the SLA", ratio=1, no_wrap=True)
        for site, wait in self.waits.items():
            colour = _colour(wait)
            bar = ProgressBar(SLA, wait, complete_style=colour, finished_style=colour)
            sites.add_row(site, str(self.depths[site]), Text(f"{wait:.1f}s", colour), bar)
        trend = Text.assemble(*((_level(wait), _colour(wait)) for wait in self.trend), no_wrap=True)
        missed = Text(f"{self.missed:,} missed", "bold red" if self.missed else "bold green")
        missed.append(f" of {len(self.tally.entries):,}", "not bold default")
        return Panel(Group(sites, "", trend, missed), title=self.title, border_style="dim")


def _colour(wait: float) -> str:
    return "red" if wait > SLA else "yellow" if wait > 0.8 * SLA else "green"


def _level(wait: float) -> str:
    return LEVELS[min(int(wait / (3 * SLA) * len(LEVELS)), len(LEVELS) - 1)]


def _moves(tally: Tally) -> str:
    flows = sorted(tally.moves.items())
    return ", ".join(f"{home} -> {away} {count:,}" for (home, away), count in flows) or "nothing"


class View:
    def __init__(self, demo: Demo, console: Console) -> None:
        self._demo = demo
        self._console = console
        self._sides = (
            _Side("Without Shedder", demo.alone.tally),
            _Side("With Shedder", demo.helped.tally),
        )

    async def follow(self) -> None:
        """Show the demo until cancelled."""
        await (self._animate() if self._console.is_interactive else self._narrate())

    async def _narrate(self) -> None:
        columns = f"{'waiting':>7} {'wait':>6} {'missed':>6}"
        self._console.out(f"{'':5} | {HOT + ' without':<21} | {HOT} with Shedder")
        self._console.out(f"{'time':>5} | {columns} | {columns} | moved")
        while True:
            await asyncio.sleep(PLAIN_EVERY)
            for side in self._sides:
                side.look()
            lines = " | ".join(side.line() for side in self._sides)
            moves = _moves(self._demo.helped.tally)
            self._console.out(f"{self._demo.elapsed:>4.0f}s | {lines} | {moves}")

    async def _animate(self) -> None:
        point_every = min(self._demo.duration + SLA, 60) / TREND_POINTS
        next_point = 0.0
        with Live(console=self._console, auto_refresh=False) as live:
            while True:
                for side in self._sides:
                    side.look()
                if self._demo.elapsed > next_point:
                    next_point += point_every
                    for side in self._sides:
                        side.trend.append(side.waits[HOT])
                live.update(self._frame(), refresh=True)
                await asyncio.sleep(FRAME)

    def _frame(self) -> RenderableType:
        demo = self._demo
        if demo.elapsed >= demo.duration:
            phase = Text("load over", "dim")
        else:
            phase = Text("SPIKE", "bold red") if demo.spiking else Text("calm", "green")
        clock = Table.grid(expand=True, padding=(0, 1))
        clock.add_column(width=9)
        clock.add_column(ratio=1)
        progress = ProgressBar(demo.duration, demo.elapsed, complete_style="blue")
        clock.add_row(phase, progress, f"{demo.elapsed:.0f}s")

        sides = Table.grid(expand=True)
        for _ in self._sides:
            sides.add_column(ratio=1)
        sides.add_row(*(side.panel() for side in self._sides))

        notes = Table.grid(padding=(0, 1))
        notes.add_column(style="dim", width=6)
        notes.add_row("moved", Text(_moves(demo.helped.tally), "cyan"))
        for at, decision in list(demo.decisions)[-2:]:
            notes.add_row(f"{at:.1f}s", Text(decision.why))
        return Group(clock, sides, notes)

    def conclude(self, finished: bool) -> None:
        alone, helped = (side.tally.score() for side in self._sides)
        say = self._console.print
        say()
        if not finished:
            say(f"Stopped after {self._demo.elapsed:.0f}s. So far:")
        for side, score in zip(self._sides, (alone, helped), strict=True):
            style = "bold red" if score.missed else "bold green"
            say(
                f"{side.title + ':':<16} [{style}]{score.missed_pct:4.1f}%[/] missed the SLA "
                f"({score.missed:,} of {score.requests:,} requests)"
            )
        if finished:
            say(
                f"Shedder moved {helped.moved:,} requests ({helped.moved_pct:.1f}%): "
                f"{helped.lost} lost, {helped.duplicated} duplicated, {helped.altered} altered."
            )
