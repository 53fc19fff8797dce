"""Exchanges reports with the other agents, and knows the state of each link."""

import time
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Protocol

from brokers.link import Link
from config import Settings
from config.settings import Peer
from dispatcher import Post
from model import LinkQuality, Member, Report, Stamp
from monitor.links import RECENT, LinkMeter
from shedder.fleet.notes import Notes
from shedder.views import PeerView


class Listener(Protocol):
    def heard(self, report: Report) -> None:
        """A fresh report from another agent."""

    def reached(self, site: str) -> None:
        """The link to that site has opened, or a run there is new to us or we to it."""


class Contacts:
    def __init__(
        self,
        me: Member,
        home: Link,
        settings: Settings,
        listener: Listener,
        rival_spoke: Callable[[float], None],
    ) -> None:
        self.notes = Notes(lambda *note: self.post.note(*note))
        self.post = Post(
            me,
            home,
            settings.fleet_key,
            settings.identity,
            on_report=self._received,
            on_note=self.notes.deliver,
            on_linked=self.greet,
        )
        self._me = me
        self._listener = listener
        self._rival_spoke = rival_spoke
        self._meter = LinkMeter(me.run)
        self._whole: Report | None = None
        self._twin_at = -inf

    def connect(self, peers: Mapping[str, Peer]) -> None:
        for site in self.post.peers.keys() - peers.keys():
            self.post.remove_peer(site)
        for site, peer in peers.items():
            self.post.add_peer(site, peer)

    def send(self, report: Report) -> None:
        if report.whole:
            self._whole = report
        self.post.report(report, self._stamps)

    def greet(self, site: str) -> None:
        """Repeat our last report with a new stamp, so that the site need not wait for the next."""
        self._listener.reached(site)
        if self._whole and (site in self.post.peers or site == self._me.site):
            self.post.report(self._whole, self._stamps, [site])

    def quality(self, site: str) -> LinkQuality | None:
        """None while nothing can be sent there."""
        route = self.post.peers.get(site)
        return self._meter.quality(site, route.throughput) if route and route.connected else None

    def members(self) -> list[Member]:
        """The other agents that are running, at the peers and at this site."""
        now = time.monotonic()
        sites = (self._me.site, *self.post.peers)
        return [member for site in sites for member in self._meter.members(site, now)]

    def reporting(self) -> set[str]:
        now = time.monotonic()
        return {site for site in self.post.peers if self._meter.members(site, now)}

    def problems(self) -> list[str]:
        if time.time() - self._twin_at > RECENT:
            return []
        return ["another agent with the same `site` and `agent` has just reported on this broker"]

    def views(self, listed: Mapping[str, Peer]) -> list[PeerView]:
        now = time.monotonic()
        views = [
            PeerView(
                site=site,
                connected=route.connected,
                problem=route.problem
                or self.post.refusals.problem(site)
                or self._meter.problem(site, now),
                link=self._meter.quality(site, route.throughput),
                discovered=site not in listed,
            )
            for site, route in self.post.peers.items()
        ]
        for site in set(self._meter.heard(now)) - {self._me.site, *self.post.peers}:
            problem = f"{site} reports here, but is not in this site's `peers`"
            views.append(PeerView(site=site, connected=False, problem=problem, link=LinkQuality()))
        return sorted(views, key=lambda view: view.site)

    def _stamps(self, site: str) -> list[Stamp]:
        return self._meter.stamps(site, time.monotonic(), time.time())

    def _received(self, report: Report, stamps: Sequence[Stamp]) -> None:
        sender = report.member
        if (sender.site, sender.agent) == (self._me.site, self._me.agent):
            for stamp in stamps[:1]:
                self._rival_spoke(stamp.wall)
                self._twin_at = stamp.wall
            return
        verdict = self._meter.judge(sender, stamps, time.monotonic(), time.time())
        if verdict.replayed:
            self.post.refusals.add(sender.site, "replayed")
        # A site that was taken out of `peers` still holds its proof, but has no say any more.
        if verdict.counts and (sender.site in self.post.peers or sender.site == self._me.site):
            self._listener.heard(report)
        if verdict.answer:
            self.greet(sender.site)
