"""Send: gets a parcel to its helper, and waits for the receipt."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from brokers.port import BrokerError
from dispatcher.packing import decode
from dispatcher.parcel import MAX_INLINE, Answer, Parcel, Place, Receipt, Shipment
from dispatcher.post import Post
from dispatcher.refusals import Rejected
from dispatcher.route import NotSent
from dispatcher.store import Depot, StoreError
from dispatcher.tasks import Tasks, clock
from model import Member, Ticket

RETRY = 0.25
LONGEST_BETWEEN_QUERIES = 1.0
# A parcel that has not even left by then is better off at home.
LEAVE_WITHIN = 2.0
LONGEST_MARGIN = 5.0


class Terms(NamedTuple):
    ticket: Ticket
    issued: float  # when the ticket was, on our clock
    rescue_after: float

    @property
    def deadline(self) -> float:
        """On the helper's clock. The margin lets admit finish before rescue begins."""
        return self.ticket.clock + self.rescue_after - min(self.rescue_after / 4, LONGEST_MARGIN)


@dataclass
class Lane:
    """One service's parcels for one run. The helper admits them by number."""

    numbered: int
    open: set[int] = field(default_factory=set)


@dataclass
class Flight:
    parcel: Parcel
    terms: Terms
    lane: Lane
    seq: int
    receipt: asyncio.Future[Receipt] = field(default_factory=asyncio.Future)
    missing: asyncio.Event = field(default_factory=asyncio.Event)
    attempt: int = 0
    may_have_left: bool = False

    @property
    def place(self) -> Place:
        label = self.parcel.label
        floor = min(self.lane.open, default=self.seq)
        return Place(label.id, label.service, self.seq, floor, self.attempt)

    def end(self, answer: Answer, why: str) -> None:
        if not self.receipt.done():
            self.receipt.set_result(Receipt(self.parcel.label.id, answer, why))

    def give_up(self, why: str) -> None:
        self.end("unsure" if self.may_have_left else "turned_away", why)


class Sender:
    def __init__(self, post: Post, depot: Depot | None, tasks: Tasks) -> None:
        self._post, self._depot, self._tasks = post, depot, tasks
        self._lanes: dict[tuple[Member, str], Lane] = {}
        self._flights: dict[str, Flight] = {}
        self._sent = 0
        self._closed: str | None = None
        post.handlers["receipt"] = self._receipt

    async def send(self, parcel: Parcel, terms: Terms) -> Receipt:
        """Calls that overlap are admitted in the order in which they began."""
        if self._closed:
            return Receipt(parcel.label.id, "turned_away", self._closed)
        with self._flight(parcel, terms) as flight:
            carrying = self._tasks.spawn(self._carry(flight))
            try:
                patience = terms.issued + terms.rescue_after - clock()
                await asyncio.wait([flight.receipt], timeout=patience)
            finally:
                carrying.cancel()
            site = terms.ticket.helper.site
            flight.give_up(f"no receipt from {site} within {terms.rescue_after:g} s")
        return flight.receipt.result()

    def replaced(self, old: Member) -> None:
        """That run is over, so no receipt will come from it."""
        for flight in self._flights.values():
            if flight.terms.ticket.helper == old:
                flight.give_up(f"the agent at {old.site} restarted before its receipt came")

    def close(self, why: str) -> None:
        self._closed = why
        for flight in self._flights.values():
            flight.give_up(why)

    @contextmanager
    def _flight(self, parcel: Parcel, terms: Terms) -> Iterator[Flight]:
        helper, size = terms.ticket.helper, len(parcel.cargo)
        key = helper, parcel.label.service
        # An empty lane is forgotten, and starts again above any number that it has used.
        lane = self._lanes.setdefault(key, Lane(self._sent))
        self._sent += 1
        self._flights[parcel.label.id] = flight = Flight(parcel, terms, lane, lane.numbered)
        lane.numbered += 1
        lane.open.add(flight.seq)
        if route := self._post.peers.get(helper.site):
            route.meter.sent(size, clock())
        try:
            yield flight
        finally:
            del self._flights[parcel.label.id]
            lane.open.remove(flight.seq)
            if not lane.open:
                del self._lanes[key]
            if route:
                admitted = flight.receipt.done() and flight.receipt.result().answer == "admitted"
                route.meter.settled(size, admitted, clock())

    async def _carry(self, flight: Flight) -> None:
        ticket, parcel, stored = flight.terms.ticket, flight.parcel, None
        taken = ticket.clock + ticket.rtt / 2 + clock() - flight.terms.issued
        if self._depot and self._depot.is_for(parcel):
            try:
                frame = await self._post.seal("stored", ticket.helper, parcel.cargo)
                stored = await self._depot.put(parcel.label.id, frame)
                parcel = Parcel(parcel.label, b"")
                del frame
            except (StoreError, NotSent) as error:
                if len(parcel.cargo) > MAX_INLINE:
                    flight.end("refused", str(error))
                    return
        began = clock()
        while True:
            flight.attempt += 1
            flight.missing.clear()
            shipment = Shipment(parcel, flight.place, taken, flight.terms.deadline, stored)
            left_before, flight.may_have_left = flight.may_have_left, True
            try:
                await self._post.carry("parcel", ticket.helper, shipment)
            except NotSent as error:
                flight.may_have_left = left_before
                # A drain waits instead: at home it would go to the tail, and lose its order.
                hurried = not left_before and parcel.label.reason != "drain"
                if hurried and clock() - began > LEAVE_WITHIN:
                    flight.give_up(f"cannot reach {ticket.helper.site}: {error}")
                await asyncio.sleep(RETRY)
                continue
            except BrokerError:
                pass  # it may have arrived all the same
            await self._ask_until_missing(flight)

    async def _ask_until_missing(self, flight: Flight) -> None:
        """A query follows its parcel down the link, so a slow link is never sent a second copy."""
        ticket = flight.terms.ticket
        pause = 2 * ticket.rtt + RETRY * flight.attempt
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await flight.missing.wait()
                    return
            with suppress(BrokerError):
                await self._post.carry("query", ticket.helper, flight.place)
            pause = max(pause, min(pause * 2, LONGEST_BETWEEN_QUERIES))

    def _receipt(self, sender: Member, body: bytes) -> None:
        receipt = decode(body, Receipt)
        flight = self._flights.get(receipt.id)
        if flight is None or flight.receipt.done():
            if receipt.asked is None:
                raise Rejected("replayed", "a receipt for a parcel that is done with")
        elif sender != flight.terms.ticket.helper:
            raise Rejected("forged", "a receipt for a parcel that went elsewhere")
        elif receipt.answer != "missing":
            flight.receipt.set_result(receipt)
        elif receipt.asked == flight.attempt:
            flight.missing.set()
