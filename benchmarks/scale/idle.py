"""What an idle agent with many services costs, itself and at its broker."""

import asyncio
from argparse import Namespace

import psutil
from msgspec import Struct
from msgspec.structs import astuple

from benchmarks import harness
from benchmarks.scale.crowd import HOME
from benchmarks.scale.stage import SETTLE, cpu_percent, megabytes, served, service_names, stage
from console.output import table
from simulations.servers import Access, brokers_for

SLAS = 30.0, 3.0
MOST_CPU_PERCENT, MOST_MB = 5, 150


class Result(Struct):
    """Percentages are of one core."""

    sla: float
    agent_percent: float
    agent_mb: int
    broker_percent: float
    broker_alone_percent: float


async def measure(brokers: dict[str, Access], args: Namespace) -> list[Result]:
    server, services = brokers[HOME].server, service_names(args.services)
    assert server and server.process
    launcher = psutil.Process(server.process.pid)
    broker = max([launcher, *launcher.children(recursive=True)], key=megabytes)
    results = []
    async with served(brokers[HOME], services):
        # The hardest first, so that a JVM has compiled what it needs by the time of the others.
        for sla in sorted(args.slas):
            async with stage(brokers, 1, services, sla, args.logs) as built:
                await asyncio.sleep(2 * SETTLE)
                own, beside = await cpu_percent(args.seconds, built.agent.usage, broker)
                results.append((sla, own, megabytes(built.agent.usage), beside))
        await asyncio.sleep(SETTLE)
        [alone] = await cpu_percent(args.seconds, broker)
    return [Result(*result, alone) for result in results]


def main() -> str | None:
    options = harness.parser("scale.idle", __doc__)
    options.add_argument("slas", nargs="*", type=float, default=SLAS, help="in seconds")
    options.add_argument("--services", type=int, default=200)
    options.add_argument("--seconds", type=float, default=30, help="to measure each for")
    args = options.parse_args()
    with brokers_for(args.broker, [HOME]) as brokers:
        results = asyncio.run(measure(brokers, args))
    table(
        f"{args.broker}: {args.services} idle services",
        [">SLA s", ">agent % of a core", ">agent MB", ">broker %", ">broker % with no agent"],
        [[f"{value:g}" for value in astuple(result)] for result in results],
    )
    harness.save(results, args.json)
    if any(each.agent_percent >= MOST_CPU_PERCENT or each.agent_mb >= MOST_MB for each in results):
        return f"the target is under {MOST_CPU_PERCENT}% of a core and {MOST_MB} MB"
    return None


if __name__ == "__main__":
    harness.run(main)
