"""What this site knows of the others: their latest reports, and how to reach them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from model import LinkQuality, Member, Report, ServiceReport, Ticket

DRIFT = 1e-3  # how fast two monotonic clocks may part
NEAR = 0.005  # round trips below this are all as good


def grant_life(every: float) -> float:
    """How long after it was made a grant may be spent."""
    return max(3 * every, 1.0)


@dataclass
class Heard:
    """One agent's latest word."""

    report: Report
    at: float  # when it was sent, on our clock, plus the quickest crossing seen
    arrived: float
    services: dict[str, ServiceReport] = field(default_factory=dict)

    def stale(self, now: float) -> bool:
        return now - self.at > max(4 * self.report.every, 2.0)


class Offer(NamedTuple):
    """One peer's figures for one service."""

    member: Member
    figures: ServiceReport
    heard: Heard


class Peers:
    def __init__(self, costs: Mapping[str, float]) -> None:
        self.costs = costs
        self.heard: dict[tuple[str, str], Heard] = {}  # by site and agent
        self.links: dict[str, LinkQuality] = {}  # only those that can be sent on
        self._dealing: dict[tuple[str, str], set[str]] = {}

    def hear(self, report: Report, now: float) -> bool:
        """Note a report, unless it is a repeat or has been overtaken."""
        key = report.member.site, report.member.agent
        last = self.heard.get(key)
        heard = Heard(report, now, now)
        if last and last.report.member == report.member:
            if report.seq <= last.report.seq:
                return False
            # A report held up on the way is old when it arrives, and so are its grants.
            elapsed = report.clock - last.report.clock
            heard.at = min(now, last.at + elapsed * (1 + DRIFT) + (now - last.arrived) / 100)
            if not report.whole:
                heard.services = last.services
        heard.services.update((figures.name, figures) for figures in report.services)
        self.heard[key] = heard
        self._dealing[key] = {s.name for s in heard.services.values() if s.ask or s.spends}
        return True

    def forget(self, site: str) -> None:
        self.links.pop(site, None)
        for key in [key for key in self.heard if key[0] == site]:
            del self.heard[key], self._dealing[key]

    def runs(self) -> set[str]:
        return {heard.report.member.run for heard in self.heard.values()}

    def dealing(self) -> set[str]:
        """The services for which some peer asks, or has requests on the way."""
        return set().union(*self._dealing.values())

    def offers(self, service: str) -> Iterator[Offer]:
        for heard in self.heard.values():
            if figures := heard.services.get(service):
                yield Offer(heard.report.member, figures, heard)

    def rtt(self, site: str) -> float:
        link = self.links.get(site)
        return (link.rtt or 0.0) + 2 * (link.jitter or 0.0) if link else 0.0

    def price(self, site: str) -> float:
        """What it costs to send there: round trip, made worse by loss, times configured cost."""
        link = self.links[site]
        delay = (link.rtt or 0.0) + NEAR
        return delay * (1 + 10 * (link.loss or 0.0)) * self.costs.get(site, 1.0)

    def ticket(self, offer: Offer, now: float) -> Ticket:
        report = offer.heard.report
        return Ticket(
            helper=offer.member,
            wire=report.wire,
            clock=report.clock + now - offer.heard.arrived,
            rtt=self.rtt(offer.member.site),
        )
