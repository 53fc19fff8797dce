"""Asks many queues for their depth and consumers, and lets none of them hold up the rest.

A channel answers in order, and spends a minute on a classic queue whose node has died.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from pika import spec

from brokers.rabbitmq.channel import Channel, Counts, Rejected, passive

PIPELINE = 64  # a refusal wastes the questions behind it
PATIENCE = 2.0
PATIENCE_APART = 0.5

Answers = dict[str, Counts | Rejected]


class Apart(NamedTuple):
    """A question that has a channel to itself."""

    channel: Channel
    reply: asyncio.Future[Any]


class Counting:
    """One call at a time."""

    def __init__(self, open_channel: Callable[[], Awaitable[Channel]]) -> None:
        self._open_channel = open_channel
        self._channel: Channel | None = None
        self._questions: dict[str, bytes] = {}  # marshalled for that channel
        self._silent: dict[str, Apart] = {}

    def silent(self, queue: str) -> bool:
        return queue in self._silent

    def forget(self, queue: str) -> None:
        self._questions.pop(queue, None)

    async def ask(self, queues: Sequence[str]) -> Answers:
        """Those that are `silent` are left out."""
        for queue in self._silent.keys() & queues:
            await self._listen_for(queue)
        queues = [queue for queue in queues if queue not in self._silent]
        answers: Answers = {}
        at = 0
        while chunk := queues[at : at + PIPELINE]:
            if self._channel is None or self._channel.error:
                self._channel, self._questions = await self._open_channel(), {}
            channel = self._channel
            replies = channel.ask_all([self._question(channel, queue) for queue in chunk])
            if not await self._answered(replies[-1]):
                channel.close()
                answers |= await self._ask_apart(chunk)
                at += len(chunk)
                continue
            for queue, reply in zip(chunk, replies, strict=True):
                at += 1
                answers[queue] = answer = reply.result() or _refusal(channel)
                if isinstance(answer, Rejected):
                    break
        return answers

    def _question(self, channel: Channel, queue: str) -> bytes:
        if queue not in self._questions:
            self._questions[queue] = channel.marshal(passive(queue))
        return self._questions[queue]

    async def _answered(self, reply: asyncio.Future[Any]) -> bool:
        """False if it is late, and not because the whole broker is."""
        await asyncio.wait([reply], timeout=PATIENCE)
        if not reply.done():
            probe = await self._open_channel()
            try:
                await probe.call(spec.Basic.Qos())
            finally:
                probe.close()
        return reply.done()

    async def _ask_apart(self, queues: Sequence[str]) -> Answers:
        asked = {queue: await self._set_apart(queue) for queue in queues}
        await asyncio.wait([apart.reply for apart in asked.values()], timeout=PATIENCE_APART)
        answers: Answers = {}
        for queue, (channel, reply) in asked.items():
            if reply.done():
                answers[queue] = reply.result() or _refusal(channel)
                self._rejoin(queue)
        return answers

    async def _set_apart(self, queue: str) -> Apart:
        channel = await self._open_channel()
        self._silent[queue] = Apart(channel, channel.ask(passive(queue)))
        return self._silent[queue]

    async def _listen_for(self, queue: str) -> None:
        """A late answer is out of date, but shows that the queue can be asked with the others."""
        channel, reply = self._silent[queue]
        if isinstance(channel.error, Rejected) and not channel.error.missing:
            await self._set_apart(queue)
        elif reply.done():
            self._rejoin(queue)

    def _rejoin(self, queue: str) -> None:
        self._silent.pop(queue).channel.close()


def _refusal(channel: Channel) -> Rejected:
    """Why it gave no answer. Any other end than a refusal is raised."""
    assert channel.error
    if not isinstance(channel.error, Rejected):
        raise channel.error.with_traceback(None)
    return channel.error
