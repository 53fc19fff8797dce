"""Confirmed publishing. Each queue has a channel of its own, so one's refusal harms no other."""

import asyncio
import hashlib
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pika import spec

from brokers import wires
from brokers.port import BrokerError, NoSuchQueue, Refused
from brokers.rabbitmq import properties, table
from brokers.rabbitmq.channel import NOT_ALLOWED, NOT_FOUND, PRECONDITION_FAILED, Channel, Rejected
from brokers.rabbitmq.connection import FRAME, Connection
from brokers.rabbitmq.management import Management
from brokers.rabbitmq.properties import Native
from model import Request
from model.names import PREFIX

DIRECT_REPLY = "amq.rabbitmq.reply-to"
IDLE_LANES = 64
REBIND_AFTER = 5.0
FRAME_OVERHEAD = 20  # of a content header frame, around its properties
_END = b"\xce"
_BASIC_CLASS = b"\x00\x3c\x00\x00"
_TOO_LARGE = re.compile(r"larger than (?:configured )?max size (\d+)")


@dataclass(eq=False)
class Call:
    """One call of `publish`, waiting for its confirms."""

    size: int
    waiting: int
    done: asyncio.Future[Any]
    stored: list[int] = field(default_factory=list)
    saw_return: bool = False


class Lane:
    """The channel to one queue."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.bound_at = float("-inf")
        self.calls: set[Call] = set()
        self.unconfirmed: dict[int, tuple[Call, int]] = {}
        # Since the lane was last idle. A return does not say which message it is about.
        self.returned = self.confirmed = 0
        self._sent = self._oldest = 0
        channel.on_confirm = self._confirm
        channel.on_return = self._return
        channel.on_end = lambda _: self.give_up()
        channel.ask(spec.Confirm.Select())

    def send(self, frames: bytes, indexes: Sequence[int]) -> Call:
        self.channel.write(frames)
        if not self.calls:
            self.returned = self.confirmed = 0
        call = Call(len(indexes), len(indexes), asyncio.get_running_loop().create_future())
        self.calls.add(call)
        for index in indexes:
            self._sent += 1
            self.unconfirmed[self._sent] = call, index
        return call

    def give_up(self) -> None:
        for call in self.calls:
            call.done.set_result(None)
        self.calls.clear()

    def _return(self) -> None:
        self.returned += 1
        for call in self.calls:
            call.saw_return = True

    def _confirm(self, tag: int, multiple: bool, stored: bool) -> None:
        for each in range(self._oldest + 1, tag + 1) if multiple else (tag,):
            if found := self.unconfirmed.pop(each, None):
                call, index = found
                self.confirmed += 1
                call.waiting -= 1
                if stored:
                    call.stored.append(index)
                if not call.waiting:
                    self.calls.remove(call)
                    call.done.set_result("returned" if self.returned >= self.confirmed else "sent")
        if multiple:
            self._oldest = max(self._oldest, tag)


class Publisher:
    def __init__(self, connection: Connection, user: str | None, management: Management) -> None:
        self._connection = connection
        self._user = user.encode() if user else None
        self._management = management
        self._lanes: dict[str, Lane] = {}  # the least recently used first
        self._turn = asyncio.Lock()
        self._impersonates = False
        self._largest_body: int | None = None  # learnt from the broker's first complaint
        connection.on_blocked = self._blocked

    async def learn_rights(self, natives: Sequence[Native]) -> None:
        if any(native.user_id not in (None, self._user) for native in natives):
            self._impersonates = "impersonator" in await self._management.tags()

    def obstacle(self, native: Native, properties_size: int) -> str | None:
        """Why the broker would close the channel, or the connection, over this message."""
        if native.user_id not in (None, self._user) and not self._impersonates:
            return "it has another user's user_id, and our user lacks the impersonator tag"
        if properties_size + FRAME_OVERHEAD > self._connection.params.frame_max:
            return "its headers would not fit in one frame"
        if native.copied:
            for name, value in table.entries(native.headers or b""):
                if name == b"CC" and value[:1] != b"A":
                    return "its CC header is not a list"
        return None

    async def publish(self, queue: str, requests: Sequence[Request]) -> None:
        try:
            requests = [wires.convert(request, "amqp") for request in requests]
        except (ValueError, OverflowError) as error:
            raise Refused(f"a request cannot be written as AMQP: {error}") from error
        natives = [properties.native_of(request) for request in requests]
        async with self._turn:
            await self.learn_rights(natives)
            self._connection.require_unblocked()
            lane = self._lane(queue)
            room = await self._room(lane, queue)
            frames, indexes, why = self._marshal(lane.channel, queue, requests[:room], natives)
            if room is not None and room < len(requests):
                why = "the queue is full, and would drop its oldest"
            bound = (
                self._bind(lane, queue) if any(_needs_fanout(queue, n) for n in natives) else None
            )
            call = lane.send(frames, indexes) if indexes else None
        if call:
            await self._confirmed(lane, queue, call, bound)
        if why:
            raise Refused(f"a request cannot go to {queue}: {why}", indexes)

    async def _room(self, lane: Lane, queue: str) -> int | None:
        """By default a full queue confirms each new message, and silently drops its oldest."""
        facts = self._management.known(queue)
        if facts is None or facts.max_length is None or not facts.drops_oldest:
            return None
        try:
            ready = (await lane.channel.count(queue)).ready
        except Rejected as error:
            raise refusal(error) from None
        return max(facts.max_length - ready - len(lane.unconfirmed), 0)

    async def _confirmed(
        self, lane: Lane, queue: str, call: Call, bound: asyncio.Future[Any] | None
    ) -> None:
        try:
            outcome = await lane.channel.answer(call.done)
        except Rejected as error:
            if too_large := _TOO_LARGE.search(str(error)):
                self._largest_body = int(too_large[1])
            if bound and bound.result() is None:
                raise refusal(error) from None
            # With one message unconfirmed, it is the one that the broker objected to.
            alone = len(lane.unconfirmed) == 1 and not call.saw_return
            if alone and error.code in (NOT_ALLOWED, PRECONDITION_FAILED):
                raise Refused(str(error), call.stored) from None
            raise
        if outcome == "returned":
            raise NoSuchQueue(f"there is no queue {queue}")
        if call.saw_return:
            raise BrokerError(f"queue {queue} was created or deleted while we published to it")
        if len(call.stored) < call.size:
            raise Refused(f"queue {queue} is full, or not available", call.stored)

    def _marshal(
        self, channel: Channel, queue: str, requests: Sequence[Request], natives: Sequence[Native]
    ) -> tuple[bytes, list[int], str | None]:
        """The frames, which requests they hold, and why any others were left out."""
        # Some versions return every direct reply as unroutable, though they deliver it.
        mandatory = not queue.startswith(DIRECT_REPLY)
        usual = channel.marshal(spec.Basic.Publish(routing_key=queue, mandatory=mandatory))
        frame_max = self._connection.params.frame_max
        frames, indexes, why = [], [], None
        for index, (request, native) in enumerate(zip(requests, natives, strict=False)):
            body = request.body
            try:
                raw = properties.write(request, native)
                if objection := self.obstacle(native, len(raw)):
                    raise ValueError(objection)
                if request.reply_to == DIRECT_REPLY:
                    raise ValueError(f"its reply address is {DIRECT_REPLY} itself")
                if self._largest_body is not None and len(body) > self._largest_body:
                    raise ValueError(f"the broker takes at most {self._largest_body} bytes")
            except (ValueError, OverflowError) as error:
                why = str(error)
                continue
            indexes.append(index)
            frames.append(
                _by_fanout(channel, queue, native) if _needs_fanout(queue, native) else usual
            )
            frames += content(channel.number, raw, body, frame_max)
        return b"".join(frames), indexes, why

    def _lane(self, queue: str) -> Lane:
        lane = self._lanes.pop(queue, None)
        if lane is None or lane.channel.error:
            idle = [name for name, other in self._lanes.items() if not other.calls]
            for name in idle[:-IDLE_LANES]:
                self._lanes.pop(name).channel.close()
            lane = Lane(self._connection.open_channel())
        self._lanes[queue] = lane
        return lane

    def _bind(self, lane: Lane, queue: str) -> asyncio.Future[Any] | None:
        if time.monotonic() - lane.bound_at < REBIND_AFTER:
            return None
        lane.bound_at = time.monotonic()
        exchange = fanout(queue)
        lane.channel.ask(spec.Queue.Declare(queue=queue, passive=True))
        lane.channel.ask(
            spec.Exchange.Declare(exchange=exchange, type="fanout", durable=True, auto_delete=True)
        )
        return lane.channel.ask(spec.Queue.Bind(queue=queue, exchange=exchange))

    def _blocked(self, reason: str) -> None:
        # What is already written may still be stored once the alarm clears.
        for lane in self._lanes.values():
            lane.channel.close(BrokerError(f"the broker blocks publishers: {reason}"))


def content(channel: int, properties: bytes, body: bytes, frame_max: int) -> list[bytes]:
    """The frames that follow a `Basic.Publish`."""
    header = FRAME.pack(spec.FRAME_HEADER, channel, len(properties) + 12)
    frames = [header, _BASIC_CLASS, len(body).to_bytes(8), properties, _END]
    most = frame_max - FRAME.size - 1
    for at in range(0, len(body), most):
        part = body[at : at + most]
        frames += (FRAME.pack(spec.FRAME_BODY, channel, len(part)), part, _END)
    return frames


def refusal(error: Rejected) -> Refused:
    return (NoSuchQueue if error.code == NOT_FOUND else Refused)(str(error))


def fanout(queue: str) -> str:
    """The exchange that reaches this queue alone, whatever the routing key and CC header."""
    name = f"{PREFIX}to.{queue}"
    if len(name.encode()) > 255:
        return f"{PREFIX}to.{hashlib.sha256(queue.encode()).hexdigest()}"
    return name


def _needs_fanout(queue: str, native: Native) -> bool:
    # The broker's own addresses are replies, and cannot be bound.
    return (native.copied or native.routing_key is not None) and not queue.startswith(DIRECT_REPLY)


def _by_fanout(channel: Channel, queue: str, native: Native) -> bytes:
    key: Any = queue if native.routing_key is None else native.routing_key
    return channel.marshal(
        spec.Basic.Publish(exchange=fanout(queue), routing_key=key, mandatory=True)
    )
