"""Depth and consumers come fresh from AMQP. The rest is whatever the management API last said."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from brokers.rabbitmq.channel import LOCKED, NOT_FOUND, Channel, Counts, Rejected
from brokers.rabbitmq.counting import Counting
from brokers.rabbitmq.facts import Consumers, consumers_by_queue, figure, mapping
from brokers.rabbitmq.footprint import NEVER, Footprint
from brokers.rabbitmq.management import TOO_OLD, Management, Row, refresh
from brokers.rabbitmq.tally import Counters, Tally
from model import BrokerHealth, Sample

OUR_CONSUMER = "shedder.take"
STATISTICS_LAG = 5.0  # the broker's stock collection interval
SURELY_COUNTED = 12.0  # by when anything that we do is in the statistics
RECHECK_REFUSED = 2.0
FORGET_AFTER = 600.0  # queues that a pattern matches come and go
AUTO_ACK = (
    "a consumer uses automatic acknowledgement, so its backlog and its wait cannot be seen: "
    "have it acknowledge each request once it is served"
)


@dataclass
class Watched:
    tally: Tally = field(default_factory=Tally)
    stats: Row = field(default_factory=dict)  # as last read, and what they came to
    counters: Counters | None = None
    counted: bool = False  # the tally is up to date
    counted_at: float = NEVER
    mean_size: float | None = None
    in_flight: int | None = None
    in_flight_at: float = NEVER
    alive_at: float = NEVER  # it last showed a request or a consumer
    empty_at: float = NEVER  # the management API last had nothing ready in it
    problems: dict[str, str] = field(default_factory=dict)
    refusal: Rejected | None = None
    refused_at: float = NEVER
    sampled_at: float = field(default_factory=time.monotonic)


class Sampler:
    def __init__(
        self,
        open_channel: Callable[[], Awaitable[Channel]],
        management: Management,
        footprints: defaultdict[str, Footprint],
    ) -> None:
        self._counting = Counting(open_channel)
        self._management = management
        self._footprints = footprints
        self._watched: defaultdict[str, Watched] = defaultdict(Watched)
        self._consumers: dict[str, Consumers] = {}
        self._turn = asyncio.Lock()
        management.totals.on_value = self._read_totals
        management.statistics.on_value = self._read_statistics
        management.consumers.on_value = self._read_consumers

    def forget(self, queue: str) -> None:
        self._watched.pop(queue, None)
        self._counting.forget(queue)

    def forget_refusal(self, queue: str) -> None:
        if queue in self._watched:
            self._watched[queue].refusal = None

    def watches(self, queue: str) -> bool:
        return queue in self._watched

    def mean_size(self, queue: str) -> float:
        return (queue in self._watched and self._watched[queue].mean_size) or 0.0

    def ordered(self, queue: str) -> str | None:
        if self._consumers.get(queue, _NOBODY).exclusive:
            return "it has an exclusive consumer"
        facts = self._management.known(queue)
        return facts.ordered if facts else None

    async def sample(self, queues: Sequence[str]) -> dict[str, Sample]:
        api = self._management
        new = [queue for queue in queues if queue not in self._watched]
        watched = {queue: self._watched[queue] for queue in queues}
        now = time.monotonic()
        for each in watched.values():
            each.sampled_at = now
        if new:
            for old in [q for q, w in self._watched.items() if w.sampled_at < now - FORGET_AFTER]:
                self.forget(old)
            self._read_totals(api.totals.value or {}, new)
            self._read_statistics(api.statistics.value or {}, new)
        await refresh(api.overview, api.facts, api.totals, api.statistics, api.consumers)
        async with self._turn:
            counts = await self._count([q for q in watched if self._worth_asking(q, watched[q])])
        if any(api.known(queue) is None for queue in counts if queue in new):
            await api.learn(counts)
        problem = api.statistics.problem or api.totals.problem or api.facts.problem
        return {q: self._sample(q, watched[q], counts.get(q), problem) for q in watched}

    def _ours(self, queue: str) -> Footprint:
        return self._footprints.get(queue) or _UNTOUCHED

    def _worth_asking(self, queue: str, watched: Watched) -> bool:
        """Each refusal costs a channel, and a line in the broker's log."""
        if watched.refusal is None or self._counting.silent(queue):
            return len(queue.encode()) < 256
        listed = self._management.totals.value
        if watched.refusal.code == NOT_FOUND and listed is not None:
            return queue in listed and self._management.totals.began > watched.refused_at
        return time.monotonic() - watched.refused_at > RECHECK_REFUSED

    async def _count(self, queues: Sequence[str]) -> dict[str, Counts]:
        began = time.monotonic()
        found = await self._ask(queues)
        counts = {}
        for queue, raw in found.items():
            if (ours := self._footprints.get(queue)) is None:
                counts[queue] = raw
            elif ours.changed_at < began:
                counts[queue] = Counts(raw.ready, max(raw.consumers - ours.consumers, 0))
        for queue in found.keys() - counts.keys():
            async with (ours := self._footprints[queue]).lock:
                if again := (await self._ask([queue])).get(queue):
                    counts[queue] = Counts(again.ready, max(again.consumers - ours.consumers, 0))
        return counts

    async def _ask(self, queues: Sequence[str]) -> dict[str, Counts]:
        counts: dict[str, Counts] = {}
        for queue, answer in (await self._counting.ask(queues)).items():
            watched = self._watched[queue]
            if isinstance(answer, Rejected):
                watched.refusal, watched.refused_at = answer, time.monotonic()
            else:
                counts[queue], watched.refusal = answer, None
        return counts

    def _read_totals(self, rows: dict[str, Row], only: Sequence[str] | None = None) -> None:
        for queue in only or self._watched:
            if (row := rows.get(queue)) is None:
                continue
            watched, ours = self._watched[queue], self._ours(queue)
            facts = self._management.known(queue)
            as_of = self._management.totals.began
            if facts is None or facts.type != "classic":
                as_of -= STATISTICS_LAG
            watched.empty_at = as_of if figure(row.get("messages_ready")) == 0 else NEVER
            unacknowledged = _checked(watched, row, "messages_unacknowledged")
            if not unacknowledged:
                watched.in_flight, watched.in_flight_at = unacknowledged, as_of
            elif ours.changed_at < as_of:
                watched.in_flight, watched.in_flight_at = max(unacknowledged - ours.held, 0), as_of

    def _read_statistics(self, rows: dict[str, Row], only: Sequence[str] | None = None) -> None:
        began = self._management.statistics.began
        for queue in only or self._watched:
            watched, ours = self._watched[queue], self._ours(queue)
            row = rows.get(queue, {})
            ready, size = figure(row.get("messages_ready")), figure(row.get("message_bytes_ready"))
            if ready and size is not None:
                watched.mean_size = size / ready
            stats = mapping(row.get("message_stats"))
            # A queue has no counters until its first delivery.
            if row and not stats and self._management.keeps_counters and watched.tally.unused:
                stats = dict.fromkeys(Counters._fields, 0)
            watched.counted = False
            if ours.consumed_since(began - SURELY_COUNTED):
                watched.tally.forget()
            elif stats:
                if stats != watched.stats:
                    watched.stats, watched.counters = stats, _counters(watched, stats)
                if watched.counters:
                    quiet = not ours.held and ours.changed_at < watched.counted_at - SURELY_COUNTED
                    watched.tally.add(watched.counters, quiet)
                    watched.counted, watched.counted_at = True, began

    def _read_consumers(self, rows: list[Row]) -> None:
        others = (row for row in rows if not str(row.get("consumer_tag")).startswith(OUR_CONSUMER))
        self._consumers = consumers_by_queue(others)

    def _sample(
        self, queue: str, watched: Watched, counts: Counts | None, problem: str | None
    ) -> Sample:
        if counts is None:
            if self._counting.silent(queue):
                return Sample(problem=f"queue {queue} does not answer: is its node down?")
            refusal = watched.refusal
            if refusal is None or refusal.missing:
                return Sample(missing=True)
            ordered = "it is exclusive to one connection" if refusal.code == LOCKED else None
            return Sample(ordered=ordered, problem=str(refusal))
        api, now = self._management, time.monotonic()
        facts = api.known(queue)
        in_flight, in_flight_lag = watched.in_flight, now - watched.in_flight_at
        # A queue that has no leader answers with zeros, and a dead node may still hold requests.
        alive = counts.ready or counts.consumers
        doubtful = facts and facts.replicated and not alive
        if alive:
            watched.alive_at = now
        if doubtful and watched.empty_at <= max(watched.alive_at, self._ours(queue).changed_at):
            return Sample(problem=api.totals.problem or "its figures are not confirmed yet")
        if facts and facts.type == "quorum" and not counts.consumers and not doubtful:
            in_flight, in_flight_lag = 0, 0.0
        elif api.totals.value is None or in_flight is None or in_flight_lag > TOO_OLD:
            in_flight, in_flight_lag = None, 0.0
        counted = watched.counted and api.statistics.value is not None
        size = watched.mean_size if counts.ready else 0
        consumers = self._consumers.get(queue, _NOBODY) if counts.consumers else _NOBODY
        if not counted and api.keeps_counters is False:
            problem = problem or "the broker keeps no message statistics"
        if watched.problems:
            problem = problem or next(iter(watched.problems.values()))
        return Sample(
            depth=counts.ready,
            consumers=counts.consumers,
            in_flight=in_flight,
            in_flight_lag=in_flight_lag,
            bytes=None if size is None else round(size * counts.ready),
            served=watched.tally.served if counted else None,
            redelivered=watched.tally.redelivered if counted else None,
            lag=STATISTICS_LAG + (now - watched.counted_at if counted else 0.0),
            prefetch=consumers.prefetch,
            auto_ack=consumers.auto_ack,
            max_length=facts.max_length if facts else None,
            max_bytes=facts.max_bytes if facts else None,
            ordered=self.ordered(queue),
            problem=problem or (AUTO_ACK if consumers.auto_ack else None),
        )


