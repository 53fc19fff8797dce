"""Stands in for the dispatcher: the same steps and delays, with no bytes and no I/O."""

import itertools
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from dispatcher.parcel import PARCEL_REQUESTS
from dispatcher.policy import Policy
from model import Member, Moved, Order, Outcome, Request, Ticket
from simulations.engine.broker import Broker, Parcel
from simulations.engine.queues import Item, Trail
from simulations.engine.world import World

# A broker's time to hand over a batch, or to store and confirm one.
BROKER_DELAY = 0.01
RESEND_AFTER = 1.0


class Mover:
    """One run's. `movers` holds those that are alive, by site."""

    def __init__(
        self,
        world: World,
        broker: Broker,
        me: Member,
        movers: Mapping[str, "Mover"],
        emit: Callable[[Moved], object],
    ) -> None:
        self._world, self._broker, self._me = world, broker, me
        self._movers, self._emit = movers, emit
        self._ids = itertools.count()
        for parcel in broker.outbox.values():
            self._later(BROKER_DELAY, partial(self._rescue, parcel))

    def submit(self, order: Order) -> None:
        self._later(BROKER_DELAY, partial(self._take, order))

    def _later(self, delay: float, action: Callable[[], object]) -> None:
        self._world.clock.after(delay, lambda: self._alive and action())

    @property
    def _alive(self) -> bool:
        return self._movers.get(self._me.site) is self

    def _take(self, order: Order) -> None:
        items = self._broker.take(order.service, order.source, order.count)
        going, staying, why = self._sort(order, items)
        self._broker.put(order.service, order.source, staying)
        for start in range(0, len(going), PARCEL_REQUESTS):
            self._pack(order, going[start : start + PARCEL_REQUESTS])
        self._emit(
            Moved(
                outcome="done",
                service=order.service,
                count=len(staying),
                reason=order.reason,
                order=order.id,
                problem=why,
            )
        )

    def _pack(self, order: Order, items: list[Item]) -> None:
        age = self._world.clock.now - sum(item[0] for item in items) / len(items)
        again = sum(item[3] is not None for item in items)
        parcel = Parcel(f"{self._me.run}-{next(self._ids)}", self._me, order, items, age, again)
        self._tell("taken", parcel)
        if isinstance(order.to, Ticket):
            self._post(parcel, order.to)
        else:
            self._broker.put(order.service, order.to, items)
            self._tell("delivered", parcel)

    def _sort(self, order: Order, items: list[Item]) -> tuple[list[Item], list[Item], str | None]:
        """Those that go, those that stay, and why, by the dispatcher's own policy."""
        service = self._world.scenario.services[order.service]
        policy = Policy(self._me, service, order, self._world.clock.now)

        @cache
        def bar(trail: Trail | None) -> str | None:
            marks: dict[str, Any] = {}
            if trail:
                marks = {"shed_hops": len(trail.path), "shed_origin": trail.home.site}
            return policy.judge(Request(b"", marks=marks)).why

        going = [item for item in items if not bar(item[3])]
        staying = [item for item in items if bar(item[3])]
        return going, staying, bar(staying[0][3]) if staying else None

    def _post(self, parcel: Parcel, ticket: Ticket) -> None:
        patience = self._world.scenario.services[parcel.order.service].rescue_after
        parcel.deadline = ticket.clock + patience
        # A rescue counts as a hop too.
        parcel.items = list(map(self._broker.queues[parcel.order.service].sent_on, parcel.items))
        self._broker.outbox[parcel.id] = parcel
        self._later(BROKER_DELAY, partial(self._send, parcel, ticket))

    def _send(self, parcel: Parcel, ticket: Ticket) -> None:
        world, site = self._world, ticket.helper.site
        if parcel.id not in self._broker.outbox:
            return
        if world.clock.now > parcel.deadline:
            self._rescue(parcel)
            return

        def arrive() -> None:
            if helper := self._movers.get(site):
                helper._admit(parcel, ticket.helper, self)

        size = len(parcel.items) * world.scenario.services[parcel.order.service].size
        under_way = world.send(self._me.site, site, arrive, size) - world.clock.now
        self._later(under_way + ticket.rtt + RESEND_AFTER, partial(self._send, parcel, ticket))

    def _admit(self, parcel: Parcel, meant_for: Member, sender: "Mover") -> None:
        service, home = parcel.order.service, parcel.sender.site
        answer = sender._receipt
        if meant_for != self._me:
            answer = sender._rescue
        elif self._world.clock.now > parcel.deadline:
            return
        elif not parcel.admitted:
            parcel.admitted = True
            self._unpack(parcel)
            self._world.flowed(service, home, self._me.site, len(parcel.items))
            self._tell("admitted", parcel)
        reply = partial(self._world.send, self._me.site, home, partial(answer, parcel))
        self._later(BROKER_DELAY, reply)

    def _receipt(self, parcel: Parcel) -> None:
        if self._settle(parcel):
            self._tell("delivered", parcel)

    def _rescue(self, parcel: Parcel) -> None:
        if self._settle(parcel):
            self._world.rescued += len(parcel.items)
            self._unpack(parcel)
            self._tell("rescued", parcel)

    def _settle(self, parcel: Parcel) -> bool:
        """Remove it from the outbox, if it is still there."""
        return self._alive and self._broker.outbox.pop(parcel.id, None) is not None

    def _unpack(self, parcel: Parcel) -> None:
        items = parcel.items
        if parcel.unpacked:
            self._world.duplicated += len(items)
            items = [(*item[:3], item[3] and item[3]._replace(copy=True)) for item in items]
        parcel.unpacked = True
        self._broker.queues[parcel.order.service].put(items)

    def _tell(self, outcome: Outcome, parcel: Parcel) -> None:
        order = parcel.order
        helper = order.to.helper if isinstance(order.to, Ticket) else None
        self._emit(
            Moved(
                outcome=outcome,
                service=order.service,
                count=len(parcel.items),
                reason=order.reason,
                order=order.id if parcel.sender == self._me else None,
                peer=parcel.sender if outcome == "admitted" else helper,
                parcel=parcel.id,
                again=parcel.again,
                age=parcel.age,
            )
        )
