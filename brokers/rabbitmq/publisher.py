"""Confirmed publishing. Each queue has a channel of its own, so one's refusal harms no other."""

import asyncio
import hashlib
import re
import time
from collections.abc import Sequence
from struct import Struct
from typing import Any

from pika import spec

from brokers import wires
from brokers.port import BrokerError, NoSuchQueue, Refused
from brokers.rabbitmq import properties, table
from brokers.rabbitmq.channel import (
    NOT_ALLOWED,
    PRECONDITION_FAILED,
    Channel,
    Rejected,
    passive,
    refusal,
)
from brokers.rabbitmq.connection import FRAME, Connection
from brokers.rabbitmq.facts import Facts
from brokers.rabbitmq.lane import Call, Lane
from brokers.rabbitmq.management import Management
from brokers.rabbitmq.properties import Native
from model import Request
from model.names import PREFIX

DIRECT_REPLY = "amq.rabbitmq.reply-to"
IDLE_LANES = 64
REBIND_AFTER = 5.0
FRAME_OVERHEAD = 20  # of a content header frame, around its properties
_END = b"\xce"
_HEADER = Struct(">BHIHxxQ")  # as `FRAME`, then the class and the size of the body
_BASIC = 60
_TOO_LARGE = re.compile(r"larger than (?:configured )?max size (\d+)")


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
            facts = self._management.known(queue)
            room = await _room(lane, queue, facts)
            messages, indexes, why = self._marshal(lane.channel, queue, requests[:room], natives)
            if room is not None and room < len(requests):
                why = "the queue is full, and would drop its oldest"
            bound = (
                self._bind(lane, queue) if any(_needs_fanout(queue, n) for n in natives) else None
            )
            call = lane.send(messages, indexes) if indexes else None
            if not (facts and facts.type == "classic"):
                lane.flush()  # replication is cheaper in large batches
        if call:
            await self._confirmed(lane, queue, call, bound)
        if why:
            raise Refused(f"a request cannot go to {queue}: {why}", indexes)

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
    ) -> tuple[list[bytes], list[int], str | None]:
        """Each message's frames, which requests those are, and why any others were left out."""
        # Some versions return every direct reply as unroutable, though they deliver it.
        mandatory = not queue.startswith(DIRECT_REPLY)
        usual = channel.marshal(spec.Basic.Publish(routing_key=queue, mandatory=mandatory))
        frame_max = self._connection.params.frame_max
        messages, indexes, why = [], [], None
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
            method = _by_fanout(channel, queue, native) if _needs_fanout(queue, native) else usual
            messages.append(message(method, channel.number, raw, body, frame_max))
        return messages, indexes, why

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
        lane.channel.ask(passive(queue))
        lane.channel.ask(
            spec.Exchange.Declare(exchange=exchange, type="fanout", durable=True, auto_delete=True)
        )
        return lane.channel.ask(spec.Queue.Bind(queue=queue, exchange=exchange))

    def _blocked(self, reason: str) -> None:
        # What is already written may still be stored once the alarm clears.
        for lane in self._lanes.values():
            lane.channel.close(BrokerError(f"the broker blocks publishers: {reason}"))


async def _room(lane: Lane, queue: str, facts: Facts | None) -> int | None:
    """By default a full queue confirms each new message, and silently drops its oldest."""
    if facts is None or facts.max_length is None or not facts.drops_oldest:
        return None
    try:
        return max(facts.max_length - await lane.depth(queue), 0)
    except Rejected as error:
        raise refusal(error) from None


def message(method: bytes, channel: int, properties: bytes, body: bytes, frame_max: int) -> bytes:
    """A marshalled `Basic.Publish`, and the frames that follow it."""
    header = _HEADER.pack(spec.FRAME_HEADER, channel, len(properties) + 12, _BASIC, len(body))
    most = frame_max - FRAME.size - 1
    if 0 < len(body) <= most:
        front = FRAME.pack(spec.FRAME_BODY, channel, len(body))
        return b"".join((method, header, properties, _END, front, body, _END))
    frames: list[bytes | memoryview] = [method, header, properties, _END]
    for at in range(0, len(body), most):
        part = memoryview(body)[at : at + most]
        frames += (FRAME.pack(spec.FRAME_BODY, channel, len(part)), part, _END)
    return b"".join(frames)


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