_UNTOUCHED = Footprint()
_NOBODY = Consumers()


def _counters(watched: Watched, stats: Row) -> Counters | None:
    figures: list[Any] = [_checked(watched, stats, name) for name in Counters._fields]
    return None if None in figures else Counters(*figures)


def _checked(watched: Watched, row: Row, name: str) -> int | None:
    value = figure(row.get(name))
    if value is None:
        what = f"{row[name]!r:.40} for" if name in row else "no"
        watched.problems[name] = f"the management API gave {what} {name}"
    else:
        watched.problems.pop(name, None)
    return value


def health_of(nodes: Sequence[Row], blocked: str | None) -> BrokerHealth:
    """The worst node's figures, as an alarm on any node blocks publishers on all."""
    running = [node for node in nodes if node.get("running") is True]

    def worst(part: str, whole: str) -> float | None:
        pairs = [(figure(node.get(part)), figure(node.get(whole))) for node in running]
        return max(
            (min(a / b, 1.0) if b else 1.0 for a, b in pairs if a is not None and b is not None),
            default=None,
        )

    alarms = (
        why
        for key, why in (("mem_alarm", "low on memory"), ("disk_free_alarm", "low on disk"))
        if any(node.get(key) is True for node in running)
    )
    return BrokerHealth(
        memory=worst("mem_used", "mem_limit"),
        disk=worst("disk_free_limit", "disk_free"),
        alarm=blocked or next(alarms, None),
    )
