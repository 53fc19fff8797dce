"""An in-process broker for the demo and quick tests. `memory://NAME` is the server NAME."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from uuid import uuid4

from msgspec.structs import replace

from brokers import wires
from brokers.port import Acknowledge, Broker, BrokerError, Cancel, NoSuchQueue, Refused
from config.settings import BrokerSettings, Endpoint
from model import BrokerHealth, Death, Request, Sample, Wire

SERVERS: dict[str, "Server"] = {}


@dataclass(eq=False)
class Entry:
    request: Request
    seq: int
    at: float

    def read(self) -> Request:
        life = self.request.life_ms
        if life is None:
            return self.request
        return replace(self.request, life_ms=life - int((time.monotonic() - self.at) * 1000))


@dataclass(eq=False)
class Consumer:
    owner: "Connection"
    handler: Callable[[Request, Acknowledge], None]
    prefetch: int
    held: set[Entry] = field(default_factory=set)


@dataclass(eq=False)
class Queue:
    server: "Server"
    name: str
    max_length: int | None = None
    dead_letters: str | None = None
    ready: deque[Entry] = field(default_factory=deque)
    consumers: deque[Consumer] = field(default_factory=deque)
    bytes: int = 0
    added: int = 0
    served: int = 0
    expired: int = 0
    redelivered: int = 0

    def append(self, request: Request) -> None:
        self.added += 1
        self.bytes += len(request.body)
        stamped = replace(request, sent_at_ms=int(time.time() * 1000))
        self.ready.append(Entry(stamped, self.added, time.monotonic()))

    def pop(self) -> Entry:
        entry = self.ready.popleft()
        self.bytes -= len(entry.request.body)
        return entry

    def restore(self, entries: Collection[Entry]) -> None:
        self.ready.extendleft(sorted(entries, key=lambda entry: -entry.seq))
        self.bytes += sum(len(entry.request.body) for entry in entries)
        self.dispatch()

    def waiting(self) -> bool:
        """Expire at the head, as real brokers do, and say whether anything is left."""
        while self.ready and (life := self.ready[0].read().life_ms) is not None and life <= 0:
            request = self.pop().request
            self.expired += 1
            if self.dead_letters:
                death = Death(self.name, "expired", request.life_ms)
                target = self.server.declare(self.dead_letters)
                target.append(replace(request, life_ms=None, death=death))
                target.dispatch()
        return bool(self.ready)

    def dispatch(self) -> None:
        while self.waiting():
            consumer = next((c for c in self.consumers if len(c.held) < c.prefetch), None)
            if consumer is None:
                return
            self.consumers.remove(consumer)
            self.consumers.append(consumer)
            entry = self.pop()
            consumer.held.add(entry)
            acknowledge = partial(self.acknowledge, consumer, entry)
            asyncio.get_running_loop().call_soon(consumer.handler, entry.read(), acknowledge)

    async def acknowledge(self, consumer: Consumer, entry: Entry) -> None:
        if entry not in consumer.held:
            raise BrokerError("the consumer no longer holds that request")
        consumer.held.remove(entry)
        self.served += 1
        self.dispatch()

    async def remove(self, consumer: Consumer) -> None:
        if consumer in self.consumers:
            self.consumers.remove(consumer)
            held, consumer.held = consumer.held, set()
            self.redelivered += len(held)
            self.restore(held)

    def sample(self) -> Sample:
        return Sample(
            head_age=time.monotonic() - self.ready[0].at if self.waiting() else 0.0,
            depth=len(self.ready),
            in_flight=sum(len(consumer.held) for consumer in self.consumers),
            consumers=len(self.consumers),
            bytes=self.bytes,
            served=self.served,
            expired=self.expired,
            redelivered=self.redelivered,
            prefetch=max((consumer.prefetch for consumer in self.consumers), default=None),
            max_length=self.max_length,
        )


class Server:
    def __init__(self) -> None:
        self.queues: dict[str, Queue] = {}
        self.connections: set[Connection] = set()
        self.alarm: str | None = None

    def declare(self, name: str) -> Queue:
        if name not in self.queues:
            self.queues[name] = Queue(self, name)
        return self.queues[name]


@dataclass(eq=False)
class Taken:
    owner: "Connection"
    source: Queue
    entries: list[Entry]
    requests: list[Request]

    async def commit(
        self, queue: str, parcels: Sequence[Request], hand_back: Collection[int] = ()
    ) -> None:
        try:
            await self.owner.publish(queue, parcels)
            self.entries = [self.entries[index] for index in hand_back]
        finally:
            await self.hand_back()

    async def hand_back(self) -> None:
        self.owner.batches.discard(self)
        entries, self.entries = self.entries, []
        self.source.restore(entries)


class Connection:
    wire: Wire = "plain"

    def __init__(self, server: Server) -> None:
        self.server = server
        self.batches: set[Taken] = set()
        self.listeners: dict[str, list[Callable[[bytes], None]]] = defaultdict(list)
        self._temporary: list[str] = []
        self._ended = asyncio.Event()
        server.connections.add(self)

    def _open(self) -> Server:
        if self._ended.is_set():
            raise BrokerError("the connection is closed")
        return self.server

    def _writable(self) -> Server:
        if self._open().alarm:
            raise Refused(f"the broker blocks publishers: {self.server.alarm}")
        return self.server

    def _queue(self, name: str) -> Queue:
        if name not in self._open().queues:
            raise NoSuchQueue(f"there is no queue {name}")
        return self.server.queues[name]

    async def lost(self) -> str:
        await self._ended.wait()
        return "the connection is closed"

    async def close(self) -> None:
        self._ended.set()
        self.server.connections.discard(self)
        for queue in list(self.server.queues.values()):
            for consumer in [c for c in queue.consumers if c.owner is self]:
                await queue.remove(consumer)
        for batch in list(self.batches):
            await batch.hand_back()
        for name in self._temporary:
            self.server.queues.pop(name, None)

    async def queues(self) -> list[str]:
        return list(self._open().queues)

    async def sample(self, queues: Sequence[str]) -> dict[str, Sample]:
        known = self._open().queues
        return {q: known[q].sample() if q in known else Sample(missing=True) for q in queues}

    async def health(self) -> BrokerHealth:
        return BrokerHealth(alarm=self._open().alarm)

    async def exists(self, address: str) -> bool:
        return address in self._open().queues

    async def declare(self, queue: str) -> None:
        self._open().declare(queue)

    async def delete(self, queue: str) -> bool:
        found = self._open().queues.get(queue)
        if found and (found.ready or found.consumers):
            return False
        self.server.queues.pop(queue, None)
        return True

    async def publish(self, queue: str, requests: Sequence[Request]) -> None:
        self._writable()
        target = self._queue(queue)
        try:
            for index, request in enumerate(requests):
                if target.max_length is not None and len(target.ready) >= target.max_length:
                    raise Refused(f"queue {queue} is full", range(index))
                target.append(replace(wires.convert(request, self.wire), death=None))
        finally:
            target.dispatch()

    async def take(
        self, queue: str, limit: int, max_bytes: int, dead_from: str | None = None
    ) -> Taken:
        source = self._queue(queue)
        entries: list[Entry] = []
        while len(entries) < limit and (max_bytes > 0 or not entries) and source.waiting():
            entries.append(source.pop())
            max_bytes -= len(entries[-1].request.body)
        batch = Taken(self, source, entries, [entry.read() for entry in entries])
        self.batches.add(batch)
        return batch

    async def browse(self, queue: str, limit: int, dead_from: str | None = None) -> list[Request]:
        return [entry.read() for entry in islice(self._queue(queue).ready, limit)]

    async def consume(
        self, queue: str, handler: Callable[[Request, Acknowledge], None], prefetch: int
    ) -> Cancel:
        source = self._queue(queue)
        consumer = Consumer(self, handler, prefetch)
        source.consumers.append(consumer)
        source.dispatch()
        return partial(source.remove, consumer)

    async def temporary(self, handler: Callable[[Request], None]) -> str:
        name = f"temp-queue://{uuid4().hex}"
        queue = self._open().declare(name)
        self._temporary.append(name)

        def receive(request: Request, _: Acknowledge) -> None:
            consumer.held.clear()
            handler(request)
            queue.dispatch()

        consumer = Consumer(self, receive, 1)
        queue.consumers.append(consumer)
        return name

    async def broadcast(self, topic: str, body: bytes) -> None:
        for connection in self._writable().connections:
            for handler in connection.listeners[topic]:
                asyncio.get_running_loop().call_soon(handler, body)

    async def listen(self, topic: str, handler: Callable[[bytes], None]) -> None:
        self._open()
        self.listeners[topic].append(handler)


async def connect(settings: BrokerSettings, endpoint: Endpoint) -> Broker:
    return Connection(SERVERS.setdefault(endpoint.host, Server()))
