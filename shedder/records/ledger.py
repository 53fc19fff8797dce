"""What moved between which sites, by service and day, and whether both sides agree.

A helper books a parcel before it sends the receipt, and the sender books the receipt or the
rescue before it lets go of the parcel. So whenever either is killed,

    moved <= admitted <= moved + rescued + on its way
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from model import Moved
from shedder.records.writer import LEDGER, Records
from shedder.state.store import LAST

DAY = 86400.0
KEPT = 400 * DAY
RECONCILED = 365 * DAY  # less, as sites drop their oldest days at different moments

Account = tuple[str, str, str, str]
FIGURES = ("moved", "bytes", "shed_again", "on_time", "rescued", "parked", "admitted", "on_way")


class Entry(Struct, frozen=True):
    """One site's side of an account: `admitted` is the receiver's, the rest the sender's."""

    day: str  # in UTC, when the sender made the parcel
    sender: str
    receiver: str  # the sender itself, for requests parked or retried at home
    service: str
    moved: int = 0
    bytes: int = 0
    shed_again: int = 0
    on_time: int = 0  # an estimate: their age plus the receiver's wait was within the SLA
    rescued: int = 0
    parked: int = 0
    admitted: int = 0
    on_way: int = 0

    @property
    def account(self) -> Account:
        return self.day, self.sender, self.receiver, self.service

    def plus(self, other: "Entry") -> "Entry":
        return replace(self, **{f: getattr(self, f) + getattr(other, f) for f in FIGURES})


class Difference(Struct, frozen=True, kw_only=True):
    day: str
    sender: str
    receiver: str
    service: str
    moved: int
    rescued: int
    admitted: int
    why: str


class Reconciliation(Struct, frozen=True, kw_only=True):
    ok: bool  # every site answered, and there is no difference
    checked: int
    differences: list[Difference]
    unanswered: list[str]  # sites that were not checked, as an agent there did not answer


def day_of(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()


def totals(entries: Iterable[Entry]) -> dict[Account, Entry]:
    sums: dict[Account, Entry] = {}
    for entry in entries:
        sums[entry.account] = sums[entry.account].plus(entry) if entry.account in sums else entry
    return dict(sorted(sums.items()))


def compare(
    site: str, before: Sequence[Entry], theirs: Sequence[Entry], after: Sequence[Entry]
) -> tuple[int, list[Difference]]:
    """How many accounts were compared, and those that differ.

    Requests may be moving, so `site`'s own ledger is read both `before` and `after` the others.
    """
    books = totals(before), totals(theirs), totals(after)
    accounts = sorted({account for book in books for account in book})
    differences = []
    for account in accounts:
        day, sender, receiver, service = account
        early, other, late = (book.get(account) or Entry(*account) for book in books)
        sent_least, sent_most = (early, late) if sender == site else (other, other)
        got_least, got_most = (other, other) if sender == site else (early, late)
        missing = sent_least.moved - got_most.admitted
        extra = got_least.admitted - sent_most.moved - sent_most.rescued - sent_most.on_way
        if missing > 0:
            why = f"{sender} holds receipts for {missing} more than {receiver} admitted"
        elif extra > 0:
            why = f"{receiver} admitted {extra} that {sender} neither moved nor rescued"
        else:
            continue
        differences.append(
            Difference(
                day=day,
                sender=sender,
                receiver=receiver,
                service=service,
                moved=sent_most.moved,
                rescued=sent_most.rescued,
                admitted=got_most.admitted,
                why=why,
            )
        )
    return len(accounts), differences


class Ledger:
    """Each run stores its own running totals, so writing them twice changes nothing."""

    def __init__(self, records: Records, site: str, run: str) -> None:
        self._records = records
        self._site = site
        self._run = run
        self._totals: dict[Account, Entry] = {}
        self._on_way: dict[str | None, Moved] = {}  # by parcel: its take, less what has settled

    def book(self, moved: Moved, now: float, slack: float | None = None) -> None:
        """`slack` is how old a request may be on arrival and still be served in time."""
        if moved.outcome == "done" or not moved.count:
            return
        if moved.outcome == "taken":
            if moved.peer:
                self._on_way[moved.parcel] = moved
            return
        account, count = self._account(moved, now), moved.count
        take = self._on_way.pop(moved.parcel, moved)
        if take.count > count:
            self._on_way[moved.parcel] = replace(take, count=take.count - count)

        match moved.outcome:
            case "delivered" if moved.peer or moved.reason in ("expired", "replay"):
                journey = now - (take.taken_at or now)
                timely = slack is not None and take.age is not None and take.age + journey <= slack
                entry = Entry(*account, count, moved.bytes, min(take.again, count), count * timely)
            case "rescued":
                entry = Entry(*account, rescued=count)
            case "parked":
                entry = Entry(*account, parked=count)
            case "admitted":
                entry = Entry(*account, admitted=count)
            case _:
                return
        if account not in self._totals:
            self._forget(day_of(now - KEPT))
        self._put(entry.plus(self._totals.get(account) or Entry(*account)))

    def save(self) -> None:
        for total in list(self._totals.values()):
            self._put(total)

    async def entries(self, since: str | None = None, until: str | None = None) -> list[Entry]:
        since, until = since or "", (until or "") + LAST
        stored = await self._records.read(LEDGER, Entry, since, until, unless=f" {self._run}")
        # This run's part comes from memory, where what is on its way and what has arrived agree.
        on_way = (Entry(*self._account(t, 0), on_way=t.count) for t in self._on_way.values())
        live = [e for e in (*self._totals.values(), *on_way) if since <= e.day <= until]
        return list(totals(stored + live).values())

    def _account(self, moved: Moved, now: float) -> Account:
        here, there = self._site, moved.peer.site if moved.peer else self._site
        pair = (there, here) if moved.outcome == "admitted" else (here, there)
        return day_of(moved.taken_at or now), *pair, moved.service

    def _forget(self, before: str) -> None:
        while self._totals and (oldest := next(iter(self._totals)))[0] < before:
            del self._totals[oldest]

    def _put(self, total: Entry) -> None:
        self._totals[total.account] = total
        self._records.put(LEDGER, " ".join((*total.account, self._run)), total)
