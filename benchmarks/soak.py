"""Run three agents through repeated spikes, link resets and scrapes, and watch what they hold."""

import asyncio
import itertools
import statistics
from collections.abc import Mapping, Sequence

from msgspec import Struct

from benchmarks import harness
from benchmarks.fleet import AgentProcess, alike, fleet
from config import parse_duration
from console.output import say, table
from simulations.load import Load
from simulations.scenario import Scenario
from simulations.servers import brokers_for
from simulations.tally import Score
from simulations.wan import Wan

SITES = ("london", "paris", "ohio")
SERVICE, SLA = "orders", 3
TURN = 20  # seconds for which each site in turn has the spike
LOOK_EVERY = 5.0
LOOKS_PER_RESET = 9
# How far the last quarter of the run may be above the second, which is past the warm-up.
ALLOWED = {"memory_mb": 3.0, "threads": 1, "connections": 1, "files": 1}


class Usage(Struct, frozen=True, kw_only=True):
    at: float
    memory_mb: float
    threads: int
    connections: int
    files: int
    cpu_seconds: float


class Soak(Struct, frozen=True):
    score: Score
    usage: dict[str, list[Usage]]


def _scenario(duration: float) -> Scenario:
    def load(index: int) -> dict[int, int]:
        turns = range(0, round(duration), TURN)
        return {at: 30 if at // TURN % len(SITES) == index else 6 for at in turns}

    return Scenario.model_validate(
        {
            "duration": duration,
            "services": {SERVICE: {"sla": SLA, "work": 0.2}},
            "sites": {
                site: {SERVICE: {"consumers": 4, "load": load(index)}}
                for index, site in enumerate(SITES)
            },
        }
    )


def _look(agent: AgentProcess, at: float) -> Usage:
    for path in ("/metrics", "/v1/fleet", "/v1/decisions", "/v1/ledger"):
        agent.http.get(path).raise_for_status()
    process = agent.usage
    return Usage(
        at=at,
        memory_mb=process.memory_info().rss / 1e6,
        threads=process.num_threads(),
        connections=len(process.net_connections()),
        files=process.num_fds(),
        cpu_seconds=sum(process.cpu_times()[:2]),
    )


async def _soak(wan: Wan, agents: Mapping[str, AgentProcess], duration: float) -> Soak:
    clock = asyncio.get_running_loop().time
    start = clock() + LOOK_EVERY
    load = Load(_scenario(duration), wan.brokers)
    playing = asyncio.create_task(load.play(start))
    usage: dict[str, list[Usage]] = {site: [] for site in agents}
    links = itertools.cycle(wan.links.values())
    for look in itertools.count(1):
        await asyncio.wait([playing], timeout=LOOK_EVERY)
        if playing.done():
            break
        for site, agent in agents.items():
            usage[site].append(await asyncio.to_thread(_look, agent, clock() - start))
        if look % LOOKS_PER_RESET == 0:
            next(links).reset()
    await playing
    return Soak(load.tally.score(), usage)


def _quarters(looks: Sequence[Usage], figure: str) -> list[float]:
    edges = [len(looks) * quarter // 4 for quarter in range(5)]
    return [
        statistics.median(getattr(look, figure) for look in looks[first:last])
        for first, last in itertools.pairwise(edges)
    ]


def main() -> str | None:
    parser = harness.parser("soak", __doc__)
    parser.add_argument("--for", dest="duration", type=parse_duration, default="30m")
    options = parser.parse_args()
    if options.duration < 4 * LOOK_EVERY:
        parser.error(f"--for must be at least {4 * LOOK_EVERY:g}s")
    with (
        brokers_for(options.broker, SITES, timed=True) as brokers,
        Wan(brokers, lambda *_: 0.08) as wan,
        fleet(alike(wan, services={SERVICE: {"sla": SLA}}), options.logs) as agents,
    ):
        soak = asyncio.run(_soak(wan, agents, options.duration))
    harness.save(soak, options.json)

    rows = [
        (site, figure, _quarters(looks, figure))
        for figure in ALLOWED
        for site, looks in soak.usage.items()
    ]
    table(
        f"{options.broker}: medians in each quarter of the run",
        ("site", "figure", ">first", ">second", ">third", ">fourth"),
        [(site, figure, *(f"{q:.1f}" for q in quarters)) for site, figure, quarters in rows],
    )
    score = soak.score
    say(
        f"{score.requests:,} requests: {score.missed_pct:.1f}% missed, {score.moved_pct:.1f}% "
        f"moved, {score.lost} lost, {score.duplicated} duplicated, {score.altered} altered"
    )
    problems = [f"{s}: {figure} grew" for s, figure, q in rows if q[3] - q[1] > ALLOWED[figure]]
    if score.lost or score.altered or score.duplicated:
        problems.append("requests were lost, duplicated or altered")
    return "\n".join(problems) or None


if __name__ == "__main__":
    harness.run(main)
