"""Play scenarios on real brokers under each policy, and score what consumers saw."""

from collections.abc import Mapping, Sequence

from benchmarks import harness
from benchmarks.race.heat import Result, run_heat
from benchmarks.race.policies import WITH_AGENTS, as_played, usual_heats
from benchmarks.race.results import Race, Simulated, show, show_totals
from simulations.scenario import Scenario, load_scenario
from simulations.simulate import simulate

USUAL = ("calm", "spike", "outage", "uneven", "flood")


def _simulate(scenario: Scenario, kind: str, policies: Sequence[str]) -> dict[str, Simulated]:
    scenario = scenario.varied("statistics", "rabbitmq" if kind == "rabbitmq" else "activemq")
    figures = {}
    for name in (*(p for p in policies if p in ("none", *WITH_AGENTS)), "bound"):
        result = simulate(as_played(scenario, name), "shedder" if name in WITH_AGENTS else name)
        figures[name] = Simulated(result.missed_pct, result.moved_pct)
    return figures


def _broken(results: Mapping[str, Result]) -> bool:
    scores = (result.score for name, result in results.items() if name in WITH_AGENTS)
    return any(score.lost or score.altered or score.unflagged_duplicates for score in scores)


def main() -> str | None:
    parser = harness.parser("race", __doc__)
    parser.add_argument("scenarios", nargs="*", default=USUAL, help="files, or shipped names")
    parser.add_argument(
        "--seed", type=int, action="append", help="instead of each scenario's own; may be repeated"
    )
    parser.add_argument(
        "--heat",
        action="append",
        metavar="A,B",
        help="policies to play at the same time; may be repeated. Default: all that the broker has",
    )
    options = parser.parse_args()
    heats = usual_heats(options.broker)
    known = [policy for heat in heats for policy in heat]
    heats = [heat.split(",") for heat in options.heat or ()] or heats
    policies = [policy for heat in heats for policy in heat]
    if not set(policies) <= set(known):
        parser.error(f"the policies on {options.broker} are {','.join(known)}")
    seeds = options.seed or [None]
    plays = [
        (name, seed, load_scenario(name, seed)) for seed in seeds for name in options.scenarios
    ]

    races = []
    for name, seed, scenario in plays:
        real: dict[str, Result] = {}
        logs = options.logs and options.logs / f"{name.replace('/', '_')}-{scenario.seed}"
        for heat in heats:
            real |= run_heat(scenario, options.broker, heat, logs)
        simulated = _simulate(scenario, options.broker, policies)
        races.append(Race(name, options.broker, seed, real, simulated))
        show(races[-1])
        harness.save(races, options.json)
    if len(races) > 1:
        show_totals(races)
    if any(_broken(race.real) for race in races):
        return "Shedder lost, altered or silently duplicated requests"
    return None


if __name__ == "__main__":
    harness.run(main)
