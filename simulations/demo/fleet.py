"""The demo's sites: their load, their agents, and the same load on queues with no agent."""

import asyncio
import math
from collections import deque
from pathlib import Path

from config import Settings
from model import Decision
from shedder.agent import Agent
from simulations.load import Load
from simulations.scenario import Scenario
from simulations.wan import Wan

SITES = ("london", "paris", "ohio")
HOT = SITES[0]
SERVICE = "orders"
SLA = 3.0
RTT = 0.08
CONSUMERS, WORK = 16, 0.2
USUAL_RATE, SPIKE_RATE = 35, 152
CYCLE = 40.0  # a long demo repeats the spike, leaving time to recover without help
WARM_UP = 2.0


def spikes(duration: float) -> list[tuple[float, float]]:
    begin, length = min(3.0, 0.15 * duration), min(12.0, 0.6 * duration)
    starts = (begin + cycle * CYCLE for cycle in range(math.ceil(duration / CYCLE)))
    return [(start, start + length) for start in starts]


def _scenario(duration: float) -> Scenario:
    usual = {0.0: USUAL_RATE}
    spiky = dict(usual)
    for start, end in spikes(duration):
        spiky |= {start: SPIKE_RATE, end: USUAL_RATE}
    work = {"mean": WORK, "distribution": "lognormal", "sigma": 0.5}
    return Scenario.model_validate(
        {
            "duration": duration,
            "services": {SERVICE: {"sla": SLA, "work": work}},
            "sites": {
                site: {SERVICE: {"consumers": CONSUMERS, "load": spiky if site == HOT else usual}}
                for site in SITES
            },
        }
    )


class Demo:
    def __init__(self, wan: Wan, duration: float, state: Path) -> None:
        self.duration = duration
        scenario = _scenario(duration)
        self.helped = Load(scenario, wan.brokers)
        self.alone = Load(scenario, wan.brokers, prefix="alone.")
        self.decisions: deque[tuple[float, Decision]] = deque(maxlen=100)
        self._clock = asyncio.get_running_loop().time
        self._start = math.inf
        own = {
            "state": state,
            "http": {"listen": "127.0.0.1:0"},
            "services": {SERVICE: {"sla": SLA}},
        }
        self.agents = {
            site: Agent(Settings.model_validate(wan.site_yaml(site) | own)) for site in SITES
        }
        self.agents[HOT].decisions.subscribe(self._decided)

    @property
    def elapsed(self) -> float:
        return max(0.0, self._clock() - self._start)

    @property
    def spiking(self) -> bool:
        return any(start <= self.elapsed < end for start, end in spikes(self.duration))

    def _decided(self, decision: Decision) -> None:
        self.decisions.append((self.elapsed, decision))

    async def play(self) -> None:
        self._start = self._clock() + WARM_UP
        async with asyncio.TaskGroup() as group:
            group.create_task(self.helped.play(self._start, least=SLA))
            # One SLA after the load, whatever still waits has missed it: no need to serve it.
            group.create_task(self.alone.play(self._start, most=SLA))
