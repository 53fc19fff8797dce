"""One scenario, played at the same time on one lane for each policy."""

import asyncio
import sched
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import psutil
from msgspec import Struct

from benchmarks.estate import Estate, Lane, portable
from benchmarks.fleet import AgentProcess, fleet
from benchmarks.harness import workers
from benchmarks.race.policies import WITH_AGENTS, agent_settings, set_up_rival
from simulations.load import PATIENCE, Load
from simulations.scenario import Drain, Scenario
from simulations.servers import Access
from simulations.tally import Score

HEAD_START = 5.0


class Result(Struct, frozen=True, kw_only=True):
    score: Score
    wan_bytes: int
    # How much later than planned the harness sent and acknowledged requests.
    delay_p99: float
    delay_max: float
    machine_cpu_pct: float


def _play(
    scenario: Scenario, brokers: Mapping[str, Access], prefix: str, start: float
) -> tuple[Score, list[float]]:
    async def play() -> tuple[Score, list[float]]:
        load = Load(scenario, brokers, prefix)
        await load.play(start, least=1)  # long enough to see a copy of the last request
        return load.tally.score(), load.delays

    return asyncio.run(play())


def run_heat(
    scenario: Scenario, kind: str, policies: Sequence[str], logs: Path | None = None
) -> dict[str, Result]:
    """Each policy's producers and consumers have a process of their own."""
    bits = scenario.bandwidth and 8 * scenario.bandwidth
    with (
        workers(len(policies), __name__) as pool,
        Estate(kind, list(scenario.sites)) as estate,
    ):
        lanes = [
            estate.lane(name, scenario.rtt_between, bits, agents=name in WITH_AGENTS)
            for name in policies
        ]
        for lane in lanes:
            set_up_rival(lane, scenario)
        estate.start()
        folder = Path(estate.enter_context(tempfile.TemporaryDirectory()))
        fleets = []
        for lane in lanes:
            lane.declare(scenario.places())
            if lane.name in WITH_AGENTS:
                settings = agent_settings(lane, scenario, folder)
                fleets.append(estate.enter_context(fleet(settings, logs and logs / lane.name)))

        start = time.monotonic() + HEAD_START
        playing = []
        for lane in lanes:
            brokers = {site: portable(access) for site, access in lane.brokers.items()}
            playing.append(pool.apply_async(_play, (scenario, brokers, lane.prefix, start)))
        time.sleep(HEAD_START)
        bytes_before = [lane.wan.total_bytes for lane in lanes]
        psutil.cpu_percent()
        _stage_events(scenario, lanes, fleets, start)
        cpu = psutil.cpu_percent()

        results = {}
        for lane, played, before in zip(lanes, playing, bytes_before, strict=True):
            score, delays = played.get()
            results[lane.name] = Result(
                score=score,
                wan_bytes=lane.wan.total_bytes - before,
                delay_p99=float(np.percentile(delays or [0], 99)),
                delay_max=max(delays, default=0.0),
                machine_cpu_pct=cpu,
            )
        return results


def _stage_events(
    scenario: Scenario,
    lanes: Sequence[Lane],
    fleets: Sequence[Mapping[str, AgentProcess]],
    start: float,
) -> None:
    """Bring about the scenario's cuts, dead agents and drains, and return when its load ends."""
    timeline = sched.scheduler(lambda: time.monotonic() - start)
    drains: dict[tuple[AgentProcess, Drain], str] = {}

    def set_links(at: float) -> None:
        cuts = [set(cut.sites) for cut in scenario.cuts if cut.since <= at < cut.until]
        for lane in lanes:
            for pair, link in lane.wan.links.items():
                (link.cut if any(sites <= set(pair) for sites in cuts) else link.heal)()

    def begin(agent: AgentProcess, drain: Drain) -> None:
        plan = drain.model_dump(include={"services", "to", "rate"}, exclude_unset=True)
        drains[agent, drain] = agent.call("POST", "drains", plan)["id"]

    def end(agent: AgentProcess, drain: Drain) -> None:
        agent.call("DELETE", f"drains/{drains[agent, drain]}")

    for cut in scenario.cuts:
        for at in (cut.since, cut.until):
            timeline.enterabs(at, 0, set_links, (at,))
    for agents in fleets:
        for dead in scenario.dead_agents:
            timeline.enterabs(dead.since, 0, agents[dead.site].kill)
            timeline.enterabs(dead.until, 0, agents[dead.site].launch)
        for drain in scenario.drains:
            timeline.enterabs(drain.since, 0, begin, (agents[drain.site], drain))
            timeline.enterabs(drain.until, 0, end, (agents[drain.site], drain))
    for event in timeline.queue:
        if event.time > scenario.duration + PATIENCE:
            timeline.cancel(event)
    timeline.enterabs(scenario.duration, 0, lambda: None)
    timeline.run()
