"""Sees each parcel in the outbox to its end: at a helper, or unpacked at home by a rescue."""

import asyncio
import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from msgspec.structs import replace

from brokers.link import cause
from brokers.port import NoSuchQueue, Refused
from dispatcher.addresses import PROXY
from dispatcher.headers import Arrival, land
from dispatcher.outbox import Outbox
from dispatcher.packing import MIB
from dispatcher.parcel import PARCEL_REQUESTS, Fate, Label, Parcel
from dispatcher.refusals import Rejected
from dispatcher.send import Sender, Terms
from dispatcher.site import Site
from dispatcher.tasks import clock
from dispatcher.windows import Pace
from model import Moved, Outcome, Request, Ticket, names

log = logging.getLogger(__name__)

# A crash can duplicate every parcel in flight, so these are also limits on that.
MOST_PARCELS = 1000
MOST_FOR_A_PEER = MOST_OF_REPLIES = 250
MOST_IN_A_LANE = 16
MOST_BYTES = 128 * MIB
FIRST_RETRY, LONGEST_RETRY = 0.1, 5.0
# A publish with no answer may have happened, so each try can add flagged copies.
LONGEST_UNSURE_RETRY = 60.0
REPLY_RETRY = 1.0

AT_HOME: dict[Fate, Outcome] = {
    "move": "delivered",
    "defer": "delivered",
    "resume": "delivered",
    "park": "parked",
}
# How a parcel that never reached its helper goes back without using up a hop.
UNMOVED: dict[str, Fate] = {"queue": "stay", "deferred": "resume"}

Provide = Callable[[str, Sequence[Request]], Awaitable[Sequence[Request]]]


@dataclass(eq=False)
class Journey:
    parcel: Parcel
    order: int | None
    began: float  # the take, on our clock
    to: str | None = None  # the helper's site, while it is on its way there
    problem: str | None = None  # why it cannot be unpacked at home


