"""How soon a fifth site, given one address, is known to all, and how well it times its links.

The five agents share this process, so their work queues up on one core.
"""

import asyncio
import secrets
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from benchmarks import harness
from config import Settings
from shedder.agent import Agent
from simulations.proxy import Proxy
from simulations.servers import Access, brokers_for

MEMBERS, NEWCOMER = ("a", "b", "c", "d"), "e"
RTT = 0.02
PATIENCE = 30.0
SETTLE = 3.0  # for the links to be timed


class Result(Struct):
    """Milliseconds. The first two are from when the newcomer connects to its one member."""

    known_to_all_ms: float
    reports_both_ways_ms: float
    rtt_ms: list[float]
    offset_ms: list[float]  # one clock serves all, so each is an error


async def when(condition: Callable[[], bool]) -> float:
    async with asyncio.timeout(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)
    return time.monotonic()


def site_keys(site: str, near: Access, far: Mapping[str, Access]) -> dict[str, Any]:
    user, _, password = near.login.rstrip("@").partition(":")
    peers = MEMBERS[:1] if site == NEWCOMER else MEMBERS
    return {
        "site": site,
        "broker": near.section(),
        "peers": {peer: far[peer].url for peer in peers},
        "advertise": replace(far[site], login="").url,
        "discovered": [{"url": "*://127.0.0.1", "user": user, "password": password}] * bool(user),
        "services": {"orders": {"sla": "3s"}},
    }


async def join(settings: Mapping[str, Settings]) -> Result:
    members, newcomer = [Agent(settings[site]) for site in MEMBERS], Agent(settings[NEWCOMER])
    stop = asyncio.Event()

    def hearing(count: int, *agents: Agent) -> bool:
        return all(len(agent.fleet().agents) == count for agent in agents)

    async with asyncio.TaskGroup() as tasks:
        for agent in members:
            tasks.create_task(agent.run(stop))
        await when(lambda: hearing(len(members), *members))
        tasks.create_task(newcomer.run(stop))
        began = await when(lambda: any(peer.connected for peer in newcomer.fleet().peers))
        known = await when(lambda: all(len(m.fleet().peers) == len(members) for m in members))
        met = await when(lambda: hearing(len(settings), newcomer, *members))
        await asyncio.sleep(SETTLE)
        links = [peer.link for peer in newcomer.fleet().peers]
        stop.set()
    return Result(
        round((known - began) * 1000),
        round((met - began) * 1000),
        [round(link.rtt * 1000, 1) for link in links if link.rtt is not None],
        [round(link.clock_offset * 1000, 1) for link in links if link.clock_offset is not None],
    )


def main() -> None:
    options = harness.parser("discovery", __doc__)
    options.add_argument("--runs", type=int, default=3)
    args = options.parse_args()
    results = []
    with ExitStack() as stack:
        near = stack.enter_context(brokers_for(args.broker, (*MEMBERS, NEWCOMER)))
        far = {s: a.via(stack.enter_context(Proxy(a.port, RTT)).port) for s, a in near.items()}
        print(f"{args.broker}, links with a round trip of {RTT * 1000:g} ms")
        for _ in range(args.runs):
            state = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            shared = {"fleet_key": secrets.token_hex(32), "state": state}
            settings = {
                s: Settings.model_validate(site_keys(s, near[s], far) | shared) for s in near
            }
            results.append(asyncio.run(join(settings)))
            print(results[-1])
    harness.save(results, args.json)


if __name__ == "__main__":
    harness.run(main)
