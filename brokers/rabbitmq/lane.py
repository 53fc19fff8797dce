"""The channel that publishes to one queue, and its confirms."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pika import spec

from brokers.rabbitmq.channel import Channel

# A flood swells the heaps of the broker's processes, and collecting them can cost it half as much
# again. So messages are written as confirms come. While those are slow, the window doubles.
WINDOW = 200
SLOW_CONFIRM = 0.025


@dataclass(eq=False)
class Call:
    """One call of `publish`, waiting for its confirms."""

    size: int
    waiting: int
    done: asyncio.Future[Any]
    stored: list[int] = field(default_factory=list)
    saw_return: bool = False


class Lane:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.bound_at = float("-inf")
        self.calls: set[Call] = set()
        self.unconfirmed: dict[int, tuple[Call, int]] = {}  # the unwritten too
        # Since the lane was last idle. A return does not say which message it is about.
        self.returned = self.confirmed = 0
        self._sent = self._oldest = 0
        self._unwritten: list[bytes] = []
        self._window = WINDOW
        self._overdue: asyncio.TimerHandle | None = None
        channel.on_confirm = self._confirm
        channel.on_return = self._return
        channel.on_end = lambda _: self._give_up()
        channel.ask(spec.Confirm.Select())

    def send(self, messages: Sequence[bytes], indexes: Sequence[int]) -> Call:
        self.channel.require_open()
        if not self.calls:
            self.returned = self.confirmed = 0
        call = Call(len(indexes), len(indexes), asyncio.get_running_loop().create_future())
        self.calls.add(call)
        for index in indexes:
            self._sent += 1
            self.unconfirmed[self._sent] = call, index
        self._unwritten += messages
        self._feed()
        return call

    def flush(self) -> None:
        if self._unwritten:
            self._write(len(self._unwritten))

    async def depth(self, queue: str) -> int:
        """The most that the queue can hold once it has all that was sent."""
        self.flush()
        return (await self.channel.count(queue)).ready + len(self.unconfirmed)

    def _feed(self) -> None:
        free = self._window - len(self.unconfirmed) + len(self._unwritten)
        if self._unwritten and free >= self._window // 2:
            self._write(free)

    def _write(self, count: int) -> None:
        self.channel.write(b"".join(self._unwritten[:count]))
        del self._unwritten[:count]
        if self._overdue:
            self._overdue.cancel()
        if self._unwritten:
            self._overdue = asyncio.get_running_loop().call_later(SLOW_CONFIRM, self._widen)
        else:
            self._window = WINDOW

    def _widen(self) -> None:
        if self._unwritten:
            self._window *= 2
            self._feed()

    def _give_up(self) -> None:
        self._unwritten.clear()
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
        self._feed()
