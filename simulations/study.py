"""Policies side by side, over several seeds and several stretches of load."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from simulations.engine.world import World
from simulations.scenario import Scenario
from simulations.simulate import Progress, Result, percent, play, result_of, simulate


@dataclass
class Study:
    results: dict[str, Result] = field(default_factory=dict)
    worlds: dict[str, World] = field(default_factory=dict)  # each policy's first run, for plots


def compare(
    scenarios: Sequence[Scenario],
    policies: Sequence[str],
    runs: int = 1,
    progress: Progress = lambda share: None,
) -> Study:
    """The scenarios are counted as one load. Each further run takes the next seed."""
    study, done = Study(), 0

    def one(policy: str, scenario: Scenario, run: int) -> Result:
        nonlocal done
        seeded = scenario.model_copy(update={"seed": scenario.seed + run})
        done += 1

        def report(share: float) -> None:
            progress((done - 1 + share) / (len(policies) * runs * len(scenarios)))

        if policy == "bound":
            return simulate(seeded, policy, report)
        world = play(seeded, policy, report)
        study.worlds.setdefault(policy, world)
        return result_of(world)

    for policy in policies:
        each_run = [
            _merged([one(policy, scenario, run) for scenario in scenarios], _sum)
            for run in range(runs)
        ]
        study.results[policy] = _merged(each_run, _mean)
    return study


def _merged(results: list[Result], merge: Callable[[list[Result]], Result]) -> Result:
    if len(results) == 1:
        return results[0]
    by_service: dict[str, list[Result]] = {}
    for result in results:
        for service, part in result.services.items():
            by_service.setdefault(service, []).append(part)
    services = {service: _merged(parts, merge) for service, parts in by_service.items()}
    return replace(merge(results), services=services)


def _sum(results: list[Result]) -> Result:
    """Percentiles do not add up, so there are none."""
    requests = sum(r.requests for r in results)
    return Result(
        requests=requests,
        missed_pct=percent(sum(r.missed_pct * r.requests / 100 for r in results), requests),
        moved_pct=percent(sum(r.moved_pct * r.requests / 100 for r in results), requests),
        unserved=sum(r.unserved for r in results),
        rescued=sum(r.rescued for r in results),
        duplicated=sum(r.duplicated for r in results),
        step=max(r.step or 0 for r in results) or None,
    )


def _mean(results: list[Result]) -> Result:
    from scipy.stats import t  # slow to import

    runs = len(results)

    def mean(name: str) -> float | None:
        values = [getattr(result, name) for result in results]
        return None if None in values else round(statistics.fmean(values), 6)

    def interval(name: str) -> float:
        spread = statistics.stdev(getattr(result, name) for result in results)
        return round(float(t.ppf(0.975, runs - 1) * spread / math.sqrt(runs)), 6)

    total = _sum(results)
    return Result(
        requests=math.ceil(total.requests / runs),
        missed_pct=mean("missed_pct") or 0.0,
        moved_pct=mean("moved_pct") or 0.0,
        missed_ci95=interval("missed_pct"),
        moved_ci95=interval("moved_pct"),
        wait_p50=mean("wait_p50"),
        wait_p95=mean("wait_p95"),
        wait_p99=mean("wait_p99"),
        unserved=math.ceil(total.unserved / runs),
        rescued=math.ceil(total.rescued / runs),
        duplicated=math.ceil(total.duplicated / runs),
        step=total.step,
    )
