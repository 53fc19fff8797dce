"""What moved between which sites, by service and day, and whether both sides agree.

A helper books a parcel before it sends the receipt, and the sender books the receipt or the
rescue before it lets go of the parcel. So whenever either is killed,

    moved <= admitted <= moved + rescued + on its way
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from model import Moved
from shedder.records import LEDGER, Records
from shedder.state.store import LAST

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
    unanswered: list[str]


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
        self._on_way: Counter[Account] = Counter()

    def book(self, moved: Moved, now: float, on_time: bool = False) -> None:
        if moved.outcome == "done" or not moved.count:
            return
        here, there = self._site, moved.peer.site if moved.peer else self._site
        pair = (there, here) if moved.outcome == "admitted" else (here, there)
        account = (day_of(moved.taken_at or now), *pair, moved.service)
        count = moved.count
        if moved.order is not None and moved.peer:
            self._on_way[account] += count if moved.outcome == "taken" else -count
            if self._on_way[account] <= 0:
                del self._on_way[account]

        match moved.outcome:
            case "delivered" if moved.peer or moved.reason in ("expired", "replay"):
                entry = Entry(*account, count, moved.bytes, moved.again, count * on_time)
            case "rescued":
                entry = Entry(*account, rescued=count)
            case "parked":
                entry = Entry(*account, parked=count)
            case "admitted":
                entry = Entry(*account, admitted=count)
            case _:
                return
        total = self._totals[account] = entry.plus(self._totals.get(account) or Entry(*account))
        self._records.put(LEDGER, " ".join((*account, self._run)), total)

    async def entries(self, since: str | None = None, until: str | None = None) -> list[Entry]:
        since, until = since or "", (until or "") + LAST
        stored = await self._records.read(LEDGER, Entry, since, until, unless=f" {self._run}")
        # This run's part comes from memory, where what is on its way and what has arrived agree.
        live = [*self._totals.values(), *(Entry(*a, on_way=n) for a, n in self._on_way.items())]
        return list(totals(stored + [e for e in live if since <= e.day <= until]).values())
