"""The faults, grouped by what Shedder promises in spite of them."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec import Struct

from benchmarks.chaos.faults import Sites, two_sites
from benchmarks.chaos.traffic import AWAY, HOME, Traffic
from simulations.tally import Score

STALLED = 45.0  # seconds with nothing served


@dataclass(frozen=True)
class Stage:
    name: str
    share: float  # of the run's faults
    rescue_after: float
    faults: Mapping[str, Callable[[Sites], None]]
    never: tuple[str, ...]  # figures of the score that must stay at 0
    reconciles: bool = True


STAGES = (
    Stage(
        "brief link faults",
        share=0.71,
        rescue_after=30,
        faults={
            "reset": Sites.reset,
            "short black hole": partial(Sites.black_hole, long=False),
            "short one-way cut": partial(Sites.one_way_cut, long=False),
        },
        never=("lost", "altered", "duplicated"),
    ),
    Stage(
        "agent faults and long cuts",
        share=0.22,
        rescue_after=3,
        faults={
            "sender killed": partial(Sites.kill_agent, site=HOME),
            "helper killed": partial(Sites.kill_agent, site=AWAY),
            "agent frozen": Sites.freeze_agent,
            "long black hole": partial(Sites.black_hole, long=True),
            "long one-way cut": partial(Sites.one_way_cut, long=True),
        },
        never=("lost", "altered", "unflagged_duplicates"),
    ),
    Stage(
        "kills at each step",
        share=0.0,
        rescue_after=3,
        faults={
            "in take": partial(Sites.kill_at, site=HOME, steps=("taken", "half stored")),
            "in rescue": partial(
                Sites.kill_at, site=HOME, steps=("stored", "about to rescue", "rescued")
            ),
            "in send": partial(Sites.kill_at, site=HOME, steps=("sent", "receipt in hand")),
            "in admit": partial(Sites.kill_at, site=AWAY, steps=("noted", "published")),
        },
        never=("lost", "altered", "unflagged_duplicates"),
    ),
    Stage(
        "broker alarms",
        share=0.02,
        rescue_after=3,
        faults={"broker alarm": Sites.alarm},
        never=("lost", "altered", "unflagged_duplicates"),
    ),
    # A broker that crashes forgets acknowledgements, and delivers those requests again unflagged.
    Stage(
        "broker crashes",
        share=0.03,
        rescue_after=3,
        faults={
            "sender's broker killed": partial(Sites.kill_broker, site=HOME),
            "helper's broker killed": partial(Sites.kill_broker, site=AWAY),
        },
        never=("lost", "altered"),
    ),
    # Last, because the ledger goes with the state.
    Stage(
        "lost state",
        share=0.02,
        rescue_after=3,
        faults={"state lost": Sites.lose_state},
        never=("lost", "altered", "unflagged_duplicates"),
        reconciles=False,
    ),
)


class Outcome(Struct, frozen=True, kw_only=True):
    stage: str
    faults: dict[str, int]
    seconds: float
    score: Score
    broken: list[str]  # the promises that did not hold


@dataclass(frozen=True)
class Plan:
    """At least so many requests and faults, and every kind of fault at least once."""

    requests: int
    faults: int
    rate: float
    seed: int


def run_chaos(
    kind: str, plan: Plan, logs: Path | None = None, tell: Callable[[str], None] = print
) -> list[Outcome]:
    async def all_stages(sites: Sites) -> list[Outcome]:
        traffic = Traffic(sites.wan.brokers[HOME], sites.wan.brokers[AWAY], plan.rate)
        async with asyncio.TaskGroup() as group:
            running = group.create_task(traffic.run())
            await asyncio.to_thread(sites.begin_drain)
            outcomes = []
            for stage in STAGES:
                outcomes.append(await _Run(sites, traffic, tell).stage(stage, plan))
                if outcomes[-1].broken:
                    break
            running.cancel()
        return outcomes

    with two_sites(kind, plan.seed, logs) as sites:
        return asyncio.run(all_stages(sites))


class _Run:
    def __init__(self, sites: Sites, traffic: Traffic, tell: Callable[[str], None]) -> None:
        self._sites = sites
        self._traffic = traffic
        self._tally = traffic.tally
        self._tell = tell
        self._broken: list[str] = []

    async def stage(self, stage: Stage, plan: Plan) -> Outcome:
        began, first = time.monotonic(), len(self._tally.entries)
        count = max(len(stage.faults), round(stage.share * plan.faults))
        names = list(itertools.islice(itertools.cycle(stage.faults), count))
        self._sites.random.shuffle(names)

        await asyncio.to_thread(self._sites.configure, stage.rescue_after)
        self._traffic.flowing.set()
        done: Counter[str] = Counter()
        # Each fault waits for requests to flow again, so that it finds parcels under way.
        for name in names:
            if not await self._serve(self._tally.served + 1):
                break
            await asyncio.sleep(self._sites.random.uniform(0, 0.3))
            self._tell(f"{time.strftime('%T')} {self._tally.served:>9,} served; {name}")
            await asyncio.to_thread(stage.faults[name], self._sites)
            done[name] += 1
        if stage is STAGES[-1] and not self._broken:
            await self._serve(plan.requests)
        await self._traffic.halt()
        await self._settle()

        score = self._tally.score(first)
        self._broken += [f"{getattr(score, k)} {k}" for k in stage.never if getattr(score, k)]
        if stage.reconciles:
            await self._reconcile()
        seconds = time.monotonic() - began
        return Outcome(
            stage=stage.name, faults=done, seconds=seconds, score=score, broken=self._broken
        )

    async def _serve(self, total: int) -> bool:
        async def reached() -> bool:
            return self._tally.served >= total

        return await self._until(reached)

    async def _settle(self) -> None:
        async def at_rest() -> bool:
            if self._tally.awaited:
                return False
            drain = await asyncio.to_thread(self._sites.drain)
            return drain["state"] == "drained" and await self._traffic.all_consumed()

        if self._broken or not await self._until(at_rest):
            # What has stalled in the sender's queue is a fault too, but it is not lost.
            await self._traffic.serve_at_home()
            await self._until(at_rest)

    async def _until(self, condition: Callable[[], Awaitable[bool]]) -> bool:
        served, progressed = self._tally.served, time.monotonic()
        while not await condition():
            if self._tally.served > served:
                served, progressed = self._tally.served, time.monotonic()
            elif time.monotonic() > progressed + STALLED:
                self._broken.append(f"stalled: {await asyncio.to_thread(self._sites.drain)}")
                return False
            await asyncio.sleep(0.05)
        return True

    async def _reconcile(self) -> None:
        books = await asyncio.to_thread(self._sites.agents[HOME].call, "GET", "ledger/reconcile")
        if not (books["ok"] and books["checked"]):
            self._broken.append(f"the ledger does not reconcile: {books}")
