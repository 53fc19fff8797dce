"""Admit: publishes another site's parcel here, at most once, and gives the receipt."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from brokers.link import cause
from brokers.port import BrokerError, NoSuchQueue, Refused
from dispatcher.addresses import WayBack, relayed
from dispatcher.headers import Arrival, land
from dispatcher.packing import aside, decode
from dispatcher.parcel import Answer, Label, Parcel, Place, Receipt, Shipment
from dispatcher.refusals import Rejected
from dispatcher.replies import Proxies
from dispatcher.seal import Recipient
from dispatcher.site import Site
from dispatcher.store import StoreError
from dispatcher.tasks import clock
from model import Member, Moved, Request


class TurnedAway(Exception):
    """Nothing has been published, and nothing will be."""


@dataclass
class Noted:
    deadline: float
    receipt: Receipt | None = None


@dataclass
class Stream:
    """The receiving end of a sender's lane."""

    next: int = 0
    early: dict[int, Shipment] = field(default_factory=dict)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    deadline: float = 0.0


class Admitter:
    def __init__(self, site: Site, proxies: Proxies) -> None:
        self._site, self._proxies = site, proxies
        self._noted: dict[str, Noted] = {}
        self._streams: dict[tuple[Member, str], Stream] = {}
        site.post.handlers["parcel"] = self._parcel
        site.post.handlers["query"] = self._query

    def forget_expired(self) -> None:
        # Past its deadline no copy is admitted. The extra minute is for receipts asked for late.
        before = clock() - 60
        self._noted = {id_: n for id_, n in self._noted.items() if n.deadline > before}
        self._streams = {key: s for key, s in self._streams.items() if s.deadline > before}

    def _parcel(self, sender: Member, body: bytes) -> None:
        shipment = decode(body, Shipment)
        label, place = shipment.parcel.label, shipment.place
        if (label.sender, label.helper, label.id) != (sender, self._site.me, place.id):
            raise Rejected("forged", "the label does not match the seal")
        if noted := self._noted.get(label.id):
            if noted.receipt:
                self._answer(sender, replace(noted.receipt, asked=place.attempt))
            raise Rejected("replayed", "a parcel that has already arrived")
        stream = self._streams.setdefault((sender, place.service), Stream())
        if not clock() <= shipment.deadline or place.seq < stream.next:
            raise Rejected("late", "a parcel that its sender has given up on")
        self._noted[label.id] = Noted(shipment.deadline)
        stream.deadline = max(stream.deadline, shipment.deadline)
        stream.early[place.seq] = shipment
        self._advance(stream, place.floor)

    def _query(self, sender: Member, body: bytes) -> None:
        place = decode(body, Place)
        if stream := self._streams.get((sender, place.service)):
            self._advance(stream, place.floor)
        noted = self._noted.get(place.id)
        if receipt := noted.receipt if noted else Receipt(place.id, "missing"):
            self._answer(sender, replace(receipt, asked=place.attempt))

    def _advance(self, stream: Stream, floor: int) -> None:
        if floor > stream.next:
            stream.next = floor
            stream.early = {seq: each for seq, each in stream.early.items() if seq >= floor}
        while shipment := stream.early.pop(stream.next, None):
            stream.next += 1
            self._site.work.spawn(self._admit(shipment, stream.turn))

    async def _admit(self, shipment: Shipment, turn: asyncio.Lock) -> None:
        site, label = self._site, shipment.parcel.label
        noted = self._noted.get(label.id)
        try:
            async with turn:
                publishing = site.work.spawn(self._publish(label, *await self._prepare(shipment)))
            receipt = await publishing
        except (TurnedAway, BrokerError) as error:
            receipt = self._no(label, "turned_away", error)
        except (Rejected, StoreError) as error:
            receipt = self._no(label, "refused", error)
        except Exception as error:
            receipt = self._no(label, "refused", cause(error))
        count = label.count if receipt.answer == "admitted" else len(receipt.accepted)
        if count and label.fate == "move":
            await site.book(
                Moved(
                    outcome="admitted",
                    service=label.service,
                    count=count,
                    reason=label.reason,
                    peer=label.sender,
                    parcel=label.id,
                    taken_at=label.taken_at,
                    bytes=shipment.stored.size if shipment.stored else len(shipment.parcel.cargo),
                )
            )
        if noted:
            noted.receipt = receipt
        self._answer(label.sender, receipt)

    async def _prepare(self, shipment: Shipment) -> tuple[str, Sequence[Request]]:
        site, label = self._site, shipment.parcel.label
        queue = self._queue_for(label)
        requests = await (await self._fetch(shipment)).unpack()
        arrival = Arrival(site.me.site, time.time(), max(0.0, clock() - shipment.taken))
        landed = land(requests, label, arrival)
        for index, request in enumerate(landed):
            if request.reply_to and (label.relay or WayBack.read(request.reply_to).via):
                address = relayed(request.reply_to, label.sender, site.me)
                landed[index] = replace(request, reply_to=address)
        ready = await self._proxies.provide(queue, landed, may_refuse=True)
        site.home.require()
        if clock() > shipment.deadline:
            raise TurnedAway("the parcel's deadline passed before its turn came")
        return queue, ready

    def _queue_for(self, label: Label) -> str:
        if self._site.stopping:
            raise TurnedAway("its agent is stopping")
        if label.fate == "reply":
            return WayBack.read(label.queue).name_at(self._site.me)
        service = self._site.services.get(label.service)
        if service is None or label.fate != "move":
            raise TurnedAway(f"it has no service {label.service}")
        if service.mode != "act":
            raise TurnedAway(f"it only observes {label.service}")
        return service.queue

    async def _fetch(self, shipment: Shipment) -> Parcel:
        label, depot = shipment.parcel.label, self._site.depot
        if shipment.stored is None:
            return shipment.parcel
        if depot is None:
            raise StoreError("the parcel is in a store, and no `store` is set there")
        frame = await depot.get(label.id, shipment.stored)
        _, cargo = await aside(len(frame), partial(self._site.post.sealer.open, frame))
        return Parcel(label, cargo)

    async def _publish(self, label: Label, queue: str, requests: Sequence[Request]) -> Receipt:
        try:
            if label.fate == "reply":
                await self._proxies.deliver(queue, requests)
            else:
                await self._site.home.require().publish(queue, requests)
        except Refused as error:
            blameless = isinstance(error, NoSuchQueue) and not error.accepted
            receipt = self._no(label, "turned_away" if blameless else "refused", error)
            return replace(receipt, accepted=error.accepted)
        except Exception as error:
            return self._no(label, "unsure", cause(error))
        return Receipt(label.id, "admitted")

    def _no(self, label: Label, answer: Answer, error: Exception | str) -> Receipt:
        return Receipt(label.id, answer, f"{self._site.me.site} refused them: {error}")

    def _answer(self, to: Member, receipt: Receipt) -> None:
        self._site.post.send("receipt", Recipient(to.site, to.agent, to.run), receipt)
