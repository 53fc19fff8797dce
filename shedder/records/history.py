"""What happened, as stored: figures, alerts and decisions. `recorder.py` writes it."""

from collections.abc import Sequence
from heapq import nlargest

import msgspec
import zstandard
from msgspec import Struct

from model import Action
from shedder.records.writer import decoded
from shedder.state import StateError, Store
from shedder.state.store import LAST, time_key

CHUNK = 600.0  # a row of points covers at most this long,
HOUR = 3600.0  # until those that begin in one hour are thinned into one
UNTHINNED = "unthinned"  # the hours that this is still to be done for
SERVICES = "services"
TROUBLES = "troubles"  # which rows of points hold a breach or an ask
FIRING = "firing"
ALERTS = "alerts"  # by when they ended


class Point(Struct, frozen=True, array_like=True, gc=False):
    """One service at one site, over the `span` seconds that end at `at`."""

    at: float
    site: str
    sla: float
    span: float
    arrival_rate: float | None  # the mean
    service_rate: float | None
    capacity: float | None
    consumers: int | None
    depth: int | None
    wait: float | None  # the longest
    asked: bool
    observing: bool

    @property
    def troubled(self) -> bool:
        return self.asked or (self.wait or 0.0) > self.sla


class Decided(Struct, frozen=True):
    at: float
    service: str
    state: str
    why: str


class Fired(Struct, frozen=True):
    name: str
    labels: dict[str, str]
    action: Action
    values: dict[str, float | None]  # None where it was infinite
    since: float
    until: float | None = None


def points_of(service: str) -> str:
    return f"points/{service}"


def decisions_of(service: str) -> str:
    return f"decisions/{service}"


def brief(value: float | None) -> float | None:
    """Three digits compress far better than seventeen."""
    return None if value is None else float(f"{value:.3g}")


def margin(sla: float) -> float:
    """How much calm on either side of trouble it takes to replay it."""
    return 2 * sla + 10


def pack(points: Sequence[Point]) -> bytes:
    return zstandard.compress(msgspec.json.encode(points))


def unpack(row: bytes) -> list[Point]:
    try:
        return msgspec.json.decode(zstandard.decompress(row), type=list[Point])
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise StateError(f"the state holds damaged history: {error}") from error


def _first_row(since: float) -> str:
    return time_key((since - CHUNK) // HOUR * HOUR)


class Past:
    """Reads the history, whether or not its agent is running. Every method blocks."""

    def __init__(self, store: Store) -> None:
        store.check_format()
        self._store = store

    def services(self) -> list[str]:
        return [name for name, _ in self._store.read(SERVICES)]

    def points(self, service: str, since: float, until: float) -> list[Point]:
        """Of every site, by time."""
        rows = self._store.read(points_of(service), _first_row(since), time_key(until))
        return [point for _, row in rows for point in unpack(row) if since <= point.at <= until]

    def covers(self, service: str, since: float, until: float) -> bool:
        """Whether any figures were recorded in between."""
        rows = self._store.read(points_of(service), _first_row(since), time_key(until), last=1)
        return any(point.at >= since for _, row in rows for point in unpack(row))

    def troubled(self, since: float, until: float) -> list[tuple[str, Point]]:
        """Only the points with a breach or an ask, without reading the calm stretches."""
        found = []
        for place, _ in self._store.read(TROUBLES, _first_row(since), time_key(until) + LAST):
            key, service = place.split(" ", 1)
            if row := self._store.get(points_of(service), key):
                found += [
                    (service, p) for p in unpack(row) if p.troubled and since <= p.at <= until
                ]
        return sorted(found, key=lambda each: each[1].at)

    def decisions(
        self, since: float, until: float, service: str | None = None, last: int | None = None
    ) -> list[Decided]:
        start, end = time_key(since), time_key(until)
        rows = [
            row
            for name in ([service] if service else self.services())
            for row in self._store.read(decisions_of(name), start, end, last)
        ]
        return decoded(nlargest(len(rows) if last is None else last, rows)[::-1], Decided)

    def decision_at(self, service: str, at: float) -> Decided | None:
        rows = self._store.read(decisions_of(service), end=time_key(at), last=1)
        return decoded(rows, Decided)[0] if rows else None

    def alerts(self, since: float, until: float) -> list[Fired]:
        """Those that were firing at any time in between."""
        rows = self._store.read(ALERTS, time_key(since)) + self._store.read(FIRING)
        fired = [alert for alert in decoded(rows, Fired) if alert.since <= until]
        return sorted(fired, key=lambda alert: alert.since)
