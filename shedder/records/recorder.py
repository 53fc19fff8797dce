"""Writes the history."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from model import Alert, Decision, Report, ServiceReport
from shedder.records import upkeep
from shedder.records.history import (
    ALERTS,
    CHUNK,
    FIRING,
    HOUR,
    SERVICES,
    TROUBLES,
    UNTHINNED,
    Decided,
    Fired,
    Point,
    brief,
    decisions_of,
    pack,
    points_of,
)
from shedder.records.writer import Records
from shedder.state import StateError
from shedder.state.store import META, time_key

FLUSH_EVERY = 30.0
# Points a second, for this site and again for all others together. With more series, each
# point spans more time.
BUDGET = 20.0
STOPPED = "stopped", "The agent was not running."
GONE = "stopped", "The agent no longer had this service."


def _key(alert: Alert | Fired) -> str:
    return f"{alert.name} {sorted(alert.labels.items())}"


@dataclass(slots=True)
class _Span:
    """What the reports about one service at one site add up to, since its last point."""

    began: float
    last: float
    arrived: float = 0.0
    counted: float = 0.0  # seconds for which the arrival rate was known
    wait: float | None = None
    asked: bool = False

    def add(self, service: ServiceReport, at: float) -> None:
        if service.arrival_rate is not None:
            self.arrived += service.arrival_rate * (at - self.last)
            self.counted += at - self.last
        if service.wait is not None:
            self.wait = max(self.wait or 0.0, min(service.wait, 1e9))
        self.asked |= service.ask is not None and not service.ask.drain
        self.last = at

    def point(self, site: str, service: ServiceReport) -> Point:
        return Point(
            at=round(self.last, 2),
            site=site,
            sla=service.sla,
            span=round(self.last - self.began, 2),
            arrival_rate=brief(self.arrived / self.counted) if self.counted else None,
            service_rate=brief(service.service_rate),
            capacity=brief(service.capacity),
            consumers=service.consumers,
            depth=service.depth,
            wait=brief(self.wait),
            asked=self.asked,
            observing=service.observing,
        )


@dataclass
class _Chunk:
    points: list[Point] = field(default_factory=list)
    written: int = 0


class Recorder:
    """Times are the time of day."""

    def __init__(self, records: Records, site: str) -> None:
        self._records = records
        self._site = site
        self._own: dict[tuple[str, str], _Span] = {}
        self._others: dict[tuple[str, str], _Span] = {}
        self._chunks: dict[str, _Chunk] = {}
        self._standing: dict[str, Decided] = {}
        self._firing: dict[str, Fired] = {}
        self._alerts: Sequence[Alert] | None = None  # as last given

    async def recover(self) -> None:
        """Close what a crashed run left open, as of its last sign of life."""
        left = await self._records.read(META, tuple[float, list[str]], "alive", "alive")
        self._firing = {_key(each): each for each in await self._records.read(FIRING, Fired)}
        alive, services = left[0] if left else (0.0, [])
        ends = {}
        for service in services:
            later = await self._records.read(decisions_of(service), Decided, time_key(alive))
            ends[service] = later[-1].at if later else alive
        for service, at in ends.items():  # afterwards, as each read waits for what has been put
            self._close(service, at, STOPPED)
        self.alerting((), max([alive, *(alert.since for alert in self._firing.values())]))

    def reported(self, report: Report, at: float) -> None:
        site = report.member.site
        spans = self._own if site == self._site else self._others
        shortest = len(spans) / BUDGET
        for service in report.services:
            if site != self._site and service.name not in self._chunks:
                continue
            span = spans.get((site, service.name))
            if span is None or not 0 <= at - span.last <= max(3 * report.every, 5.0):
                spans[site, service.name] = _Span(at, at)  # nothing is known of the gap
                self._chunks.setdefault(service.name, _Chunk())
                continue
            span.add(service, at)
            if at - span.began >= max(shortest, min(max(service.sla / 6, 1.0), 10.0)):
                self._keep(service.name, span.point(site, service))
                spans[site, service.name] = _Span(at, at)

    def decided(self, decisions: Iterable[Decision], at: float) -> None:
        known = len(self._standing)
        for decision in decisions:
            self._decide(Decided(at, decision.service, decision.state, decision.why))
        if len(self._standing) > known:
            self._alive(at)

    def alerting(self, alerts: Sequence[Alert], at: float) -> None:
        """Note the changes, given all the alerts that are firing now."""
        if alerts == self._alerts:
            return
        self._alerts = alerts
        now = {_key(alert): alert for alert in alerts}
        for key in self._firing.keys() - now.keys():
            self._records.put(FIRING, key, None)
            ended = replace(self._firing.pop(key), until=at)
            self._records.put(ALERTS, f"{time_key(at)} {key}", ended, vital=False)
        for key in now.keys() - self._firing.keys():
            alert = now[key]
            self._firing[key] = Fired(alert.name, alert.labels, alert.action, {**alert.values}, at)
            self._records.put(FIRING, key, self._firing[key], vital=False)

    def flush(self, at: float) -> None:
        for service, chunk in self._chunks.items():
            self._write(service, chunk)
        self._forget_silent(at)
        self._alive(at)

    def stop(self, at: float) -> None:
        self.alerting((), at)
        for service in list(self._standing):
            self._decide(Decided(at, service, *STOPPED))
        self._standing.clear()
        self.flush(at)

    async def trim(self, before: float, now: float) -> None:
        for decided in list(self._standing.values()):
            if decided.at < before:  # it still holds, so it must outlive its row
                self._decide(replace(decided, at=before))
        with suppress(StateError):  # the next round will catch up
            store = self._records.store
            await asyncio.to_thread(upkeep.drop_old, store, before, now)
            for hour in await asyncio.to_thread(upkeep.hours_to_thin, store, now):
                await asyncio.to_thread(upkeep.thin, store, hour, self._site)

    async def run(self, keep: float) -> None:
        while True:
            await self.trim(time.time() - keep, time.time())
            for _ in range(int(HOUR / FLUSH_EVERY)):
                await asyncio.sleep(FLUSH_EVERY)
                self.flush(time.time())

    def _alive(self, at: float) -> None:
        """Leave word of what the next run must close, should this one crash."""
        self._records.put(META, "alive", (at, list(self._standing)))

    def _forget_silent(self, at: float) -> None:
        """Sites and services that have gone must not keep their share of the budget."""
        # Counted from the latest report, so that a step of the clock silences nobody.
        before = min(at, max((span.last for span in self._own.values()), default=0.0)) - CHUNK
        for spans in self._own, self._others:
            for site, service in [key for key, span in spans.items() if span.last < before]:
                last = spans.pop((site, service)).last
                if site == self._site:
                    del self._chunks[service]
                    if standing := self._standing.pop(service, None):
                        self._close(service, max(last, standing.at), GONE)

    def _close(self, service: str, at: float, ending: tuple[str, str]) -> None:
        """Stored a moment later, so that it replaces no decision that was made at `at`."""
        self._records.put(
            decisions_of(service), time_key(at + 0.001), Decided(at, service, *ending)
        )

    def _decide(self, decided: Decided) -> None:
        if decided.service not in self._standing:
            self._records.put(SERVICES, decided.service, b"")
        self._standing[decided.service] = decided
        self._records.put(decisions_of(decided.service), time_key(decided.at), decided, vital=False)

    def _keep(self, service: str, point: Point) -> None:
        chunk = self._chunks[service]
        if chunk.points and not 0 <= point.at - chunk.points[0].at <= CHUNK:
            self._write(service, chunk)
            chunk = self._chunks[service] = _Chunk()
        chunk.points.append(point)

    def _write(self, service: str, chunk: _Chunk) -> None:
        if news := chunk.points[chunk.written :]:
            key = time_key(chunk.points[0].at)
            self._records.put(SERVICES, service, b"")
            self._records.put(UNTHINNED, time_key(chunk.points[0].at // HOUR * HOUR), b"")
            self._records.put(points_of(service), key, pack(chunk.points), vital=False)
            if any(point.troubled for point in news):
                self._records.put(TROUBLES, f"{key} {service}", b"", vital=False)
            chunk.written = len(chunk.points)
