"""Finding the stretches of history in which a site warned of a breach, or had one."""

from collections import defaultdict
from dataclasses import dataclass

from shedder.records.history import Fired, Past, Point


@dataclass
class Episode:
    """One spell of trouble for one service at one site."""

    service: str
    site: str
    sla: float
    since: float
    until: float
    observing: bool
    warned_at: float | None = None
    breached_at: float | None = None
    late_for: float = 0.0
    late_requests: float = 0.0  # roughly: those that arrived while the wait was over the SLA

    @property
    def warning(self) -> float | None:
        """How long before the breach the first warning came."""
        if self.warned_at is None or self.breached_at is None:
            return None
        return max(0.0, self.breached_at - self.warned_at)

    def add(self, point: Point) -> None:
        middle = point.at - point.span / 2  # when in its span a thing happened is not recorded
        self.until = point.at
        if point.asked and self.warned_at is None:
            self.warned_at = middle
        if (point.wait or 0.0) > point.sla:
            self.breached_at = self.breached_at or middle
            self.late_for += point.span
            self.late_requests += point.span * (point.arrival_rate or 0.0)


def find(past: Past, since: float, until: float) -> list[Episode]:
    """By time. Trouble that returns within one SLA is the same episode."""
    episodes: list[Episode] = []
    latest: dict[tuple[str, str], Episode] = {}
    for service, point in past.troubled(since, until):
        began = point.at - point.span
        episode = latest.get((service, point.site))
        if episode is None or began - episode.until > point.sla:
            episode = Episode(service, point.site, point.sla, began, began, point.observing)
            latest[service, point.site] = episode
            episodes.append(episode)
        episode.add(point)
    _time_warnings(episodes, past.alerts(since, until))
    return episodes


def _time_warnings(episodes: list[Episode], alerts: list[Fired]) -> None:
    """Alerts have exact times, and fire even where there is nobody to ask."""
    fired: dict[tuple[str | None, str | None], list[Fired]] = defaultdict(list)
    for alert in alerts:
        if alert.action == "shed":
            fired[alert.labels.get("service"), alert.labels.get("site")].append(alert)
    for episode in episodes:
        for alert in fired[episode.service, episode.site]:
            if alert.since <= episode.until and (alert.until or episode.until) >= episode.since:
                episode.warned_at = alert.since
                break
