"""Run a scenario under one policy, and sum up what happened."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from simulations.engine.agents import Agents
from simulations.engine.rivals import Expire, Pull
from simulations.engine.score import Waits
from simulations.engine.world import World
from simulations.scenario import Scenario

POLICIES = ("none", "shedder", "pull", "ttl", "bound")
Progress = Callable[[float], object]


class Result(Struct, frozen=True, kw_only=True):
    """Waits are seconds. A percentile is None where those requests were never served."""

    requests: int
    missed_pct: float
    moved_pct: float  # served away from home
    missed_ci95: float | None = None  # over several runs: half the 95% interval, in points
    moved_ci95: float | None = None
    wait_p50: float | None = None
    wait_p95: float | None = None
    wait_p99: float | None = None
    unserved: int = 0
    rescued: int = 0
    duplicated: int = 0
    step: float | None = None  # the bound's resolution
    services: dict[str, "Result"] = {}


def simulate(scenario: Scenario, policy: str, progress: Progress = lambda share: None) -> Result:
    if policy == "bound":
        return _bound(scenario, progress)
    return result_of(play(scenario, policy, progress))


def play(scenario: Scenario, policy: str, progress: Progress = lambda share: None) -> World:
    """The world at the end of the run, with its series and decisions."""
    world = World(scenario)
    if policy == "shedder":
        Agents(world)
    elif policy != "none":
        for service in scenario.services:
            {"pull": Pull, "ttl": Expire}[policy](world, service)
    world.run(progress)
    return world


def result_of(world: World) -> Result:
    return replace(
        _sum_up(world, list(world.waits)),
        rescued=world.rescued,
        duplicated=world.duplicated,
        services={service: _sum_up(world, [service]) for service in world.waits},
    )


def _sum_up(world: World, services: list[str]) -> Result:
    scores = [queue.score for (_, name), queue in world.queues.items() if name in services]
    requests = sum(score.requests for score in scores)
    waits = Waits()
    for service in services:
        waits.bars += world.waits[service].bars
    return Result(
        requests=requests,
        missed_pct=percent(requests - sum(score.on_time for score in scores), requests),
        moved_pct=percent(sum(score.away for score in scores), requests),
        wait_p50=waits.percentile(0.5, requests),
        wait_p95=waits.percentile(0.95, requests),
        wait_p99=waits.percentile(0.99, requests),
        unserved=requests - sum(score.served for score in scores),
    )


def _bound(scenario: Scenario, progress: Progress) -> Result:
    from simulations.bound import Bound, solve  # scipy is slow to import

    def sum_up(*bounds: Bound) -> Result:
        requests = sum(bound.requests for bound in bounds)
        return Result(
            requests=requests,
            missed_pct=percent(sum(bound.missed for bound in bounds), requests),
            moved_pct=percent(sum(bound.moved for bound in bounds), requests),
            step=max(bound.step for bound in bounds),
        )

    bounds = {}
    for service in scenario.services:
        bounds[service] = solve(scenario, service)
        progress(len(bounds) / len(scenario.services))
    services = {service: sum_up(bound) for service, bound in bounds.items()}
    return replace(sum_up(*bounds.values()), services=services)


def percent(part: float, whole: int) -> float:
    return round(100 * part / whole, 6) if whole else 0.0
