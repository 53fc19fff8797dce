"""The state that an agent would have after running for a while, made without the wait."""

import random
from collections.abc import Sequence
from itertools import product

import msgspec

from benchmarks.scale.crowd import HOME
from shedder.records import history, upkeep
from shedder.records.history import CHUNK, HOUR, Decided, Fired, Point
from shedder.records.ledger import DAY, Entry, day_of
from shedder.records.recorder import BUDGET
from shedder.records.writer import LEDGER
from shedder.state import Store
from shedder.state.store import time_key

TROUBLED_SHARE = 0.02  # of the services, in each hour
TROUBLE = 120.0  # how long it lasts
HELPERS = 5  # that each service has sent to, each day


class Archive:
    def __init__(self, store: Store, sites: Sequence[str], services: Sequence[str], sla: float):
        self._store, self._sites, self._services, self._sla = store, sites, services, sla
        self._dice = random.Random(1)
        self._rows: dict[tuple[str, str], bytes] = {}

    def fill(self, seconds: float, now: float) -> None:
        self._store.prepare(None)
        self._rows = {(history.SERVICES, service): b"" for service in self._services}
        for hour in range(int((now - seconds) // HOUR), int(now // HOUR)):
            self._hour(hour * HOUR, old=hour * HOUR <= now - upkeep.DETAIL - HOUR)
        days = {day_of(now - ago * DAY) for ago in range(int(seconds // DAY) + 1)}
        for day, helper, service in product(days, self._sites[1 : 1 + HELPERS], self._services):
            entry = Entry(day, HOME, helper, service, 5000, 900_000, 0, 4900)
            self._rows[LEDGER, " ".join((*entry.account, "old"))] = msgspec.json.encode(entry)
        self._store.write(self._rows)

    def _hour(self, hour: float, old: bool) -> None:
        self._rows[history.UNTHINNED, time_key(hour)] = b""
        for service in self._services:
            if self._dice.random() < TROUBLED_SHARE:
                began = hour + self._dice.uniform(CHUNK, HOUR - CHUNK)
                self._note_trouble(service, began)
                self._detail(service, hour, began)
            elif old:  # thinning would leave no more than these
                ends = range(int(hour + CHUNK), int(hour + HOUR) + 1, int(CHUNK))
                outline = [self._point(HOME, at - 1, CHUNK, False) for at in ends]
                self._put(service, outline)
            else:
                self._detail(service, hour, None)
        self._store.write(self._rows)
        self._rows = {}
        if old:
            upkeep.thin(self._store, hour, HOME)

    def _detail(self, service: str, hour: float, trouble: float | None) -> None:
        """As many points as the recorder keeps."""
        points = []
        for site in self._sites:
            series = len(self._services) * (1 if site == HOME else len(self._sites) - 1)
            span = max(self._sla / 6, series / BUDGET)
            for step in range(1, int(HOUR / span) + 1):
                at = hour + step * span - 0.5
                hot = site == HOME and trouble is not None and 0 <= at - trouble < TROUBLE
                points.append(self._point(site, at, span, hot))
        points.sort(key=lambda point: point.at)
        for start in range(int(hour), int(hour + HOUR), int(CHUNK)):
            self._put(service, [point for point in points if start <= point.at < start + CHUNK])

    def _put(self, service: str, points: list[Point]) -> None:
        key = time_key(points[0].at)
        self._rows[history.points_of(service), key] = history.pack(points)
        if any(point.troubled for point in points):
            self._rows[history.TROUBLES, f"{key} {service}"] = b""

    def _point(self, site: str, at: float, span: float, hot: bool) -> Point:
        noise = self._dice.random
        arrivals, capacity = round(30 + 20 * noise() + 140 * hot, 1), round(90 + 9 * noise(), 1)
        depth = int(9 * noise() + 4000 * hot)
        served, wait = min(arrivals, capacity), history.brief(depth / capacity)
        return Point(
            round(at, 2),
            site,
            self._sla,
            span,
            arrivals,
            served,
            capacity,
            10,
            depth,
            wait,
            hot,
            True,
        )

    def _note_trouble(self, service: str, began: float) -> None:
        ended, labels = began + TROUBLE, {"service": service, "site": HOME}
        fired = Fired("BreachInSight", labels, "shed", {"wait": self._sla}, began, ended)
        self._rows[history.ALERTS, f"{time_key(ended)} {service}"] = msgspec.json.encode(fired)
        for at, state in (began, "blocked"), (ended, "calm"):
            decided = Decided(at, service, state, f"It is {state}.")
            self._rows[history.decisions_of(service), time_key(at)] = msgspec.json.encode(decided)
