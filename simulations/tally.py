"""Numbered requests, and a score kept only from what producers sent and consumers saw."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from brokers import wires
from model import Request, Wire


class Entry(Struct, gc=False):
    """What is known of one request."""

    site: str
    sla: float
    work: float
    size: int
    sent_at: float
    confirmed: bool = False
    wait: float | None = None  # until a consumer began on its first copy
    moved: bool = False
    copies: int = 0
    flagged: int = 0

    def missed(self, now: float) -> bool:
        return (now - self.sent_at if self.wait is None else self.wait) > self.sla


class Score(Struct, frozen=True, kw_only=True):
    requests: int
    missed: int
    missed_pct: float
    missed_pct_by_site: dict[str, float]  # of the requests that started there
    moved: int  # served away from home
    moved_pct: float
    lost: int  # confirmed to the producer, and never served
    altered: int
    duplicated: int  # copies after the first
    unflagged_duplicates: int  # copies without `shed_maybe_duplicate`, after the first
    flagged: int
    most_hops: int
    wait_p99: float | None
    first_moved_wait: float | None


def _body(number: int, work: float, size: int) -> bytes:
    head = b"%d %.6f " % (number, work)
    return head + hashlib.shake_128(head).digest(max(0, size - len(head)))


def _properties(number: int) -> wires.Plain:
    return wires.Plain(correlation_id=f"request-{number}", headers={"tenant": f"t{number % 7}"})


class Tally:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.waiting: dict[int, Entry] = {}  # not yet served, oldest first
        self.served = 0  # each request once
        self.served_late = 0
        self.awaited = 0  # confirmed and not yet served
        self.moves: Counter[tuple[str, str]] = Counter()  # by home, and where it was served
        self._altered: list[int] = []  # how many had been issued when each was seen
        self._most_hops = 0
        self._first_moved_wait: float | None = None
        self._clock = asyncio.get_running_loop().time

    def issue(self, site: str, sla: float, work: float, size: int, wire: Wire) -> Request:
        """The next numbered request, about to be sent."""
        number = len(self.entries)
        self.waiting[number] = Entry(site, sla, work, size, self._clock())
        self.entries.append(self.waiting[number])
        return wires.build(_body(number, work, size), _properties(number), wire)

    def confirm(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            entry = self.entries[number]
            entry.confirmed = True
            self.awaited += not entry.copies

    def serve(self, site: str, request: Request) -> float:
        """Note that a consumer begins on a request, and give the work time in its body."""
        try:
            number_text, work_text, _ = request.body.split(b" ", 2)
            number, work = int(number_text), float(work_text)
            entry = self.entries[number]
        except (ValueError, IndexError):
            self._altered.append(len(self.entries))
            return 0.0
        if not _intact(request, number, entry):
            self._altered.append(len(self.entries))
        self._most_hops = max(self._most_hops, int(request.marks.get("shed_hops", 0)))
        entry.flagged += bool(request.marks.get("shed_maybe_duplicate"))
        entry.copies += 1
        if entry.copies == 1:
            self._first_copy(site, self.waiting.pop(number))
        return work

    def _first_copy(self, site: str, entry: Entry) -> None:
        self.served += 1
        self.awaited -= entry.confirmed
        entry.wait = self._clock() - entry.sent_at
        self.served_late += entry.wait > entry.sla
        entry.moved = site != entry.site
        if entry.moved:
            self.moves[entry.site, site] += 1
            if self._first_moved_wait is None:
                self._first_moved_wait = entry.wait

    def score(self, first: int = 0) -> Score:
        """As things stand, from request number `first` on."""
        entries, now = self.entries[first:], self._clock()
        sent = Counter(entry.site for entry in entries)
        missed = Counter(entry.site for entry in entries if entry.missed(now))
        moved = sum(entry.moved for entry in entries)
        waits = [entry.wait for entry in entries if entry.wait is not None]
        return Score(
            requests=len(entries),
            missed=missed.total(),
            missed_pct=100 * missed.total() / max(len(entries), 1),
            missed_pct_by_site={site: 100 * missed[site] / sent[site] for site in sorted(sent)},
            moved=moved,
            moved_pct=100 * moved / max(len(entries), 1),
            lost=sum(entry.confirmed and not entry.copies for entry in entries),
            altered=sum(issued > first for issued in self._altered),
            duplicated=sum(max(entry.copies - 1, 0) for entry in entries),
            unflagged_duplicates=sum(max(entry.copies - entry.flagged - 1, 0) for entry in entries),
            flagged=sum(entry.flagged for entry in entries),
            most_hops=self._most_hops,
            wait_p99=float(np.percentile(waits, 99)) if waits else None,
            first_moved_wait=self._first_moved_wait,
        )


def _intact(request: Request, number: int, entry: Entry) -> bool:
    sent, seen = _properties(number), wires.describe(request)
    return (
        request.body == _body(number, entry.work, entry.size)
        and request.persistent
        and (seen.text, seen.correlation_id) == (sent.text, sent.correlation_id)
        and sent.headers.items() <= seen.headers.items()
    )
