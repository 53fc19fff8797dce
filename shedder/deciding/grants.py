"""The helper's side: how much room a service has, and who may spend it."""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import inf

from model import Ask, Grant, Member
from monitor.estimate import Estimator
from shedder.deciding.peers import Offer

# A queue this long, in SLAs, keeps consumers busy between parcels. Any site with time to spare
# offers it; the rest of its room is offered in full once this share of its capacity is spare.
LEAST_FILL = 0.25
AMPLE_SPARE = 0.15
# A site that needs no more than a helper serves in this many SLAs is worth saving first.
SAVABLE = 5.0


def room(queue: Estimator, fill: float, age: float = 0.0) -> int:
    """How many more requests, `age` seconds old, would be served within `fill` of the SLA."""
    capacity, sample = queue.capacity, queue.sample
    if queue.depth is None or not capacity:
        return 0
    arrivals = queue.arrival_rate or 0.0
    spare = min(max(1 - arrivals / capacity, 0.0) / AMPLE_SPARE, 1.0) if queue.timed else 1.0
    # A short queue cannot save requests that are past `fill` already, so our own set the limit.
    time_left = fill * queue.sla - (age if age < fill * queue.sla else 0.0)
    time_left = min(time_left, queue.safe_share * queue.sla)
    seconds = max(time_left * spare, min(LEAST_FILL, fill) * queue.sla)
    growth = max(arrivals - capacity, 0.0) * queue.sla if queue.timed else 0.0
    free = queue.safe_capacity * seconds + queue.idle_consumers - queue.backlog - growth
    if sample.max_length is not None:
        # A full queue refuses or drops its producers' requests, so half of it stays theirs.
        free = min(free, sample.max_length // 2 - queue.depth)
    return max(int(free), 0)


@dataclass
class Account:
    """Our dealings with one run of one asker."""

    admitted: int = 0
    promises: deque[tuple[float, int]] = field(default_factory=deque)  # (until, credit), falling

    def promised(self, now: float) -> int:
        """The highest credit that the asker may still be acting on."""
        while self.promises and self.promises[0][0] < now:
            self.promises.popleft()
        return self.promises[0][1] if self.promises else 0

    def promise(self, credit: int, until: float) -> None:
        while self.promises and self.promises[-1][1] <= credit:
            self.promises.pop()
        self.promises.append((until, credit))


@dataclass
class Claim:
    run: str
    ask: Ask
    account: Account
    spent: int
    on_way: int
    reserved: int  # granted, and perhaps spent without our knowing yet
    share: int = 0


class Granter:
    def __init__(self, me: Member) -> None:
        self._me = me
        self._accounts: dict[str, Account] = {}
        self.grants: tuple[Grant, ...] = ()
        self.committed = 0  # on its way or promised
        self.starved = False  # someone asked for more than they got

    def admitted(self, run: str, count: int) -> None:
        self._accounts.setdefault(run, Account()).admitted += count

    def keep(self, runs: Collection[str]) -> None:
        self._accounts = {run: kept for run, kept in self._accounts.items() if run in runs}

    def rest(self) -> None:
        self.grants, self.committed, self.starved = (), 0, False

    def _claim(self, offer: Offer, now: float) -> Claim:
        account = self._accounts.setdefault(offer.member.run, Account())
        spend = next((s for s in offer.figures.spends if s.run == self._me.run), None)
        spent = max(spend.spent if spend else 0, account.admitted)
        # What was rescued was spent but will never come; a silent site's parcels may never.
        stale = offer.heard.stale(now)
        on_way = min(spent - account.admitted, spend.on_way) if spend and not stale else 0
        ask = offer.figures.ask
        if not ask or self._me.site not in ask.helpers or stale:
            ask = Ask(count=0)
        reserved = max(account.promised(now) - spent, 0)
        return Claim(offer.member.run, ask, account, spent, on_way, reserved)

    def grant(
        self, queue: Estimator, offers: Sequence[Offer], fill: float, life: float, now: float
    ) -> None:
        """Split the room among those who ask, never handing out what another may yet spend.

        A `fill` of 0 grants nothing.
        """
        claims = [self._claim(o, now) for o in offers if o.figures.ask or o.figures.spends]
        # Whoever has had least goes first, and so gets what is left over by rounding.
        claims.sort(key=lambda claim: claim.account.admitted)
        asking = [claim for claim in claims if claim.ask.count and fill]
        on_way = sum(claim.on_way for claim in claims)
        reserved = sum(claim.reserved for claim in claims)
        # One site's late requests must not lengthen the queue for another's that can be saved.
        ages = {claim.ask.age for claim in asking}
        free = min((room(queue, fill, age) for age in ages), default=0) - on_way
        _split_evenly(asking, max(free, 0))
        _triage(asking, fill * queue.sla, SAVABLE * queue.sla * queue.capacity)
        grants, self.starved = [], False
        for claim in asking:
            ask = claim.ask
            share = min(claim.share, free - (reserved - claim.reserved))
            fits = _bytes_free(queue, (on_way + reserved - claim.reserved) * (ask.size or 0))
            if ask.size:
                share = int(min(share, fits / len(asking) / ask.size))
            self.starved |= share < ask.count
            if share > 0 and fits > 0:
                reserved += max(share - claim.reserved, 0)
                claim.account.promise(claim.spent + share, now + life)
                limit = None if fits == inf else int(fits / len(asking))
                grants.append(Grant(claim.run, claim.spent + share, limit))
        self.grants, self.committed = tuple(grants), on_way + reserved


def _split_evenly(claims: Sequence[Claim], free: int) -> None:
    """Small asks are met in full, as those sites can be saved."""
    level = 0
    for index, count in enumerate(sorted(claim.ask.count for claim in claims)):
        level = -(-free // (len(claims) - index))
        if count >= level:
            break
        free -= count
    for claim in claims:
        claim.share = min(claim.ask.count, level)


def _triage(claims: Sequence[Claim], late: float, savable: float) -> None:
    """A late site misses until it has wholly caught up, so it gives way to one that needs less.

    It keeps a quarter of its share, in case the other is slow to send.
    """
    short = [claim for claim in claims if claim.share < claim.ask.count]
    first = min(short, key=lambda claim: claim.ask.count, default=None)
    if first is None or first.ask.count > savable:
        return
    for claim in short:
        if claim is not first and claim.ask.age >= late:
            given = min(claim.share - claim.share // 4, first.ask.count - first.share)
            claim.share -= given
            first.share += given


def _bytes_free(queue: Estimator, coming: int) -> float:
    sample = queue.sample
    if sample.max_bytes is None:
        return inf
    if sample.bytes is None and queue.depth:
        return 0
    return sample.max_bytes // 2 - (sample.bytes or 0) - coming
