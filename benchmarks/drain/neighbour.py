"""What else an agent must keep up during a drain: reports, its API, and another service's SLA."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
from msgspec import Struct

from benchmarks.estate import Lane
from benchmarks.fleet import AgentProcess
from simulations.load import Load
from simulations.scenario import Scenario
from simulations.tally import Score

SENDER, HELPER = "sender", "helper"
SERVICE, SLA = "quotes", 3
SETTLE = 6.0
LOOK_EVERY = 0.1

# The sender gets twice what it can serve, so this service keeps its SLA only by shedding.
SCENARIO = Scenario.model_validate(
    {
        "duration": "1h",
        "services": {SERVICE: {"sla": SLA, "work": "100ms", "size": 200}},
        "sites": {
            SENDER: {SERVICE: {"consumers": 2, "load": 40}},
            HELPER: {SERVICE: {"consumers": 8, "load": 10}},
        },
    }
)

Result = TypeVar("Result")


class Beside(Struct, frozen=True, kw_only=True):
    score: Score  # of the other service's requests, from the start of the drain
    # The greatest age of the sender's latest report at the helper: before the drain, and during.
    usual_report_gap: float
    longest_report_gap: float
    api_p50: float
    api_max: float


async def beside(
    drain: Callable[[], Result], lane: Lane, agents: Mapping[str, AgentProcess]
) -> tuple[Result, Beside]:
    load = Load(SCENARIO, lane.brokers, lane.prefix)
    playing = asyncio.create_task(load.play(asyncio.get_running_loop().time() + 1))
    await asyncio.sleep(SETTLE / 2)
    _, usual_ages = await _watch(agents, asyncio.create_task(asyncio.sleep(SETTLE / 2)))
    first = len(load.tally.entries)
    draining = asyncio.create_task(asyncio.to_thread(drain))
    latencies, ages = await _watch(agents, draining)
    score = load.tally.score(first)
    if playing.done():
        playing.result()
    playing.cancel()
    await asyncio.wait([playing])
    return draining.result(), Beside(
        score=score,
        usual_report_gap=max(usual_ages),
        longest_report_gap=max(ages),
        api_p50=float(np.median(latencies)),
        api_max=max(latencies),
    )


async def _watch(
    agents: Mapping[str, AgentProcess], until: asyncio.Task[object]
) -> tuple[list[float], list[float]]:
    """How long the sender's API took, and how old its latest report was, at each look."""
    latencies, ages = [], []

    def look() -> None:
        began = time.monotonic()
        agents[SENDER].call("GET", "fleet")
        latencies.append(time.monotonic() - began)
        ages.append(agents[HELPER].call("GET", f"fleet?site={SENDER}")["sites"][0]["age"])

    while not until.done():
        await asyncio.to_thread(look)
        await asyncio.sleep(LOOK_EVERY)
    return latencies, ages
