"""Turning episodes back into scenarios, so that the simulator can try them under other policies."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from cep_rules import load_rules
from config import Service, Settings
from config.services import resolve
from monitor.estimate import RATE_MEMORY
from shedder.deciding.station import period
from shedder.records.history import CHUNK, Past, Point, margin
from simulations.history.episodes import Episode
from simulations.scenario import Scenario, total

# Agents step several times a second while requests move, so that is what a replay costs.
_BUDGET_SITE_SECONDS = 50_000
_BUDGET_REQUESTS = 10_000_000
_LONGEST = 900.0  # of one stretch's trouble, or two SLAs if that is more
_MOST_SITES = 10
_FEW_HELPERS = 2
_SLOWDOWN = 0.75  # busy consumers below this share of their usual speed have really slowed


@dataclass
class Stretch:
    """Episodes of one service that overlap, with some calm on either side."""

    service: str
    sla: float
    since: float
    until: float
    episodes: list[Episode]

    @property
    def covered(self) -> int:
        """How many of them it reaches, once a very long stretch has been cut short."""
        return sum(episode.since < self.until for episode in self.episodes)


def replays(
    past: Past, episodes: list[Episode], settings: Settings | None
) -> list[tuple[Stretch, Scenario]]:
    """The worst stretches first, for as long as the budget lasts."""
    known = resolve(settings.services, {e.service for e in episodes}) if settings else {}
    found = []
    site_seconds = requests = 0.0
    for stretch in sorted(_stretches(episodes), key=_harm, reverse=True):
        if site_seconds >= _BUDGET_SITE_SECONDS or requests >= _BUDGET_REQUESTS:
            break
        began = stretch.episodes[0].since
        stretch.until = min(stretch.until, began + max(_LONGEST, 2 * stretch.sla))
        points = _of_main_sites(_points_in(past, stretch))
        if scenario := _scenario(stretch, points, known.get(stretch.service), settings):
            found.append((stretch, scenario))
            site_seconds += len(scenario.sites) * (stretch.until - began)
            requests += sum(point.span * (point.arrival_rate or 0) for point in points)
    return found


def with_few_helpers(scenario: Scenario, service: str, troubled: set[str]) -> Scenario | None:
    """Only the `troubled` sites and those with the most time to spare, if that saves much."""

    def spare(site: str) -> float:
        place, duration = scenario.sites[site][service], scenario.duration
        busy = place.most_requests(duration) * scenario.services[service].work.mean
        return total(place.consumers, duration) - busy

    others = [s for s in scenario.sites if s not in troubled and scenario.allows(service, s)]
    kept = troubled.union(sorted(others, key=spare)[-_FEW_HELPERS:])
    sites = {site: places for site, places in scenario.sites.items() if site in kept}
    if 2 * len(sites) > len(scenario.sites):
        return None
    if scenario.rules and not all(rule.builtin for rule in load_rules(scenario.rules).rules):
        return None  # the operator's own may look at any site
    return scenario.model_copy(update={"sites": sites})


def _points_in(past: Past, stretch: Stretch) -> list[Point]:
    """Cut to fit: in a large fleet, one of another site's points may outlast the stretch."""
    points = []
    for point in past.points(stretch.service, stretch.since, stretch.until + CHUNK):
        began, ended = max(point.at - point.span, stretch.since), min(point.at, stretch.until)
        if began < ended:
            points.append(replace(point, at=ended, span=ended - began))
    return points


def _of_main_sites(points: list[Point]) -> list[Point]:
    """In a large fleet: the troubled sites, and then those with the most consumers."""
    ranked = sorted(points, key=lambda p: (p.troubled, p.consumers or 0), reverse=True)
    sites = list(dict.fromkeys(point.site for point in ranked))[:_MOST_SITES]
    return [point for point in points if point.site in sites]


def _harm(stretch: Stretch) -> float:
    return sum(episode.late_requests for episode in stretch.episodes)


