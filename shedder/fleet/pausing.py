"""Pausing one site, or the whole fleet.

Every agent keeps the latest fleet-wide order and repeats it to each run that has not confirmed
it, so it reaches a site that was away. A note names the run that it is for, and only a later
order replaces an earlier one, so a replayed note changes nothing.
"""

import time
from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from model import Member
from shedder.fleet.notes import Notes
from shedder.records.audit import Audit
from shedder.records.writer import Records
from shedder.views import Pause

PAUSES = "pauses"


class Pauses(Struct, frozen=True):
    site: Pause | None = None  # given here, for this site alone
    fleet: Pause | None = None
    exempt: bool = False  # this site was resumed on its own during a fleet-wide pause

    @property
    def in_force(self) -> Pause | None:
        if self.site:
            return self.site
        return self.fleet if self.fleet and self.fleet.paused and not self.exempt else None


class FleetPause(Struct, frozen=True):
    run: str
    order: Pause
    confirms: bool = False


def _rank(order: Pause | None) -> tuple[float, bool, str]:
    return (order.at, order.paused, order.by) if order else (0.0, False, "")


class Pausing:
    def __init__(
        self, me: Member, records: Records, audit: Audit, notes: Notes, changed: Callable[[], None]
    ) -> None:
        self._me = me
        self._records = records
        self._audit = audit
        self._notes = notes
        self._changed = changed
        self._state = Pauses()
        self._confirmed: set[Member] = set()
        notes.on(FleetPause, self._received)

    @property
    def in_force(self) -> Pause | None:
        return self._state.in_force

    async def load(self) -> None:
        for stored in await self._records.read(PAUSES, Pauses):
            self._state = stored

    def save(self) -> None:
        self._records.put(PAUSES, "latest", self._state)

    def order(self, paused: bool, reason: str, fleet: bool) -> Pause:
        """An operator's order at this site. A fleet-wide resume leaves other sites' own pauses."""
        # Later than the order that it replaces, even if that came from a clock that runs ahead.
        at = max(time.time(), _rank(self._state.fleet)[0] + 0.001) if fleet else time.time()
        order = Pause(paused=paused, at=at, reason=reason, by=self._me.site, fleet=fleet)
        if fleet:
            self._confirmed.clear()
            self._adopt(Pauses(self._state.site if paused else None, order), order)
        elif paused:
            self._adopt(replace(self._state, site=order), order)
        else:
            self._adopt(replace(self._state, site=None, exempt=True), order)
        return order

    def spread(self, members: Callable[[], Iterable[Member]]) -> None:
        if order := self._state.fleet:
            present = set(members())
            self._confirmed &= present
            for member in present - self._confirmed:
                self._notes.send(member, FleetPause(member.run, order))

    def _received(self, sender: Member, note: FleetPause) -> None:
        if note.run != self._me.run:
            return
        if _rank(note.order) > _rank(self._state.fleet):
            self._confirmed.clear()
            self._adopt(Pauses(self._state.site, note.order), note.order)
        if note.order == self._state.fleet:
            self._confirmed.add(sender)
            if not note.confirms:
                self._notes.send(sender, FleetPause(sender.run, note.order, confirms=True))

    def _adopt(self, state: Pauses, order: Pause) -> None:
        self._state = state
        self.save()
        scope = f"the fleet, from {order.by}" if order.fleet else "this site"
        self._audit.note("pause" if order.paused else "resume", scope, order.reason)
        self._changed()