class Courier:
    def __init__(self, site: Site, provide: Provide) -> None:
        self._site, self._provide = site, provide
        self.outbox = Outbox(site.home, site.me.agent, site.work, self._stray)
        self.sender = Sender(site.post, site.depot, site.chores)
        self._journeys: set[Journey] = set()
        self._paces: defaultdict[tuple[str, str], Pace] = defaultdict(Pace)  # by service and site
        self._ended = asyncio.Event()

    def counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for journey in self._journeys:
            counts[journey.parcel.label.service] += journey.parcel.label.count
        return counts

    def problems(self) -> dict[str, str]:
        found = {j.parcel.label.service: j.problem for j in self._journeys if j.problem}
        return found | ({"": self.outbox.unreadable} if self.outbox.unreadable else {})

    async def room(self, lane: str, ticket: Ticket | None) -> int:
        """Wait until more requests may be taken, and say how many."""
        while True:
            free = self._free_parcels(lane, ticket) * PARCEL_REQUESTS
            if ticket and not lane.startswith(PROXY):
                free = min(free, self._paces[lane, ticket.helper.site].room)
            if free > 0:
                return free
            self._ended.clear()
            await self._ended.wait()

    def _free_parcels(self, lane: str, ticket: Ticket | None) -> int:
        journeys = self._journeys
        own = Counter(j.to for j in journeys if j.parcel.label.lane == lane)
        if own and sum(len(j.parcel.cargo) for j in journeys) >= MOST_BYTES:
            return 0
        free = min(MOST_PARCELS - len(journeys), MOST_IN_A_LANE - own[None])
        if lane.startswith(PROXY):
            free = min(free, MOST_OF_REPLIES - sum(not j.parcel.label.service for j in journeys))
        if ticket is None:
            return free
        to = ticket.helper.site
        route = self._site.post.peers.get(to)
        # Two at a time keep any link busy, and let every service past another's drain.
        most = MOST_IN_A_LANE if route is None or route.meter.has_room(ticket.rtt) else 2
        return min(free, most - own[to], MOST_FOR_A_PEER - sum(j.to == to for j in journeys))

    def dispatch(self, parcel: Parcel, order: int | None, terms: Terms | None) -> None:
        """For a parcel whose take this run has just completed."""
        helper = parcel.label.helper
        journey = Journey(parcel, order, clock(), helper.site if helper else None)
        if helper and terms:
            self._paces[parcel.label.service, helper.site].sent(parcel.label.count)
            self._begin(journey, partial(self._to_helper, journey, terms))
        else:
            self._begin(journey, partial(self._to_home, journey))

    def _stray(self, parcel: Parcel) -> None:
        age = max(0.0, time.time() - parcel.label.taken_at)
        journey = Journey(parcel, None, clock() - age)
        ours = parcel.label.sender == self._site.me
        why = "their take was not confirmed" if ours else "an earlier run left them in the outbox"
        self._begin(journey, partial(self._to_home, journey, why))

    def _begin(self, journey: Journey, going: Callable[[], Awaitable[None]]) -> None:
        async def travel() -> None:
            try:
                await going()
            except Exception as error:
                why = error if isinstance(error, Rejected) else cause(error)
                journey.problem = f"a parcel is kept in {self.outbox.queue}: {why}"
                log.error("%s", journey.problem)
                return
            parcel, depot = journey.parcel, self._site.depot
            await self.outbox.remove(parcel.label.id)
            self._journeys.remove(journey)
            self._ended.set()
            if depot and depot.is_for(parcel):
                await depot.delete(parcel.label.id)

        self._journeys.add(journey)
        self._site.work.spawn(travel())

    async def _to_helper(self, journey: Journey, terms: Terms) -> None:
        label = journey.parcel.label
        receipt = await self.sender.send(journey.parcel, terms)
        # The time that its order spent waiting for room says nothing of the helper.
        timed_out = clock() >= terms.issued + terms.rescue_after
        share = 1 if timed_out else (clock() - journey.began) / terms.rescue_after
        pace = self._paces[label.service, terms.ticket.helper.site]
        pace.settled(label.count, receipt.answer == "admitted", share)
        self._ended.set()
        if receipt.answer == "admitted":
            await self._book(journey, "delivered", label.count, sent=True)
            return
        journey.to = None
        left = [index for index in range(label.count) if index not in receipt.accepted]
        await self._book(journey, "delivered", label.count - len(left), sent=True)
        if label.fate == "reply":
            # Back in their proxy queue, they are sent again at once.
            journey.problem = f"replies are held up: {receipt.why}"
            await asyncio.sleep(0 if self._site.stopping else REPLY_RETRY)
        elif receipt.answer == "turned_away":
            label = replace(label, fate=UNMOVED.get(label.source, "move"))
        await self._unpack(journey, label, left, unsure=receipt.answer == "unsure")
        await self._book(journey, "rescued", len(left), receipt.why)

    async def _to_home(self, journey: Journey, doubt: str | None = None) -> None:
        label = journey.parcel.label
        flagged = await self._unpack(journey, label, range(label.count), unsure=doubt is not None)
        if flagged and label.fate not in ("defer", "park"):
            if label.fate == "stay":
                journey.order = None  # they were never counted as taken
            why = doubt or "the broker did not confirm them at the first try"
            await self._book(journey, "rescued", label.count, why)
        elif label.fate in AT_HOME:
            reason = "they expired with no hop left" if label.fate == "park" else None
            await self._book(journey, AT_HOME[label.fate], label.count, reason)

    async def _unpack(
        self, journey: Journey, label: Label, places: Sequence[int], unsure: bool
    ) -> bool:
        """Publish at home, for as long as that takes. Says whether any had to be flagged."""
        site, requests = self._site, await journey.parcel.unpack()
        waiting, flagged = deque(places), set(places if unsure else ())
        most, pause = len(waiting), FIRST_RETRY
        while waiting:
            broker = await site.home.up()
            # The flagged and the unflagged go separately.
            unsure = waiting[0] in flagged
            part = [i for i in islice(waiting, most) if (i in flagged) == unsure]
            elapsed = clock() - journey.began
            arrival = Arrival(site.me.site, time.time(), elapsed, label.helper is not None, unsure)
            landed: Sequence[Request] = land(requests, label, arrival, part)
            failed, longest, publishing = [], LONGEST_RETRY, False
            try:
                if label.queue.startswith(names.PREFIX) and label.fate != "reply":
                    await site.declare(label.queue)
                else:
                    landed = await self._provide(label.queue, landed)
                publishing = True
                await broker.publish(label.queue, landed)
            except Exception as error:
                site.declared.discard(label.queue)
                accepted = error.accepted if publishing and isinstance(error, Refused) else ()
                failed = [index for at, index in enumerate(part) if at not in accepted]
                if publishing and not isinstance(error, Refused):
                    flagged.update(part)
                    longest = LONGEST_UNSURE_RETRY
                if publishing and not accepted and not isinstance(error, NoSuchQueue):
                    # If one request breaks the publish, it must not hold back or repeat the others.
                    most = max(1, most // 2)
                why = cause(error)
                self._held_up(journey, f"requests wait in the outbox for {label.queue}: {why}")
            tried = set(part)
            waiting = deque(index for index in waiting if index not in tried)
            if most > 1:
                waiting.extendleft(reversed(failed))
            else:
                waiting.extend(failed)
            if failed:
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await broker.lost()
                pause = min(pause * 2, longest)
        journey.problem = None
        return bool(flagged)

    def _held_up(self, journey: Journey, problem: str) -> None:
        if journey.problem is None:
            log.warning("%s", problem)
        journey.problem = problem

    async def _book(
        self,
        journey: Journey,
        outcome: Outcome,
        count: int,
        problem: str | None = None,
        sent: bool = False,
    ) -> None:
        label = journey.parcel.label
        if count and label.service:  # replies belong to none
            await self._site.book(
                Moved(
                    outcome=outcome,
                    service=label.service,
                    count=count,
                    reason=label.reason,
                    order=journey.order,
                    peer=label.helper,
                    parcel=label.id,
                    taken_at=label.taken_at,
                    bytes=len(journey.parcel.cargo) if sent else 0,
                    problem=problem,
                )
            )
