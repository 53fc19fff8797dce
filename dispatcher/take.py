"""Take: swaps requests at the head of a queue for parcels in the outbox."""

import asyncio
import logging
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from statistics import fmean
from uuid import uuid4

from brokers.port import Batch, BrokerError, NoSuchQueue
from config.settings import Service
from dispatcher.courier import Courier
from dispatcher.dead_letters import DEEPEST, Blocked, DeadLetters
from dispatcher.headers import enqueued_at_ms
from dispatcher.parcel import PARCEL_BYTES, PARCEL_REQUESTS, Fate, Label, Parcel, split
from dispatcher.policy import FOREIGN, GO, POISON, Policy, queue_of
from dispatcher.send import Terms
from dispatcher.site import Site
from dispatcher.tasks import clock
from model import Moved, Order, Request, Ticket, names

log = logging.getLogger(__name__)

# The planner hears that an order is over within about this long, and then decides afresh.
ORDER_SECONDS = 1.0
LARGEST_TAKE = 4 * PARCEL_REQUESTS


@dataclass
class Progress:
    order: Order
    service: Service
    issued: float
    turned_at: float
    looked_at: int = 0
    left: int = 0
    bytes: int = 0
    problem: str | None = None
    stuck: bool = False

    @property
    def ticket(self) -> Ticket | None:
        return self.order.to if isinstance(self.order.to, Ticket) else None

    @property
    def source(self) -> str:
        return queue_of(self.service, self.order.source)


