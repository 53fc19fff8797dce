"""This site's figures for Prometheus. A figure that is unknown has no sample, rather than 0."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from typing import Any, get_args

from prometheus_client import PROCESS_COLLECTOR, Metric, generate_latest

from dispatcher.refusals import Cause
from model import BrokerHealth, Moved, Reason, Report, ServiceReport
from shedder.agent import Agent
from shedder.job import State
from shedder.views import Fleet, Reloaded, Unavailable

# Name after the prefix: the field of a report that it shows, and its help.
SERVICE_FIGURES = {
    "sla_seconds": ("sla", "The longest acceptable wait."),
    "wait_seconds": ("wait", "The estimated wait."),
    "ready_requests": ("depth", "Requests waiting in the queue."),
    "ready_bytes": ("bytes", "Their size."),
    "in_flight_requests": ("in_flight", "Requests that consumers hold."),
    "consumers": ("consumers", "Consumers, other than Shedder."),
    "arrivals_per_second": ("arrival_rate", "Requests from producers."),
    "served_per_second": ("service_rate", "Requests that consumers finish."),
    "capacity_per_second": ("capacity", "The estimate of what consumers could finish."),
    "expiries_per_second": ("expiry_rate", "Requests that expire in the queue."),
    "redeliveries_per_second": ("redelivery_rate", "Requests delivered again."),
    "room_requests": ("room", "How many more requests could be served in time."),
    "outbox_requests": ("outbox", "Requests taken and awaiting a receipt."),
    "deferred_requests": ("deferred", "Late requests that have stepped aside."),
    "deferred_age_seconds": ("deferred_age", "The age of the oldest of them."),
    "parked_requests": ("parked", "Requests set aside for a person."),
    "dead_letter_requests": ("dead_letters", "Requests in the dead-letter queue."),
    "echo_latency_seconds": ("echo_latency", "How long the latest echo took."),
    "echo_breaches_total": ("echo_breaches", "Echoes not answered within the SLA."),
    "sla_misses_total": ("sla_misses", "Requests that missed the SLA, with exact_waits."),
    "observing": ("observing", "1 in observe mode."),
    "draining": ("draining", "1 during a drain."),
}
LINK_FIGURES = {
    "link_rtt_seconds": ("rtt", "The round trip to a peer."),
    "link_jitter_seconds": ("jitter", "How much the round trip varies."),
    "link_loss_ratio": ("loss", "The share of a peer's reports that did not arrive."),
    "link_throughput_bytes_per_second": ("throughput", "What the link has carried."),
    "link_clock_offset_seconds": ("clock_offset", "The peer's clock minus this site's."),
}
OUTCOMES = ("taken", "delivered", "rescued", "admitted", "parked")
_DIRECTIONS = {"delivered": "sent", "admitted": "received"}

Samples = Iterable[tuple[dict[str, str], float | None]]


@dataclass
class Snapshot:
    """Taken on the agent's loop, so that it can be rendered off it."""

    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return [*self.families, *PROCESS_COLLECTOR.collect()]

    def render(self) -> bytes:
        return generate_latest(self)


