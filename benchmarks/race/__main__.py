"""Play scenarios on real brokers, every policy at the same time, and score what consumers saw."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from benchmarks import harness
from benchmarks.race.heat import Result, run_heat
from benchmarks.race.policies import WITH_AGENTS, as_played, available
from console.output import say, table
from simulations.scenario import Scenario, load_scenario
from simulations.simulate import simulate

USUAL = ("calm", "spike", "outage", "uneven", "flood")
TRUSTED_DELAY = 0.03


class Simulated(Struct, frozen=True):
    missed_pct: float
    moved_pct: float


class Race(Struct, frozen=True):
    scenario: str
    broker: str
    seed: int
    real: dict[str, Result]
    simulated: dict[str, Simulated]


def _simulate(scenario: Scenario, kind: str, policies: Sequence[str]) -> dict[str, Simulated]:
    scenario = scenario.varied("statistics", "rabbitmq" if kind == "rabbitmq" else "activemq")
    figures = {}
    for name in (*(p for p in policies if p in ("none", *WITH_AGENTS)), "bound"):
        result = simulate(as_played(scenario, name), "shedder" if name in WITH_AGENTS else name)
        figures[name] = Simulated(result.missed_pct, result.moved_pct)
    return figures


def _pair(figures: Simulated | None) -> str | None:
    return f"{figures.missed_pct:.1f} / {figures.moved_pct:.1f}" if figures else None


def _show(race: Race) -> None:
    first = next(iter(race.real.values()))
    columns = (
        *("policy", ">missed %", ">moved %", ">simulated", ">lost", ">dup", ">altered", ">hops"),
        *(">first move s", ">WAN kB", ">delay p99 ms"),
        f">missed % of {' / '.join(first.score.missed_pct_by_site)}",
    )
    rows: list[Sequence[object]] = [_row(name, race) for name in race.real]
    rows.append(("bound", "", "", _pair(race.simulated["bound"])))
    title = (
        f"{race.scenario} on {race.broker}, seed {race.seed}: {first.score.requests:,} requests, "
        f"machine {first.machine_cpu_pct:.0f}% busy"
    )
    table(title, columns, [(*row, *[""] * (len(columns) - len(row))) for row in rows])
    if max(result.delay_p99 for result in race.real.values()) > TRUSTED_DELAY:
        say("The harness ran late, which cost capacity. Use an idle machine, or --together.", "red")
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


def _show_totals(races: Sequence[Race]) -> None:
    scores = {name: [race.real[name].score for race in races] for name in races[0].real}
    table(
        "Summed over the scenarios",
        ("policy", ">missed", ">moved", ">lost", ">dup"),
        [
            (
                name,
                sum(score.missed for score in own),
                sum(score.moved for score in own),
                sum(score.lost for score in own),
                sum(score.duplicated for score in own),
            )
            for name, own in scores.items()
        ],
    )


def _broken(results: Mapping[str, Result]) -> bool:
    scores = (result.score for name, result in results.items() if name in WITH_AGENTS)
    return any(score.lost or score.altered or score.unflagged_duplicates for score in scores)


def main() -> str | None:
    parser = harness.parser("race", __doc__)
    parser.add_argument("scenarios", nargs="*", default=USUAL, help="files, or shipped names")
    parser.add_argument("--seed", type=int, help="instead of each scenario's own")
    parser.add_argument("--policies", metavar="A,B", help="default: all that the broker has")
    parser.add_argument(
        "--together", type=int, metavar="N", help="run only N policies at once, to spare the CPU"
    )
    options = parser.parse_args()
    known = available(options.broker)
    policies = options.policies.split(",") if options.policies else known
    if not set(policies) <= set(known):
        parser.error(f"the policies on {options.broker} are {','.join(known)}")
    together = options.together or len(policies)

    races = []
    for name, scenario in [(n, load_scenario(n, options.seed)) for n in options.scenarios]:
        real: dict[str, Result] = {}
        logs = options.logs and options.logs / name.replace("/", "_")
        for first in range(0, len(policies), together):
            real |= run_heat(scenario, options.broker, policies[first : first + together], logs)
        simulated = _simulate(scenario, options.broker, policies)
        races.append(Race(name, options.broker, scenario.seed, real, simulated))
        _show(races[-1])
        harness.save(races, options.json)
    if len(races) > 1:
        _show_totals(races)
    if any(_broken(race.real) for race in races):
        return "Shedder lost, altered or silently duplicated requests"
    return None


if __name__ == "__main__":
    harness.run(main)
