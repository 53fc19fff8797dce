"""One agent's CPU, memory and WAN traffic as its fleet grows. None may grow faster than it."""

import asyncio
from argparse import Namespace
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import astuple

from benchmarks import harness
from benchmarks.scale.crowd import HOME
from benchmarks.scale.stage import (
    AWAY,
    SETTLE,
    cpu_percent,
    megabytes,
    served,
    service_names,
    stage,
)
from console.output import table
from simulations.servers import Access, brokers_for

SIZES = 5, 50, 200
NOISE = 1.1


class Result(Struct):
    sites: int
    fresh_sites: int  # at the end
    cpu_percent: float
    memory_mb: int
    sent_kb_per_second: float  # TCP payload, both ways, on the connections to the peers
    received_kb_per_second: float  # and on the one from them


async def measure(brokers: dict[str, Access], sites: int, args: Namespace) -> Result:
    services = service_names(args.services)
    async with (
        served(brokers[HOME], services),
        stage(brokers, sites, services, args.sla, args.logs) as built,
    ):
        await asyncio.sleep(SETTLE)
        before = [link.total_bytes for link in built.links]
        [cpu] = await cpu_percent(args.seconds, built.agent.usage)
        sent, received = (
            round((link.total_bytes - then) / args.seconds / 1e3, 1)
            for link, then in zip(built.links, before, strict=True)
        )
        memory = megabytes(built.agent.usage)
        return Result(sites, await built.fresh_sites(), cpu, memory, sent, received)


def faults(results: list[Result]) -> list[str]:
    found = [f"{r.fresh_sites} of {r.sites} were fresh" for r in results if r.fresh_sites < r.sites]
    for small, large in pairwise(results):
        allowed = NOISE * (large.sites - 1) / (small.sites - 1)
        found += [
            f"{name} grew faster than the peers, from {small.sites} to {large.sites} sites"
            for name in Result.__struct_fields__[2:]
            if getattr(large, name) > allowed * getattr(small, name)
        ]
    return found


def main() -> str | None:
    options = harness.parser("scale.sites", __doc__)
    options.add_argument("sizes", nargs="*", type=int, default=SIZES, help="at least 2 each")
    options.add_argument("--services", type=int, default=20, help="at each site")
    options.add_argument("--sla", type=float, default=30, metavar="SECONDS")
    options.add_argument("--seconds", type=float, default=30, help="to measure each size for")
    args = options.parse_args()
    with brokers_for(args.broker, (HOME, AWAY)) as brokers:
        results = [asyncio.run(measure(brokers, sites, args)) for sites in sorted(args.sizes)]
    table(
        f"{args.broker}: {args.services} services a site, SLA {args.sla:g} s",
        [">sites", ">fresh", ">% of a core", ">MB", ">kB/s sent", ">kB/s received"],
        [[f"{value:g}" for value in astuple(result)] for result in results],
    )
    harness.save(results, args.json)
    return "\n".join(faults(results)) or None


if __name__ == "__main__":
    harness.run(main)
