"""Sealed messages between sites, each published straight to its recipient's broker."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct
from pydantic import SecretStr

from brokers.link import Link
from brokers.port import Broker
from config.settings import Identity, Peer
from dispatcher.packing import MIB, aside, compress, decode, encode, expand
from dispatcher.refusals import Refusals, Rejected
from dispatcher.route import NotSent, PeerRoute, Route
from dispatcher.seal import Header, Kind, Recipient, Sealer, read_header
from dispatcher.tasks import Tasks
from model import Member, Report, Stamp, names

MAX_REPORT = MAX_NOTE = 16 * MIB
WAITING_FRAMES = 4096

Handler = Callable[[Member, bytes], None]


class StampedReport(Struct, frozen=True, array_like=True, gc=False):
    stamps: tuple[Stamp, ...]
    packed: bytes


class Note(Struct, frozen=True, array_like=True, gc=False):
    topic: str
    packed: bytes


def _ignore(*_: object) -> None:
    pass


class Post:
    """It runs the links to the peers. Its owner runs `home`, and calls `attach` on connecting."""

    def __init__(
        self,
        me: Member,
        home: Link,
        keys: Sequence[SecretStr],
        identity: Identity | None = None,
        *,
        on_report: Callable[[Report, Sequence[Stamp]], None] = _ignore,
        on_note: Callable[[Member, str, bytes], None] = _ignore,
        on_linked: Callable[[str], None] = _ignore,
    ) -> None:
        self.me = me
        self.sealer = Sealer(me, keys, identity)
        self.peers: dict[str, PeerRoute] = {}
        self.refusals = Refusals(lambda site: self._route(site) is not None)
        # A handler raises `Rejected` to have its message counted as refused.
        self.handlers: dict[Kind, Handler] = {"report": self._report, "note": self._note}
        self.notes: dict[str, Handler] = {}  # by topic: the dispatcher's own
        self._on_report, self._on_note, self._on_linked = on_report, on_note, on_linked
        self._home = Route(home)
        self._bulk: asyncio.Queue[bytes] = asyncio.Queue(WAITING_FRAMES)
        self._tasks = Tasks()
        self._running: dict[str, asyncio.Task[None]] | None = None

    async def run(self) -> None:
        self._running = {site: self._tasks.spawn(r.run()) for site, r in self.peers.items()}
        self._tasks.spawn(self._home.run())
        try:
            while True:
                frame = await self._bulk.get()
                # Each in a task of its own, so that a fault in a handler does not end the post.
                await asyncio.wait([self._tasks.spawn(self._open_bulk(frame))])
        finally:
            self._running = None
            await self._tasks.cancel()

    async def attach(self, broker: Broker) -> None:
        await broker.listen(names.inbox(self.me.agent), self.receive)
        await broker.listen(names.HEALTH, self.receive)

    async def flush(self, patience: float = 1.0) -> None:
        """Give the last messages a moment to leave."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                for route in [r for r in (self._home, *self.peers.values()) if r.connected]:
                    await route.flush()

    def rekey(self, keys: Sequence[SecretStr], identity: Identity | None = None) -> None:
        self.sealer.rekey(keys, identity)

    def add_peer(self, site: str, peer: Peer) -> None:
        if site in self.peers and self.peers[site].peer == peer:
            return
        self.remove_peer(site)
        self.peers[site] = route = PeerRoute(peer, partial(self._on_linked, site))
        if self._running is not None:
            self._running[site] = self._tasks.spawn(route.run())

    def remove_peer(self, site: str) -> None:
        if self.peers.pop(site, None) and self._running:
            self._running.pop(site).cancel()

    def report(
        self,
        report: Report,
        stamps_for: Callable[[str], Sequence[Stamp]],
        sites: Iterable[str] | None = None,
    ) -> None:
        """To `sites`, or else to this site and every peer."""
        packed = compress(encode(report))
        for site in (self.me.site, *self.peers) if sites is None else sites:
            self.send("report", Recipient(site), StampedReport(tuple(stamps_for(site)), packed))

    def note(self, site: str, agent: str | None, topic: str, body: bytes) -> None:
        self.send("note", Recipient(site, agent), Note(topic, compress(body)))

    def send(self, kind: Kind, to: Recipient, message: Struct) -> None:
        """A small message, which is dropped if the link is down."""
        route = self._route(to.site)
        if route and route.connected:
            topic = names.inbox(to.agent) if to.agent else names.HEALTH
            route.send(topic, self.sealer.seal(kind, to, encode(message)))

    async def seal(self, kind: Kind, to: Member, body: bytes) -> bytes:
        recipient = Recipient(to.site, to.agent, to.run)
        try:
            return await aside(len(body), partial(self.sealer.seal, kind, recipient, body))
        except Rejected as error:
            raise NotSent(str(error)) from None

    async def carry(self, kind: Kind, to: Member, message: Struct) -> None:
        """A parcel, or a question that must not overtake one."""
        frame = await self.seal(kind, to, encode(message))
        if to.site not in self.peers:
            raise NotSent(f"{to.site} is not a peer")
        await self.peers[to.site].carry(names.inbox(to.agent), frame)

    def receive(self, frame: bytes) -> None:
        try:
            header, _ = read_header(frame)
            if header.kind in ("parcel", "query"):
                with suppress(asyncio.QueueFull):  # the sender will ask, and send it again
                    self._bulk.put_nowait(frame)
            elif header.sender != self.me:
                self._hand_over(*self.sealer.open(frame))
        except Rejected as error:
            self._refuse(error)

    async def _open_bulk(self, frame: bytes) -> None:
        try:
            self._hand_over(*await aside(len(frame), partial(self.sealer.open, frame)))
        except Rejected as error:
            self._refuse(error)

    def _hand_over(self, header: Header, body: bytes) -> None:
        try:
            self.handlers.get(header.kind, _ignore)(header.sender, body)
        except Rejected as error:
            error.site = header.sender.site
            raise

    def _refuse(self, error: Rejected) -> None:
        self.refusals.add(error.site, error.cause, str(error))

    def _route(self, site: str) -> Route | None:
        return self._home if site == self.me.site else self.peers.get(site)

    def _report(self, sender: Member, body: bytes) -> None:
        stamped = decode(body, StampedReport)
        report = decode(expand(stamped.packed, MAX_REPORT), Report)
        if report.member != sender:
            raise Rejected("forged", f"a report in the name of {report.member.site}")
        self._on_report(report, stamped.stamps)

    def _note(self, sender: Member, body: bytes) -> None:
        note = decode(body, Note)
        body = expand(note.packed, MAX_NOTE)
        if handler := self.notes.get(note.topic):
            handler(sender, body)
        else:
            self._on_note(sender, note.topic, body)
