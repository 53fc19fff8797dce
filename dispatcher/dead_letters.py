"""Finds a service's own dead letters on a queue that may hold anyone's."""

from collections import Counter

from brokers import wires
from brokers.port import Broker, Refused
from dispatcher.policy import FOREIGN, POISON, Policy, Verdict
from model import Wire

# How far behind the head to look. All that lies before our last one is taken and handed back.
DEEPEST = 1000
# ActiveMQ's selectors are sure to see only this many, unless `maxBrowsePageSize` is raised.
PAGE = 400

OWN_QUEUE = {
    "amqp": "give each queue its own `dead-letter-routing-key` and dead-letter queue",
    "plain": "give each queue its own dead-letter queue",
}
OWN_QUEUE_ON_ACTIVEMQ = "set `individualDeadLetterStrategy` in activemq.xml"
NO_LIMIT = "make it a classic queue, or give it a policy with `delivery-limit: -1`"


class Blocked(Exception):
    """Nothing can be taken. The text says why, and what would cure that."""


class DeadLetters:
    def __init__(self) -> None:
        self._turned: dict[str, str] = {}

    async def reach(self, broker: Broker, policy: Policy, queue: str, wanted: int) -> int | None:
        """How many to take from the head, or None where looking first could cost a request."""
        try:
            for depth in sorted({wanted, DEEPEST}):
                seen = await broker.browse(queue, depth, policy.service.queue)
                verdicts = [policy.judge(request) for request in seen]
                ours = [i for i, v in enumerate(verdicts) if v.action not in ("leave", "pinned")]
                if ours:
                    return ours[:wanted][-1] + 1
                if len(seen) < depth:
                    break
        except Refused:
            await self._check_unseen(broker, policy, queue)
            return None
        self._turned.pop(queue, None)
        lying = (await broker.sample([queue]))[queue].depth or 0
        if lying > max(len(seen), PAGE):
            ahead = Counter(verdicts)
            if broker.wire in wires.ACTIVEMQ:
                ahead[FOREIGN] += PAGE - len(seen)  # those that the selector has left out
            raise Blocked(
                _blockage(max(ahead, key=ahead.__getitem__, default=FOREIGN), queue, broker.wire)
            )
        if why := next((v.why for v in verdicts if v.why and v not in (FOREIGN, POISON)), None):
            raise Blocked(f"dead letters stay in {queue}: {why}")
        return 0

    def turned(self, queue: str, why: str) -> None:
        """Some that were not ours had to go to the tail. Taking again would make them circulate."""
        self._turned[queue] = why

    async def _check_unseen(self, broker: Broker, policy: Policy, queue: str) -> None:
        if queue not in self._turned or policy.order.reason == "replay":
            return
        if (await broker.sample([queue]))[queue].depth == 0:
            del self._turned[queue]
            return
        raise Blocked(
            f"{queue} holds {self._turned[queue]}, and its delivery limit forbids looking past "
            f"them: {NO_LIMIT}"
        )


def _blockage(commonest: Verdict, queue: str, wire: Wire) -> str:
    if commonest == FOREIGN:
        cure = OWN_QUEUE.get(wire, OWN_QUEUE_ON_ACTIVEMQ)
        return f"{FOREIGN.why} fill the head of {queue}, and hide any of ours: {cure}"
    if commonest == POISON:
        return f"{POISON.why} block the head of {queue}: replay or remove them"
    return f"those at the head of {queue} stay: {commonest.why or 'they were not asked for'}"
