"""Every feature, timed through the CLI and REST against a live agent, small and large."""

import asyncio
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from benchmarks import harness
from benchmarks.fleet import SHEDDER, AgentProcess
from benchmarks.scale.archive import Archive
from benchmarks.scale.crowd import HOME
from benchmarks.scale.stage import (
    AWAY,
    cpu_seconds,
    megabytes,
    other_sites,
    served,
    service_names,
    stage,
)
from brokers import wires
from brokers.port import Broker
from console.output import say, table
from model import names
from shedder.records.history import HOUR
from shedder.records.ledger import DAY
from shedder.state import open_store
from simulations.servers import Access, brokers_for


class Size(NamedTuple):
    services: int
    sites: int
    parked: int
    history: float


SIZES = {"small": Size(3, 3, 100, HOUR), "large": Size(200, 50, 1_000_000, 14 * DAY)}
SLA = 30.0
BATCH = 2000
SLOW = 3.0  # what takes longer than this is timed only once
GIVE_UP = 120.0
BASELINE = 'python -c "import typer, httpx"'
QUICK, MOST_TIMES = ("shedder --help", "shedder status"), 3

SERVICE = service_names(1)[0]
COMMANDS = [
    "--help",
    "status",
    f"status {SERVICE}",
    "status --all",
    "status --json",
    "alerts",
    f"why {SERVICE}",
    f"why {SERVICE} --at 10d",
    f"nearest {SERVICE}",
    "parked",
    "drain --dry-run",
    "ledger",
    "ledger --csv",
    "changes",
    "pause",
    "resume",
    "reload",
    "check",
    "doctor",
    "report --since 14d",
]
LOOKS = [
    "/metrics",
    "/v1/fleet",
    "/v1/fleet?limit=1",  # the dashboard asks for this and the next two each second
    f"/v1/fleet?service={SERVICE}",
    "/v1/alerts",
    "/v1/decisions",
    "/v1/decisions?since=0",
    f"/v1/history?service={SERVICE}&since={{day_ago}}&until={{now}}",
    f"/v1/why?service={SERVICE}",
    f"/v1/nearest?service={SERVICE}",
    "/v1/parked",
    "/v1/ledger",
]
CHANGES = {"/v1/drains": {"dry_run": True}, "/v1/reload": {}}


class Timing(Struct):
    """Medians, in milliseconds. The agent's CPU includes whatever else it did meanwhile."""

    elapsed: float
    command_cpu: float
    agent_cpu: float


class Result(Struct):
    timings: dict[str, Timing]
    state_mb: float
    agent_mb: int


def timed(action: Callable[[], object], agent: AgentProcess, runs: int) -> Timing:
    def clocks() -> tuple[float, ...]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), children.ru_utime + children.ru_stime, cpu_seconds(agent.usage)

    taken: list[list[float]] = []
    while len(taken) < runs and not (taken and taken[0][0] > SLOW):
        before = clocks()
        action()
        taken.append([after - then for after, then in zip(clocks(), before, strict=True)])
    return Timing(*(round(1000 * statistics.median(each)) for each in zip(*taken, strict=True)))


def actions(agent: AgentProcess) -> dict[str, Callable[[], object]]:
    def run(*command: str | Path) -> None:
        # As for an operator, Python keeps the modules that it has compiled.
        env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
        done = subprocess.run(
            command, cwd=agent.folder, env=env, capture_output=True, text=True, timeout=GIVE_UP
        )
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr}")

    def call(method: str, path: str, body: object = None) -> None:
        now = int(time.time())
        target = path.format(now=now, day_ago=now - DAY)
        agent.http.request(method, target, json=body).raise_for_status()

    replay = f"replay {SERVICE} --count 10 --yes --wait"
    return {
        BASELINE: partial(run, sys.executable, "-c", "import typer, httpx"),
        **{f"GET {path.split('&')[0]}": partial(call, "GET", path) for path in LOOKS},
        **{f"POST {path}": partial(call, "POST", path, body) for path, body in CHANGES.items()},
        **{f"shedder {line}": partial(run, SHEDDER, *line.split()) for line in (*COMMANDS, replay)},
    }


async def park(broker: Broker, count: int) -> None:
    queue, now_ms = names.parked(SERVICE), round(time.time() * 1000)
    marks: dict[str, str | int] = {"shed_parked_reason": "expired", "shed_parked_at": now_ms}
    request = replace(wires.build(b"{}" * 50, wires.Plain(), broker.wire), marks=marks)
    await broker.declare(queue)
    for done in range(0, count, BATCH):
        await broker.publish(queue, [request] * min(BATCH, count - done))


def write_archive(folder: Path, size: Size) -> None:
    sites = [HOME, *other_sites(size.sites)]
    with closing(open_store(folder, HOME, "main")) as store:
        Archive(store, sites, service_names(size.services), SLA).fill(size.history, time.time())


async def measure(brokers: dict[str, Access], size: Size, state: Path, args: Namespace) -> Result:
    services = service_names(size.services)
    async with served(brokers[HOME], services) as broker:
        await asyncio.gather(
            asyncio.to_thread(write_archive, state, size), park(broker, size.parked)
        )
        stored = round(sum(file.stat().st_size for file in state.iterdir()) / 1e6, 1)  # noqa: ASYNC240
        async with stage(brokers, size.sites, services, SLA, args.logs, state=str(state)) as built:
            timings = {}
            for name, action in actions(built.agent).items():
                if name == BASELINE or args.only in name:
                    timings[name] = await asyncio.to_thread(timed, action, built.agent, args.runs)
            return Result(timings, stored, megabytes(built.agent.usage))


def main() -> str | None:
    options = harness.parser("scale.features", __doc__)
    options.add_argument("--size", choices=SIZES, help="only this one")
    options.add_argument("--only", default="", metavar="TEXT", help="features with it in the name")
    options.add_argument("--parked", type=int, help="so many requests, whatever the size")
    options.add_argument("--runs", type=int, default=3)
    args = options.parse_args()
    results, faults = {}, []
    for name in [args.size] if args.size else SIZES:
        size = SIZES[name]._replace(parked=args.parked or SIZES[name].parked)
        with (
            brokers_for(args.broker, (HOME, AWAY)) as brokers,
            tempfile.TemporaryDirectory() as state,
        ):
            results[name] = result = asyncio.run(measure(brokers, size, Path(state), args))
        table(
            f"{args.broker}: {size.services} services, {size.sites} sites, {size.parked:,} parked,"
            f" {size.history / HOUR:g} h of history",
            ["feature", ">ms", ">command's CPU ms", ">agent's CPU ms"],
            [[what, t.elapsed, t.command_cpu, t.agent_cpu] for what, t in result.timings.items()],
        )
        say(f"State: {result.state_mb} MB. The agent's memory at the end: {result.agent_mb} MB.")
        faults += [
            f"{name}: `{what}` took more than {MOST_TIMES} times as long as `{BASELINE}`"
            for what, timing in result.timings.items()
            if what in QUICK and timing.elapsed > MOST_TIMES * result.timings[BASELINE].elapsed
        ]
    harness.save(results, args.json)
    return "\n".join(faults) or None


if __name__ == "__main__":
    harness.run(main)
