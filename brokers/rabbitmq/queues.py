"""Creates and removes our own queues."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from pika import spec

from brokers.port import NoSuchQueue, Refused
from brokers.rabbitmq.channel import PRECONDITION_FAILED, Channel, Rejected, refusal
from brokers.rabbitmq.facts import Facts
from brokers.rabbitmq.management import Management, refresh

# Should a policy limit the length, the queue refuses new messages rather than drop old ones.
_CLASSIC = {"x-queue-type": "classic", "x-overflow": "reject-publish"}
_QUORUM = {"x-queue-type": "quorum", "x-overflow": "reject-publish", "x-delivery-limit": -1}


def danger(facts: Facts) -> str | None:
    """How one of our own queues could lose what it holds."""
    if facts.expires:
        return "an expiry"
    if facts.delivery_limit is not None:
        return "a delivery limit"
    if facts.drops_oldest and (facts.max_length, facts.max_bytes) != (None, None):
        return "a length limit that drops the oldest"
    return None


class Queues:
    def __init__(
        self, open_channel: Callable[[], Awaitable[Channel]], management: Management
    ) -> None:
        self._open_channel = open_channel
        self._management = management
        self._types: dict[str, object] = {}  # of those that we declared

    @asynccontextmanager
    async def _channel(self) -> AsyncIterator[Channel]:
        channel = await self._open_channel()
        try:
            yield channel
        except Rejected as error:
            raise refusal(error) from error
        finally:
            channel.close()

    async def exists(self, queue: str) -> bool:
        """False only if it is gone for certain. The broker answers for direct reply-to too."""
        async with self._channel() as channel:
            try:
                await channel.count(queue)
            except Rejected as error:
                return not error.missing
            except NoSuchQueue:
                return False
        return True

    async def depth(self, queue: str) -> int:
        async with self._channel() as channel:
            return (await channel.count(queue)).ready

    async def drop_one(self, queue: str) -> None:
        async with self._channel() as channel:
            channel.send(spec.Basic.Get(queue=queue, no_ack=True))
            await channel.count(queue)

    async def discard(self, queue: str) -> None:
        """Remove a queue with whatever it holds."""
        async with self._channel() as channel:
            await channel.call(spec.Queue.Delete(queue=queue))

    async def create(self, queue: str) -> None:
        """Classic only where the broker is known to be one node: a cluster must keep copies."""
        await refresh(self._management.nodes)
        arguments = _CLASSIC if len(self._management.nodes.value or ()) == 1 else _QUORUM
        async with self._channel() as channel:
            try:
                await channel.call(
                    spec.Queue.Declare(queue=queue, durable=True, arguments=arguments)
                )
                self._types[queue] = arguments["x-queue-type"]
            except Rejected as error:
                # It may exist in the other form, from before the cluster grew.
                if error.code != PRECONDITION_FAILED or not await self.exists(queue):
                    raise

    async def declare(self, queue: str) -> None:
        await self.create(queue)
        facts = await self._management.look_up(queue)
        if facts and (harm := danger(facts)):
            cause = f"policy {facts.policy}" if facts.policy else "an argument"
            raise Refused(f"{cause} gives {queue} {harm}, so it could lose requests")

    async def delete(self, queue: str) -> bool:
        try:
            async with self._channel() as channel:
                counts = await channel.count(queue)
                if counts.ready or counts.consumers:
                    return False
                if queue not in self._types and (facts := await self._management.look_up(queue)):
                    self._types[queue] = facts.type
                # A quorum queue answers these conditions by closing the whole connection.
                checked = self._types.pop(queue, None) == "classic"
                try:
                    await channel.call(
                        spec.Queue.Delete(queue=queue, if_unused=checked, if_empty=checked)
                    )
                except Rejected as error:
                    if error.code == PRECONDITION_FAILED:
                        return False
                    raise
        except NoSuchQueue:
            pass
        return True
