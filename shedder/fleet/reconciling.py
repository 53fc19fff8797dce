"""Fetches the other sites' side of the ledger, by note, and compares it with ours."""

import asyncio
import secrets
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import Struct

from model import Member, Report
from shedder.fleet.notes import Notes
from shedder.records.ledger import RECONCILED, Entry, Ledger, Reconciliation, compare, day_of
from shedder.views import Unavailable

PAGE = 1000  # entries in one note
TRIES = 3
PATIENCE = 2.0
MAX_QUERIES = 64


class LedgerQuery(Struct, frozen=True):
    id: str
    since: str | None
    until: str | None


class LedgerPage(Struct, frozen=True):
    id: str
    number: int
    of: int
    entries: list[Entry]


@dataclass
class _Answer:
    member: Member
    pages: dict[int, list[Entry]] = field(default_factory=dict)
    complete: asyncio.Event = field(default_factory=asyncio.Event)


def _between(entry: Entry, one: str, other: str) -> bool:
    return {entry.sender, entry.receiver} == {one, other}


def _lacking(
    needed: set[tuple[str, str]], heard: Mapping[Member, list[Entry]], reports: Iterable[Report]
) -> set[str]:
    """Of the sites and services in `needed`, the sites where their agent did not answer."""
    kept = {(member.site, entry.service) for member, entries in heard.items() for entry in entries}
    away = set()
    for report in reports:
        its = {(report.member.site, service.name) for service in report.services}
        if report.member in heard:
            kept |= its
        else:
            away |= its
    return {site for site, _ in needed - (kept - away)}


class Reconciler:
    def __init__(self, site: str, ledger: Ledger, notes: Notes) -> None:
        self._site = site
        self._ledger = ledger
        self._notes = notes
        self._queries: asyncio.Queue[tuple[Member, LedgerQuery]] = asyncio.Queue(MAX_QUERIES)
        self._awaited: dict[str, _Answer] = {}
        notes.on(LedgerQuery, self._asked)
        notes.on(LedgerPage, self._answered)

    async def reconcile(
        self,
        members: Collection[Member],
        reports: Iterable[Report],
        services: Collection[str],
        since: str | None,
        until: str | None,
    ) -> Reconciliation:
        """Compare this agent's accounts with those of `members`, the other sites' running agents.

        `reports` has the latest from every agent that was ever heard, and so says who keeps what.
        """
        members = [member for member in members if member.site != self._site]
        since = max(since or "", day_of(time.time() - RECONCILED))
        before = await self._ledger.entries(since, until)
        answers = await asyncio.gather(*(self._fetch(member, since, until) for member in members))
        after = await self._ledger.entries(since, until)

        heard = {
            m: answer for m, answer in zip(members, answers, strict=True) if answer is not None
        }
        needed = {
            (site, entry.service) for entry in after for site in (entry.sender, entry.receiver)
        }
        unanswered = {member.site for member in members if member not in heard}
        unanswered |= _lacking(needed, heard, reports) - {self._site}
        answered = {member.site for member in heard} - unanswered
        # Another agent at this site keeps the accounts of the other services.
        ours = {*services, *(entry.service for entry in after)}

        def comparable(entries: list[Entry]) -> list[Entry]:
            return [e for e in entries if e.service in ours and {e.sender, e.receiver} & answered]

        theirs = [entry for answer in heard.values() for entry in answer]
        checked, differences = compare(self._site, *map(comparable, (before, theirs, after)))
        return Reconciliation(
            ok=not (differences or unanswered),
            checked=checked,
            differences=differences,
            unanswered=sorted(unanswered),
        )

    async def run(self) -> None:
        """Answer other sites, each with only its own accounts."""
        while True:
            member, query = await self._queries.get()
            with suppress(Unavailable):  # no answer is better than half a ledger
                entries = await self._ledger.entries(query.since, query.until)
                shared = [entry for entry in entries if _between(entry, self._site, member.site)]
                starts = range(0, len(shared) or 1, PAGE)
                for number, start in enumerate(starts):
                    page = LedgerPage(query.id, number, len(starts), shared[start : start + PAGE])
                    self._notes.send(member, page)

    async def _fetch(
        self, member: Member, since: str | None, until: str | None
    ) -> list[Entry] | None:
        for _ in range(TRIES):
            query = LedgerQuery(secrets.token_hex(8), since, until)
            answer = self._awaited[query.id] = _Answer(member)
            self._notes.send(member, query)
            try:
                await asyncio.wait_for(answer.complete.wait(), PATIENCE)
            except TimeoutError:
                continue
            finally:
                del self._awaited[query.id]
            entries = (entry for page in answer.pages.values() for entry in page)
            return [entry for entry in entries if _between(entry, self._site, member.site)]
        return None

    def _asked(self, sender: Member, query: LedgerQuery) -> None:
        with suppress(asyncio.QueueFull):
            self._queries.put_nowait((sender, query))

    def _answered(self, sender: Member, page: LedgerPage) -> None:
        answer = self._awaited.get(page.id)
        if answer and answer.member == sender:
            answer.pages[page.number] = page.entries
            if len(answer.pages) == page.of:
                answer.complete.set()
