"""One backlog, one link and one mover."""

import asyncio
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from itertools import accumulate
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from benchmarks import rivals
from benchmarks.drain import backlog, neighbour
from benchmarks.drain.neighbour import HELPER, SENDER, Beside
from benchmarks.estate import Estate, Lane, portable
from benchmarks.fleet import AgentProcess, fleet
from benchmarks.harness import workers
from simulations.servers import Access
from simulations.servers.activemq import ActiveMQ

RTT = 0.08
SERVICE, SLA = "orders", 30
HEAD_START = 5.0
# Stock, both keep 1,000 requests on the way, which 80 ms holds to 12,500 a second.
SHOVELS: dict[str, dict[str, Any]] = {"shovel": {}, "shovel-tuned": {"src-prefetch-count": 5000}}
BRIDGES: dict[str, dict[str, Any]] = {"bridge": {}, "bridge-tuned": {"prefetchSize": "5000"}}


@dataclass(frozen=True)
class Case:
    bodies: str
    count: int
    megabits: float | None
    mover: str = "shedder"  # or one of SHOVELS or BRIDGES
    acks: bool = False  # by the consumer on RabbitMQ; on ActiveMQ it always does
    with_neighbour: bool = False


class Crossing(Struct, frozen=True, kw_only=True):
    case: Case
    body_bytes: float  # the mean
    first_after: float  # from the order to the first request at the far end
    rate: float  # from the first request to the last
    wan_bytes_each: float
    missing: int  # had not arrived when the flow stopped: lost, or stuck at the sender
    altered: int
    duplicated: int
    out_of_order: int  # requests that came after a later one
    consumer_cpu_pct: float
    agents_peak_mb: dict[str, float] = {}
    beside: Beside | None = None


def lay_out(estate: Estate, name: str, case: Case) -> Lane:
    bits = case.megabits and case.megabits * 1e6
    lane = estate.lane(name, lambda *_: RTT, bits, agents=case.mover == "shedder")
    if case.mover in BRIDGES:
        rivals.network(lane, SENDER, **BRIDGES[case.mover])
    return lane


def cross(lane: Lane, case: Case, logs: Path | None) -> Crossing:
    slas = {SERVICE: SLA} | ({neighbour.SERVICE: neighbour.SLA} if case.with_neighbour else {})
    lane.declare((site, service) for site in lane.brokers for service in slas)
    with workers(1, backlog.__name__) as pool:
        run = _Run(lane, case, pool)
        if case.mover == "shedder":
            services = {name: {"sla": sla} for name, sla in slas.items()}
            settings = {site: lane.site_yaml(site, services) for site in lane.brokers}
            # Acting from the start, the sender would shed its ageing backlog before the order.
            acting = deepcopy(settings[SENDER]["services"])
            settings[SENDER]["services"][SERVICE]["mode"] = "observe"
            with fleet(settings, logs and logs / lane.name) as agents:
                return run.by_drain(agents, acting)
        if case.mover in SHOVELS:
            run.attach()
            route = lane, SENDER, run.queue, HELPER, run.queue
            return run.measure(lambda: rivals.shovel(*route, **SHOVELS[case.mover]))
        # A bridge begins when a consumer appears at its far end.
        return run.measure(run.attach)


class _Run:
    def __init__(self, lane: Lane, case: Case, pool: Pool) -> None:
        self.queue = lane.prefix + SERVICE
        self._lane, self._case, self._pool = lane, case, pool
        home = _quickest(lane.brokers[SENDER])
        self._filled = asyncio.run(backlog.fill(home, self.queue, case.bodies, case.count))

    def attach(self) -> None:
        away = portable(_quickest(self._lane.brokers[HELPER]))
        task = away, self.queue, self._case.count, self._case.acks
        self._seen = self._pool.apply_async(backlog.consume, task)

    def by_drain(self, agents: Mapping[str, AgentProcess], services: object) -> Crossing:
        def drain() -> Crossing:
            return self.measure(order)

        def order() -> None:
            agents[SENDER].configure(services=services)
            agents[SENDER].call("POST", "reload", {})
            agents[SENDER].call("POST", "drains", {"services": [SERVICE]})

        self.attach()
        if self._case.with_neighbour:
            crossing, beside = asyncio.run(neighbour.beside(drain, self._lane, agents))
        else:
            time.sleep(HEAD_START)
            crossing, beside = drain(), None
        peaks = {site: _peak_mb(agent) for site, agent in agents.items()}
        return replace(crossing, agents_peak_mb=peaks, beside=beside)

    def measure(self, order: Callable[[], None]) -> Crossing:
        ordered_at, bytes_before = time.monotonic(), self._lane.wan.total_bytes
        order()
        seen, count, sent = self._seen.get(), self._case.count, self._filled.checksums
        firsts = list(dict.fromkeys(seen.numbers))
        span = max(seen.last_at - seen.first_at, 1e-3)
        copies = zip(seen.numbers, seen.checksums, strict=True)
        return Crossing(
            case=self._case,
            body_bytes=self._filled.body_bytes / count,
            first_after=seen.first_at - ordered_at,
            rate=max(len(firsts) - 1, 0) / span,
            wan_bytes_each=(self._lane.wan.total_bytes - bytes_before) / count,
            missing=count - len(firsts),
            altered=sum(sent[number] != checksum for number, checksum in copies),
            duplicated=len(seen.numbers) - len(firsts),
            out_of_order=sum(
                n < top for n, top in zip(firsts, accumulate(firsts, max), strict=True)
            ),
            consumer_cpu_pct=100 * seen.cpu_seconds / span,
        )


def _quickest(access: Access) -> Access:
    """The harness fills and consumes over OpenWire even where the agents speak STOMP."""
    return access.server.openwire if isinstance(access.server, ActiveMQ) else access


def _peak_mb(agent: AgentProcess) -> float:
    status = Path(f"/proc/{agent.usage.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