def _stretches(episodes: list[Episode]) -> list[Stretch]:
    stretches = []
    latest: dict[str, Stretch] = {}
    for episode in episodes:
        calm = margin(episode.sla)
        stretch = latest.get(episode.service)
        if stretch is None or episode.since - calm > stretch.until:
            stretch = Stretch(episode.service, episode.sla, episode.since - calm, 0.0, [])
            latest[episode.service] = stretch
            stretches.append(stretch)
        stretch.until = max(stretch.until, episode.until + calm)
        stretch.episodes.append(episode)
    return stretches


def _scenario(
    stretch: Stretch, points: list[Point], service: Service | None, settings: Settings | None
) -> Scenario | None:
    """None if no site showed how fast its consumers are."""
    speeds = [_speed(point) for point in points if _speed(point)]
    if not speeds:
        return None
    # Only a busy site shows its true speed. An idle one's estimate is a lower bound.
    busy = [_speed(point) for point in points if _is_busy(point)]
    usual = statistics.median(busy) if busy else max(speeds)
    start = min(point.at - point.span for point in points)
    by_site: dict[str, list[Point]] = defaultdict(list)
    for point in points:
        by_site[point.site].append(point)

    keys: dict[str, Any] = service.model_dump(exclude_unset=True) if service else {}
    keys |= {"sla": stretch.sla, "mode": "act", "work": 1 / usual}
    if keys.get("sites"):
        keys["sites"] = [site for site in keys["sites"] if site in by_site]
    fields: dict[str, Any] = {
        "duration": max(point.at for point in points) - start,
        "services": {stretch.service: keys},
        "sites": {site: {stretch.service: _place(p, start, usual)} for site, p in by_site.items()},
    }
    if settings:
        fields["rules"] = settings.rules
        fields["costs"] = {name: p.cost for name, p in settings.peers.items() if name in by_site}
        if not settings.broker.url[0].is_rabbitmq:
            fields["statistics"] = "activemq"
    return Scenario.model_validate(fields)


def _speed(point: Point) -> float:
    return point.capacity / point.consumers if point.capacity and point.consumers else 0.0


def _is_busy(point: Point) -> bool:
    return _speed(point) > 0 and (point.depth or 0) > (point.consumers or 0)


def _unsmoothed(points: list[Point]) -> list[Point]:
    """A recorded rate trails the true one by its own slope times the memory, flattening bursts."""
    sharp = list(points)
    for index in range(1, len(points) - 1):
        before, point, after = points[index - 1 : index + 2]
        if before.arrival_rate is None or point.arrival_rate is None or after.arrival_rate is None:
            continue
        apart = (after.at - after.span / 2) - (before.at - before.span / 2)
        slope = (after.arrival_rate - before.arrival_rate) / max(apart, point.span)
        rate = point.arrival_rate + slope * RATE_MEMORY * period(point.sla)
        sharp[index] = replace(point, arrival_rate=max(0.0, rate))
    return sharp


def _place(points: list[Point], start: float, usual: float) -> dict[str, Any]:
    """A site whose consumers were slower or faster gets fewer or more of the usual kind."""
    busy = [_speed(point) for point in points if _is_busy(point)]
    typical = statistics.median(busy) if busy else usual
    load: dict[float, float] = {}
    consumers: dict[float, int] = {}
    for point in _unsmoothed(points):
        at = max(0.0, point.at - point.span - start) if point is not points[0] else 0.0
        if point.arrival_rate is not None:
            load[at] = point.arrival_rate
        if point.consumers is not None:
            unusual = _is_busy(point) and not _SLOWDOWN < _speed(point) / typical < 1 / _SLOWDOWN
            speed = _speed(point) if unusual else typical
            count = max(min(1, point.consumers), round(point.consumers * speed / usual))
            consumers[at if consumers else 0.0] = min(count, 100_000)
    return {"load": load, "consumers": consumers}
