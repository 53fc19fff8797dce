"""Decides when an unused proxy queue may be deleted, by asking whether its requester is there.

No broker can delete a queue without the risk of losing a message that is just arriving. Once
the requester's address is gone, such a reply would have been dropped anyway.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from uuid import uuid4

from msgspec import Struct

from brokers import wires
from brokers.port import Broker, BrokerError
from dispatcher.addresses import PROXY, WayBack
from dispatcher.packing import decode, encode
from dispatcher.site import Site
from dispatcher.tasks import clock
from model import Member, Ticket

ASK_EVERY = 3600.0
ASK_AT_ONCE = 200
PATIENCE = 10.0
# Past either of these, a proxy is deleted though its requester may be there.
LONGEST_UNKNOWN = 86_400.0
MOST_UNUSED = 5000

QUESTION, ANSWER = "ReplyAddresses", "ReplyAddressesFound"


class Question(Struct, frozen=True):
    id: str
    addresses: list[str]


class Answer(Struct, frozen=True):
    id: str
    found: list[bool]


@dataclass
class Unused:
    known_at: float  # when its requester was last known to be there
    due: float


def made_on_use(broker: Broker, address: str) -> bool:
    """ActiveMQ makes a named queue when something is first sent to it."""
    return broker.wire in wires.ACTIVEMQ and "://" not in address


def ticket_along(site: Site, way: WayBack) -> Ticket | None:
    """To the reachable site nearest the requester."""
    return next(filter(None, (site.ticket_to(*stop) for stop in way.via)), None)


class Requesters:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._unused: dict[str, Unused] = {}  # by proxy queue
        self._asking: dict[str, asyncio.Future[list[bool]]] = {}
        site.post.notes |= {QUESTION: self._asked, ANSWER: self._answered}

    def retired(self, proxy: str) -> None:
        self._unused[proxy] = Unused(clock(), clock())

    def watch(self, proxies: Collection[str]) -> None:
        """These are all the proxy queues that nobody listens to."""
        now, before = clock(), self._unused
        self._unused = {name: before.get(name) or Unused(now, now + ASK_EVERY) for name in proxies}

    async def needless(self) -> list[str]:
        """Ask about those whose turn has come, and give the ones to delete."""
        now = clock()
        due = dict([each for each in self._unused.items() if each[1].due <= now][:ASK_AT_ONCE])
        by_agent: defaultdict[Member | None, list[str]] = defaultdict(list)
        for name, unused in due.items():
            by_agent[self._nearest(WayBack.read(name))].append(name)
            unused.due = now + ASK_EVERY
        found: dict[str, bool] = {}
        for answer in await asyncio.gather(*(self._ask(*a) for a in by_agent.items())):
            found |= answer
        for name in filter(found.get, due):
            due[name].known_at = now
        return [
            name
            for name, unused in due.items()
            if found.get(name) is False
            or now - unused.known_at > LONGEST_UNKNOWN
            or len(self._unused) > MOST_UNUSED
        ]

    def _nearest(self, way: WayBack) -> Member | None:
        if way.starts_at(self._site.me):
            return self._site.me
        ticket = ticket_along(self._site, way)
        return ticket.helper if ticket else None

    async def _ask(self, agent: Member | None, proxies: Sequence[str]) -> dict[str, bool]:
        """A site on the way knows only of its own proxy, which goes when the requester has."""
        if agent is None:
            return {}
        question = Question(uuid4().hex, [WayBack.read(name).name_at(agent) for name in proxies])
        if agent == self._site.me:
            return dict(zip(proxies, await self._look(question), strict=True))
        self._asking[question.id] = answer = asyncio.get_running_loop().create_future()
        try:
            self._site.post.note(agent.site, agent.agent, QUESTION, encode(question))
            return dict(zip(proxies, await asyncio.wait_for(answer, PATIENCE), strict=False))
        except TimeoutError:
            return {}
        finally:
            del self._asking[question.id]

    async def _look(self, question: Question) -> list[bool]:
        broker = self._site.home.require()
        return [
            (made_on_use(broker, address) and not address.startswith(PROXY))
            or await broker.exists(address)
            for address in question.addresses
        ]

    def _asked(self, sender: Member, body: bytes) -> None:
        async def answer(question: Question) -> None:
            with suppress(BrokerError):
                found = Answer(question.id, await self._look(question))
                self._site.post.note(sender.site, sender.agent, ANSWER, encode(found))

        self._site.chores.spawn(answer(decode(body, Question)))

    def _answered(self, _: Member, body: bytes) -> None:
        answer = decode(body, Answer)
        if (waiting := self._asking.get(answer.id)) and not waiting.done():
            waiting.set_result(answer.found)
