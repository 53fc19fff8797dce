"""Which peers to ask, and how to split requests among those that granted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Self

from shedder.deciding.books import Books
from shedder.deciding.peers import Offer, Peers, grant_life

# Helpers within this factor of each other's price share the work, so that none idles.
SAME_PRICE = 1.3
FEWEST_ASKED, MOST_ASKED = 3, 12
# What a helper can serve in this many SLAs with its spare time alone is taken before its queue is.
STEADY = 0.5


@dataclass
class Helper:
    offer: Offer
    price: float
    credit: int = 0  # unspent
    on_way: int = 0
    max_bytes: int | None = None

    @classmethod
    def of(cls, offer: Offer, my_run: str, books: Books, peers: Peers, now: float) -> Self:
        run = offer.member.run
        # Auto-ack consumers hide their backlog, so their site's room is a last resort.
        price = inf if offer.figures.auto_ack else peers.price(offer.member.site)
        helper = cls(offer, price, on_way=books.on_way(run))
        grant = next((each for each in offer.figures.grants if each.run == my_run), None)
        live = now - offer.heard.at <= grant_life(offer.heard.report.every)
        if grant and offer.figures.room is not None:
            # Credit is what we have spent plus some of its room. A reload can lose our count.
            books.catch_up(run, grant.credit - offer.figures.room)
        # A limit in bytes is not cumulative, so it is spent one order at a time.
        if grant and live and (grant.bytes is None or not helper.on_way):
            helper.credit = max(grant.credit - books.charged(run), 0)
            helper.max_bytes = grant.bytes
        return helper

    @property
    def site(self) -> str:
        return self.offer.member.site

    @property
    def steady(self) -> int:
        return self.spare(STEADY)

    @property
    def spare_rate(self) -> float:
        return (self.offer.figures.capacity or 0.0) - (self.offer.figures.arrival_rate or 0.0)

    def spare(self, share: float) -> int:
        """How many it could serve in `share` of its SLA, and keep up with its own producers."""
        figures = self.offer.figures
        if figures.auto_ack:
            return 0
        if figures.capacity is None:
            return max(figures.room or 0, self.credit)
        waiting = (figures.depth or 0) + self.on_way
        most = max(figures.room or 0, self.credit)
        return max(min(int(self.spare_rate * share * figures.sla) - waiting, most), 0)


def unfit(offer: Offer, allowed: Sequence[str] | None, peers: Peers, now: float) -> str | None:
    """Why that site cannot be asked at all."""
    site = offer.member.site
    if allowed is not None and site not in allowed:
        return "not among the service's sites"
    if offer.heard.stale(now):
        return "its reports have stopped"
    if offer.figures.refusal:
        return offer.figures.refusal
    return None if site in peers.links else "its broker cannot be reached"


def idle(helpers: Sequence[Helper], share: float) -> list[Helper]:
    """Those with time to spare, each limited to what that would serve in `share` of its SLA."""
    return [
        replace(helper, credit=min(helper.credit, spare))
        for helper in helpers
        if (spare := helper.spare(share))
    ]


def at_ease(helpers: Sequence[Helper], seconds: float, peers: Peers) -> float:
    """The spare requests a second of those that would start on a request within `seconds`."""

    def delay(helper: Helper) -> float:
        figures = helper.offer.figures
        # It may land in a consumer's buffer, behind a slow request.
        work = (figures.consumers or 0) / figures.capacity if figures.capacity else inf
        return peers.rtt(helper.site) + (figures.wait or 0.0) + 2 * work

    return sum(h.spare_rate for h in helpers if h.steady and delay(h) < seconds)


def shortlist(helpers: Sequence[Helper], count: int) -> list[Helper]:
    """The cheapest few that have twice the spare time needed between them."""
    chosen: list[Helper] = []
    steady = 0
    for helper in sorted(helpers, key=lambda h: (not h.steady, not h.offer.figures.room, h.price)):
        if len(chosen) >= MOST_ASKED or (len(chosen) >= FEWEST_ASKED and steady >= 2 * count):
            break
        chosen.append(helper)
        steady += helper.steady
    return chosen


def split(helpers: Sequence[Helper], count: int) -> dict[str, int]:
    """Cheapest first: once within each helper's spare time, then again within its whole grant."""
    tiers: list[list[Helper]] = []
    for helper in sorted(helpers, key=lambda h: h.price):
        if tiers and helper.price <= tiers[-1][0].price * SAME_PRICE:
            tiers[-1].append(helper)
        else:
            tiers.append([helper])
    shares = {helper.site: 0 for helper in helpers}
    for whole in (False, True):
        for tier in tiers:
            limits = {
                h.site: (h.credit if whole else min(h.steady, h.credit)) - shares[h.site]
                for h in tier
            }
            total = sum(limits.values())
            for site, limit in sorted(limits.items(), key=lambda item: -item[1]):
                if limit > 0:
                    share = min(-(-count * limit // total), limit)
                    shares[site] += share
                    count, total = count - share, total - limit
    return {site: share for site, share in shares.items() if share}