class Taker:
    def __init__(self, site: Site, courier: Courier) -> None:
        self._site, self._courier = site, courier
        self._dead_letters = DeadLetters()
        # One take at a time from a queue keeps its order.
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failures: Counter[str] = Counter()
        self._turned_at: dict[str, float] = {}
        self._handed_back: dict[str, tuple[float, str | None]] = {}  # by queue: when and why

    async def carry_out(self, order: Order, issued: float) -> None:
        """Ends with exactly one "done", whatever happens."""
        service = self._site.services.get(order.service)
        turned_at = self._turned_at.get(order.service, 0.0)
        progress = Progress(order, service, issued, turned_at) if service else None
        try:
            if progress:
                await self._take(progress)
        finally:
            self._site.emit(
                Moved(
                    outcome="done",
                    service=order.service,
                    count=progress.left if progress else 0,
                    reason=order.reason,
                    order=order.id,
                    peer=order.to.helper if isinstance(order.to, Ticket) else None,
                    problem=progress.problem if progress else "there is no such service",
                    stuck=bool(progress and progress.stuck),
                )
            )

    async def return_deferred(self, name: str, service: Service, patience: float) -> None:
        """All of them, paused or not, unless none can be taken for `patience` seconds."""
        order = Order(
            id=-1, service=name, count=sys.maxsize, reason="overload", source="deferred", to="queue"
        )
        give_up_at = clock() + patience
        while True:
            progress = Progress(order, service, clock(), 0.0)
            await self._take(progress, closing=True)
            if progress.looked_at and not progress.stuck:
                give_up_at = clock() + patience
            elif progress.problem is None:
                return
            elif progress.stuck or clock() > give_up_at:
                log.warning("requests stay in %s: %s", progress.source, progress.problem)
                return
            else:
                await asyncio.sleep(ORDER_SECONDS)

    async def _take(self, progress: Progress, closing: bool = False) -> None:
        order = progress.order
        deadline, turn = progress.issued + ORDER_SECONDS, self._turns[progress.source]
        more = bool(progress.source)
        while more and progress.looked_at < order.count:
            try:
                async with asyncio.timeout_at(deadline):
                    await self._courier.outbox.prove()
                    await self._declare_shelf(progress)
                    free = await self._courier.room(order.service, progress.ticket)
                    await turn.acquire()
                try:
                    if halt := None if closing else self._halt(order.service):
                        progress.problem = halt
                        return
                    more = await self._once(progress, min(free, LARGEST_TAKE))
                finally:
                    turn.release()
                more = more and clock() < deadline
            except TimeoutError:
                if not progress.looked_at:
                    held = self._courier.problems().get(order.service)
                    progress.problem = held or "earlier parcels have not arrived yet"
                return
            except (BrokerError, Blocked) as error:
                unused = order.source in ("deferred", "parked") and isinstance(error, NoSuchQueue)
                progress.problem = None if unused else str(error)
                progress.stuck |= isinstance(error, Blocked)
                return

    def _halt(self, name: str) -> str | None:
        site = self._site
        if site.paused or site.stopping:
            return "the agent is stopping" if site.stopping else "shedding is paused"
        acts = name in site.services and site.services[name].mode == "act"
        return None if acts else "the service is only observed"

    async def _declare_shelf(self, progress: Progress) -> None:
        """If it cannot be had, it is better to know before anything has been taken."""
        if progress.order.to == "deferred":
            await self._site.declare(names.deferred(progress.service.queue))
        elif progress.order.source == "dead_letters":
            await self._site.declare(names.parked(progress.service.queue))

    async def _once(self, progress: Progress, most: int) -> bool:
        """One batch. Says whether there may be more to take."""
        site, order, queue = self._site, progress.order, progress.source
        at, why = self._handed_back.get(queue, (-inf, None))
        if at >= progress.issued:
            # This order was given before the planner knew. Each hand-back counts against them.
            raise Blocked(why)
        broker = site.home.require()
        policy = Policy(site.me, progress.service, order, time.time(), site.depot is not None)
        limit = min(most, order.count - progress.looked_at)
        room, dead_from, unseen = PARCEL_BYTES * (2 if most > PARCEL_REQUESTS else 1), None, False
        if order.source == "dead_letters":
            dead_from = progress.service.queue
            reach = await self._dead_letters.reach(broker, policy, queue, min(limit, DEEPEST))
            if reach == 0:
                return False
            limit, unseen = reach or limit, reach is None
            # What lies before ours is handed back, and must not use up the room.
            room = room if unseen else 16 * PARCEL_BYTES
        if order.max_bytes is not None:
            room = min(room, order.max_bytes - progress.bytes)
        if room <= 0:
            return False
        batch = await broker.take(queue, limit, room, dead_from)
        left_before = progress.left
        try:
            await self._swap(batch, progress, policy, unseen)
        finally:
            if progress.stuck:
                self._handed_back[queue] = clock(), progress.problem
        # At the end of the queue, the next batch would be those that have just gone to its tail.
        at_end = len(batch.requests) < limit or dead_from is not None
        return bool(batch.requests) and not (
            progress.stuck or (at_end and progress.left > left_before)
        )

    async def _swap(self, batch: Batch, progress: Progress, policy: Policy, unseen: bool) -> None:
        order, queue = progress.order, progress.source
        try:
            groups, hand_back, echoes = self._sort(batch.requests, progress, policy, unseen)
            parts = [(fate, part) for fate, group in groups.items() for part in split(group)]
            parcels = [
                await Parcel.pack(self._label(progress, fate, len(part), policy.now), part)
                for fate, part in parts
            ]
        except Exception as error:
            progress.stuck, progress.problem = True, f"a request cannot be read: {error!r}"
            await batch.hand_back()
            return
        if not parcels and not echoes:
            await batch.hand_back()
            return
        try:
            await self._courier.outbox.store(batch, parcels, hand_back)
        except BrokerError as error:
            progress.problem = str(error)
            # Each failure hands the requests back, which brokers count against them.
            self._failures[queue] += 1
            progress.stuck |= self._failures[queue] > 1
            raise
        del self._failures[queue]
        ticket = progress.ticket
        terms = Terms(ticket, progress.issued, progress.service.rescue_after) if ticket else None
        for parcel in parcels:
            self._courier.dispatch(parcel, order.id, terms)
        for parcel, (fate, part) in zip(parcels, parts, strict=True):
            if fate != "stay":
                progress.bytes += sum(len(request.body) for request in part)
                self._site.emit(_taken(parcel, part, order))
            elif order.source == "queue" and any(r.life_ms is not None for r in part):
                self._turned_at[order.service] = policy.now
        if self._site.on_echo:
            for echo in echoes:
                self._site.on_echo(order.service, echo)

    def _sort(
        self, requests: Sequence[Request], progress: Progress, policy: Policy, unseen: bool
    ) -> tuple[dict[Fate, list[Request]], list[int], list[Request]]:
        order = progress.order
        going: Fate = "move"
        if order.to == "deferred":
            going = "defer"
        elif order.to == "queue" and order.source == "deferred":
            going = "resume"
        groups: dict[Fate, list[Request]] = {going: [], "stay": [], "park": []}
        hand_back, echoes = [], []
        for index, request in enumerate(requests):
            verdict = policy.judge(request)
            if verdict is GO:
                groups[going].append(request)
            elif verdict.action == "echo":
                echoes.append(request)
            elif verdict.action == "park":
                groups["park"].append(request)
            elif verdict.action == "leave" and not unseen:
                hand_back.append(index)
            else:
                progress.left += 1
                progress.problem = progress.problem or verdict.why
                if verdict.action == "pinned" or request.pinned:
                    hand_back.append(index)
                    progress.stuck, progress.problem = True, request.pinned or verdict.why
                else:
                    groups["stay"].append(request)
                if unseen:
                    # A hand-back would count towards the queue's delivery limit.
                    others = verdict.why if verdict in (FOREIGN, POISON) else None
                    self._dead_letters.turned(progress.source, others or "some that must stay")
        progress.looked_at += len(requests) - (0 if unseen else len(hand_back))
        return groups, hand_back, echoes

    def _label(self, progress: Progress, fate: Fate, count: int, now: float) -> Label:
        order, service, ticket = progress.order, progress.service, progress.ticket
        lands_in = {
            "stay": progress.source,
            "defer": names.deferred(service.queue),
            "park": names.parked(service.queue),
        }
        return Label(
            id=uuid4().hex,
            sender=self._site.me,
            service=order.service,
            count=count,
            fate=fate,
            queue=lands_in.get(fate, service.queue),
            taken_at=now,
            helper=ticket.helper if ticket and fate == "move" else None,
            reason=order.reason,
            source=order.source,
            wait=order.wait,
            sla=service.sla,
            sites=service.sites,
            boost=service.priority_boost,
            relay=service.replies == "relay",
            turned_at=progress.turned_at,
        )


def _taken(parcel: Parcel, requests: Sequence[Request], order: Order) -> Moved:
    label = parcel.label
    taken_ms, guess_ms = int(label.taken_at * 1000), int(label.wait * 1000)
    some = requests[:: 1 + len(requests) // 16]
    enqueued_ms = fmean(enqueued_at_ms(request, taken_ms, guess_ms) for request in some)
    return Moved(
        outcome="taken",
        service=order.service,
        count=label.count,
        reason=order.reason,
        order=order.id,
        peer=label.helper,
        parcel=label.id,
        taken_at=label.taken_at,
        again=sum("shed" in request.marks for request in requests),
        age=max(0.0, (taken_ms - enqueued_ms) / 1000),
    )
