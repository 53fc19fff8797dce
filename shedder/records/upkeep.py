"""Keeps the state small, whatever the size of the fleet. Every function blocks."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import ceil

from msgspec.structs import replace

from shedder.records import history
from shedder.records.audit import AUDIT
from shedder.records.history import CHUNK, HOUR, TROUBLES, UNTHINNED, Past, Point, points_of
from shedder.records.ledger import KEPT, day_of
from shedder.records.writer import LEDGER
from shedder.state import Store
from shedder.state.store import time_key

DETAIL = 6 * HOUR  # how long every point is kept
TROUBLE_POINTS = 15_000  # for each older hour, shared by the services that had trouble in it
MOST_ALERTS = 50_000
MOST_DECISIONS = 200_000  # shared by the services


def drop_old(store: Store, before: float, now: float) -> None:
    services, key = Past(store).services(), time_key(before)
    for service in services:
        store.drop(points_of(service), key)
        _keep_newest(store, history.decisions_of(service), key, MOST_DECISIONS // len(services))
        tables = points_of(service), history.decisions_of(service)
        if not any(store.read(table, last=1) for table in tables):
            store.write({(history.SERVICES, service): None})  # patterns match short-lived queues
    _keep_newest(store, history.ALERTS, key, MOST_ALERTS)
    store.drop(TROUBLES, key)
    store.drop(AUDIT, min(key, time_key(now - KEPT)))
    store.drop(LEDGER, day_of(now - KEPT))


def _keep_newest(store: Store, table: str, before: str, most: int) -> None:
    newest = store.read(table, before, last=max(most, 1))
    store.drop(table, newest[0][0] if newest else before)


def hours_to_thin(store: Store, now: float) -> list[float]:
    return [float(key) for key, _ in store.read(UNTHINNED, end=time_key(now - DETAIL - HOUR))]


def thin(store: Store, hour: float, site: str) -> None:
    """Leave each service one row for that hour: its trouble in detail, and `site` in outline."""
    past, first, last = Past(store), time_key(hour), time_key(hour + HOUR - 1e-5)
    # Trouble in the hours on either side may need this one's points to be replayed.
    troubles: dict[str, list[Point]] = defaultdict(list)
    for service, point in past.troubled(hour - CHUNK, hour + HOUR + 2 * CHUNK):
        troubles[service].append(point)
    for service in past.services():
        rows = store.read(points_of(service), first, last)
        if not rows:
            continue
        points = [point for _, row in rows for point in history.unpack(row)]
        kept = thinned(
            points, troubles.get(service, ()), site, TROUBLE_POINTS // (len(troubles) or 1)
        )
        changes: dict[tuple[str, str], bytes | None] = {}
        for key, _ in rows:
            changes[points_of(service), key] = changes[TROUBLES, f"{key} {service}"] = None
        key = rows[0][0]
        changes[points_of(service), key] = history.pack(kept)
        if any(point.troubled for point in kept):
            changes[TROUBLES, f"{key} {service}"] = b""
        store.write(changes)
    store.write({(UNTHINNED, first): None})


def thinned(
    points: Sequence[Point], troubles: Sequence[Point], site: str, most: int
) -> list[Point]:
    """About `most` of the points near `troubles`, and a few for `site` in between. All by time."""
    times = [trouble.at for trouble in troubles]

    def is_near(point: Point) -> bool:
        margin = history.margin(point.sla)
        later = bisect_left(times, point.at - point.span - margin)
        return later < len(times) and times[later] - troubles[later].span <= point.at + margin

    near: list[Point] = []
    calm: list[Point] = []
    for point in points:
        if times and is_near(point):
            near.append(point)
        elif point.site == site:
            calm.append(point)
    kept = _merged(near, ceil(len(near) / max(most, 1))) + _merged(calm, len(calm))
    return sorted(kept, key=lambda point: point.at)


def _merged(points: Iterable[Point], together: int) -> list[Point]:
    """Up to that many of a site's points in a row become one, of at most `CHUNK` seconds."""
    groups: list[list[Point]] = []
    latest: dict[str, list[Point]] = {}
    for point in points:
        group = latest.get(point.site)
        if not group or len(group) >= together or not _continues(group, point):
            group = latest[point.site] = []
            groups.append(group)
        group.append(point)
    return [_sum(group) for group in groups]


def _continues(group: Sequence[Point], point: Point) -> bool:
    first, last = group[0], group[-1]
    return (
        abs(point.at - point.span - last.at) < 0.1
        and point.at - first.at + first.span <= CHUNK
        and (point.sla, point.observing) == (last.sla, last.observing)
    )


def _sum(group: Sequence[Point]) -> Point:
    if len(group) == 1:
        return group[0]
    counted = sum(p.span for p in group if p.arrival_rate is not None)
    arrived = sum(p.span * (p.arrival_rate or 0.0) for p in group)
    return replace(
        group[-1],
        span=round(sum(p.span for p in group), 2),
        arrival_rate=history.brief(arrived / counted) if counted else None,
        wait=max((p.wait for p in group if p.wait is not None), default=None),
        asked=any(p.asked for p in group),
    )
