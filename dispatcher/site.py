"""What the steps of one dispatcher share."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from brokers.link import Link
from config.settings import Service
from dispatcher.post import Post
from dispatcher.store import Depot
from dispatcher.tasks import Tasks, clock
from model import Member, Moved, Report, Request, Ticket

log = logging.getLogger(__name__)

# A site is taken for gone when this many of its reports have not come.
MISSED_REPORTS = 4


@dataclass
class Site:
    me: Member
    home: Link
    post: Post
    services: Mapping[str, Service]
    depot: Depot | None
    emit: Callable[[Moved], None]
    booked: Callable[[], Awaitable[None]] | None
    on_echo: Callable[[str, Request], None] | None
    work: Tasks = field(default_factory=Tasks)  # a clean stop waits for these
    chores: Tasks = field(default_factory=Tasks)
    declared: set[str] = field(default_factory=set)
    paused: bool = False
    stopping: bool = False
    # By site and agent: the latest ticket, when it was heard, and for how long it is good.
    _heard: dict[tuple[str, str], tuple[Ticket, float, float]] = field(default_factory=dict)

    async def book(self, moved: Moved) -> None:
        """Tell of a step, and let it be recorded before the evidence for it is removed."""
        try:
            self.emit(moved)
            if self.booked:
                await self.booked()
        except Exception:  # the requests matter more than the record of them
            log.exception("could not record a move")

    async def declare(self, queue: str) -> None:
        """Make sure of one of our own queues, once for each connection."""
        if queue not in self.declared:
            await self.home.require().declare(queue)
            self.declared.add(queue)

    def hear(self, report: Report) -> Member | None:
        """Note a fresh report, and give the run that its sender has replaced, if any."""
        member = report.member
        before = self._heard.get((member.site, member.agent))
        ticket = Ticket(member, report.wire, report.clock, 0.0)
        self._heard[member.site, member.agent] = ticket, clock(), MISSED_REPORTS * report.every
        return before[0].helper if before and before[0].helper != member else None

    def ticket_to(self, site: str, agent: str) -> Ticket | None:
        """Replies need no grant, only a way there."""
        route = self.post.peers.get(site)
        if (site, agent) not in self._heard or route is None or not route.connected:
            return None
        ticket, at, good_for = self._heard[site, agent]
        since = clock() - at
        if since > good_for:
            return None
        return Ticket(ticket.helper, ticket.wire, ticket.clock + since, 0.0)
