"""What races came to, and the tables that say it."""

from collections.abc import Sequence
from statistics import mean

from msgspec import Struct

from benchmarks.race.heat import Result
from benchmarks.race.policies import WITH_AGENTS
from console.output import say, table

TRUSTED_DELAY = 0.03


class Simulated(Struct, frozen=True):
    missed_pct: float
    moved_pct: float


class Race(Struct, frozen=True):
    scenario: str
    broker: str
    seed: int | None  # None: the scenario's own
    real: dict[str, Result]
    simulated: dict[str, Simulated]


def _pair(figures: Simulated | None) -> str | None:
    return f"{figures.missed_pct:.1f} / {figures.moved_pct:.1f}" if figures else None


def show(race: Race) -> None:
    first = next(iter(race.real.values()))
    columns = (
        *("policy", ">missed %", ">moved %", ">simulated", ">lost", ">dup", ">altered", ">hops"),
        *(">first move s", ">WAN kB", ">delay p99 ms"),
        f">missed % of {' / '.join(first.score.missed_pct_by_site)}",
    )
    rows: list[Sequence[object]] = [_row(name, race) for name in race.real]
    rows.append(("bound", "", "", _pair(race.simulated["bound"])))
    seed = "" if race.seed is None else f", seed {race.seed}"
    title = (
        f"{race.scenario} on {race.broker}{seed}: {first.score.requests:,} requests, "
        f"machine {first.machine_cpu_pct:.0f}% busy"
    )
    table(title, columns, [(*row, *[""] * (len(columns) - len(row))) for row in rows])
    if max(result.delay_p99 for result in race.real.values()) > TRUSTED_DELAY:
        say("The harness ran late, which cost capacity. Use smaller heats.", "red")
    say()


def _row(name: str, race: Race) -> Sequence[object]:
    result = race.real[name]
    score = result.score
    return (
        *(name, f"{score.missed_pct:.1f}", f"{score.moved_pct:.1f}"),
        *(_pair(race.simulated.get(name)), score.lost, score.duplicated, score.altered),
        score.most_hops if name in WITH_AGENTS else None,
        *(score.first_moved_wait, round(result.wan_bytes / 1000), round(result.delay_p99 * 1000)),
        " / ".join(f"{pct:.1f}" for pct in score.missed_pct_by_site.values()),
    )


def totals(races: Sequence[Race], policy: str, measure: str) -> list[int]:
    """Summed over the scenarios, once for each seed."""
    return [
        sum(getattr(race.real[policy].score, measure) for race in races if race.seed == seed)
        for seed in dict.fromkeys(race.seed for race in races)
    ]


def _spread(counts: Sequence[int]) -> str:
    span = f" ({min(counts):,} to {max(counts):,})" if min(counts) < max(counts) else ""
    return f"{mean(counts):,.0f}{span}"


def show_totals(races: Sequence[Race]) -> None:
    names, measures = list(races[0].real), ("missed", "moved", "lost", "duplicated")
    sums = {(name, m): totals(races, name, m) for name in names for m in measures}
    table(
        "Summed over the scenarios: the mean of the seeds, and their range",
        ("policy", *(f">{measure}" for measure in measures)),
        [(name, *(_spread(sums[name, measure]) for measure in measures)) for name in names],
    )
    rivals = [name for name in names if name not in ("none", *WITH_AGENTS)]
    if not rivals:
        return
    best = min(rivals, key=lambda name: (sum(sums[name, "missed"]), sum(sums[name, "moved"])))
    for name in (name for name in names if name in WITH_AGENTS):
        ratios = (
            f"{measure} {sum(sums[name, measure]) / theirs:.2f} times as many"
            for measure in measures[:2]
            if (theirs := sum(sums[best, measure]))
        )
        say(f"Against {best}, the rival that missed fewest, {name} {' and '.join(ratios)}.")