class Metrics:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._version = version("global-shedder")
        self._moved: Counter[tuple[str, str]] = Counter()
        self._reasons: Counter[str] = Counter()
        self._peer_requests: Counter[tuple[str, str]] = Counter()
        self._peer_bytes: Counter[tuple[str, str]] = Counter()
        self._reloads = Counter(applied=0, refused=0)
        self._reload_worked = True
        agent.moves.subscribe(self._count_move)
        agent.reloads.subscribe(self._count_reload)

    def snapshot(self) -> Snapshot:
        fleet, me = self._agent.fleet(), self._agent.me
        own = next((v.report for v in fleet.agents if v.report.member == me), None)
        services = own.services if own else ()
        parts = self._agent_figures(fleet, own), self._services(services), self._peers(fleet)
        return Snapshot([family for part in (*parts, self._events(fleet)) for family in part])

    def _count_move(self, moved: Moved) -> None:
        self._moved[moved.service, moved.outcome] += moved.count
        if moved.outcome == "taken":
            self._reasons[moved.reason] += moved.count
        if moved.peer and (direction := _DIRECTIONS.get(moved.outcome)):
            self._peer_requests[moved.peer.site, direction] += moved.count
            self._peer_bytes[moved.peer.site, direction] += moved.bytes

    def _count_reload(self, reloaded: Reloaded) -> None:
        self._reload_worked = reloaded.error is None
        self._reloads["applied" if self._reload_worked else "refused"] += 1

    def _family(self, name: str, text: str, samples: Samples) -> Metric:
        kind = "counter" if name.endswith("_total") else "gauge"
        family = Metric(f"shedder_{name.removesuffix('_total')}", text, kind)
        site = {"site": self._agent.settings.site}
        for labels, value in samples:
            if value is not None:
                family.add_sample(f"shedder_{name}", site | labels, float(value))
        return family

    def _agent_figures(self, fleet: Fleet, own: Report | None) -> Iterator[Metric]:
        agent, broker = self._agent, own.broker if own else BrokerHealth()
        alarm = broker.alarm is not None if own and own.connected else None
        about = {"agent": fleet.agent, "version": self._version}
        yield self._family("info", "The agent's name and version.", [(about, 1)])
        for name, text, value in [
            ("ready", "1 while connected to the site's broker.", agent.ready),
            ("stalled", "1 while the loop has stalled.", agent.stalled),
            ("standby", "1 while another agent is the active one.", fleet.standby),
            ("paused", "1 while an operator has stopped all movement.", fleet.pause is not None),
            ("problems", "Problems with the broker, state or settings.", len(fleet.problems)),
            ("last_reload_successful", "0 if the latest reload was refused.", self._reload_worked),
            ("broker_alarm", "1 while the broker blocks publishers.", alarm),
            ("broker_memory_ratio", "The share of the broker's memory in use.", broker.memory),
            ("broker_disk_ratio", "The share of the broker's disk in use.", broker.disk),
        ]:
            yield self._family(name, text, [({}, value)])

    def _services(self, services: Sequence[ServiceReport]) -> Iterator[Metric]:
        labelled = [({"service": each.name}, each) for each in services]
        for name, (field, text) in SERVICE_FIGURES.items():
            yield self._family(name, text, ((at, getattr(s, field)) for at, s in labelled))
        yield self._family(
            "asked_requests",
            "How many requests this site is asking to shed.",
            ((at, s.ask.count if s.ask else 0) for at, s in labelled),
        )
        yield self._family(
            "service_problem",
            "1 while the status shows a problem, such as requests that cannot leave.",
            ((at, s.problem is not None) for at, s in labelled),
        )

    def _peers(self, fleet: Fleet) -> Iterator[Metric]:
        labelled = [({"peer": peer.site}, peer) for peer in fleet.peers]
        fresh = {view.report.member.site for view in fleet.agents if not view.stale}
        yield self._family(
            "peer_connected",
            "1 while connected to a peer's broker.",
            ((at, peer.connected) for at, peer in labelled),
        )
        yield self._family(
            "peer_reporting",
            "1 while a peer's reports arrive.",
            ((at, peer.site in fresh) for at, peer in labelled),
        )
        for name, (field, text) in LINK_FIGURES.items():
            yield self._family(name, text, ((at, getattr(p.link, field)) for at, p in labelled))

    def _events(self, fleet: Fleet) -> Iterator[Metric]:
        agent, peers = self._agent, [peer.site for peer in fleet.peers]
        links = {"peer": peers, "direction": _DIRECTIONS.values()}
        yield self._family(
            "moved_requests_total",
            "Requests at each step of a move.",
            _from_zero(self._moved, service=agent.services, outcome=OUTCOMES),
        )
        yield self._family(
            "taken_requests_total",
            "Requests taken, by the reason for moving them.",
            (({"reason": reason}, self._reasons[reason]) for reason in get_args(Reason)),
        )
        yield self._family(
            "peer_requests_total",
            "Requests sent to and received from a peer.",
            _from_zero(self._peer_requests, **links),
        )
        yield self._family(
            "peer_bytes_total",
            "The size of their parcels on the WAN.",
            _from_zero(self._peer_bytes, **links),
        )
        yield self._family(
            "refused_messages_total",
            "Reports, parcels and receipts that were turned down.",
            _from_zero(agent.refusals.counts, peer=[*peers, "unknown"], cause=get_args(Cause)),
        )
        yield self._family(
            "reloads_total",
            "Reloads of the settings and the rules.",
            (({"result": result}, count) for result, count in self._reloads.items()),
        )
        firing = Counter((alert.name, alert.action) for alert in agent.alerts())
        yield self._family(
            "alerts",
            "Alerts that are firing, anywhere in the fleet.",
            (({"rule": rule, "action": action}, n) for (rule, action), n in firing.items()),
        )
        jobs: Counter[tuple[str, str]] = Counter()
        with suppress(Unavailable):
            for kind, listed in [("drain", agent.jobs.drains()), ("replay", agent.jobs.replays())]:
                jobs.update((kind, job.state) for job in listed)
        yield self._family(
            "jobs",
            "Drains and replays, by state.",
            _from_zero(jobs, kind=("drain", "replay"), state=get_args(State)),
        )


def _from_zero(counts: Mapping[Any, int], **labels: Iterable[str]) -> Samples:
    """A sample for every combination of labels, so that a first event shows as an increase."""
    for values in product(*labels.values()):
        yield dict(zip(labels, values, strict=True)), counts.get(values, 0)
