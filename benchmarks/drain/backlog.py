"""Fills a queue with numbered requests, and consumes them at the far end as cheaply as it can."""

import asyncio
import json
import random
import time
import uuid
import zlib
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from msgspec import Struct
from pika import spec

from brokers import wires
from brokers.connect import connect
from brokers.port import Acknowledge
from brokers.rabbitmq.channel import Delivery
from brokers.rabbitmq.connection import Connection
from model import Request
from simulations.servers import Access

NUMBER = slice(10, 19)
FILL_BYTES = 1 << 20
PREFETCH = 2000
STALLED = 30.0
LINGER = 1.0  # to see any copies that follow the last request
CITIES = ("Leeds", "Lyon", "Columbus", "Porto", "Gdansk", "Osaka", "Perth", "Quito")


def _order(rng: random.Random) -> bytes:
    order = {
        "id": str(uuid.UUID(int=rng.getrandbits(128))),
        "customer": str(uuid.UUID(int=rng.getrandbits(128))),
        "placed_at": 1_700_000_000_000 + rng.randrange(10**9),
        "currency": rng.choice(("EUR", "GBP", "USD")),
        "ship_to": {"city": rng.choice(CITIES), "postcode": str(rng.randrange(10**5))},
        "lines": [
            {
                "sku": f"SKU-{rng.randrange(10**6):06}",
                "quantity": rng.randint(1, 9),
                "unit_price": rng.randrange(20_000) / 100,
                "warehouse": rng.choice(CITIES),
                "gift": rng.random() < 0.1,
            }
            for _ in range(8)
        ],
    }
    return json.dumps(order).encode()[1:]


def _event(rng: random.Random) -> bytes:
    key, amount = uuid.UUID(int=rng.getrandbits(128)), rng.randrange(10**6)
    return f'"id": "{key}", "kind": "paid", "amount": {amount:>6}}}'.encode()


# Each gives what follows the request's number.
BODIES: dict[str, Callable[[random.Random], bytes]] = {
    "json": _order,
    "random": lambda rng: rng.randbytes(980),
    "tiny": _event,
    "huge": lambda rng: rng.randbytes(1_000_000),
}


class Filled(Struct, frozen=True):
    checksums: list[int]
    body_bytes: int


class Seen(Struct, frozen=True):
    numbers: list[int]
    checksums: list[int]
    first_at: float
    last_at: float
    cpu_seconds: float


async def fill(access: Access, queue: str, bodies: str, count: int) -> Filled:
    rng = random.Random(1)
    checksums: list[int] = []
    batch: list[Request] = []
    size = sent = 0
    broker = await connect(access.settings())
    try:
        blank = wires.build(b"", wires.Plain(), broker.wire)
        for number in range(count):
            body = b'{"number":%9d, ' % number + BODIES[bodies](rng)
            checksums.append(zlib.crc32(body))
            batch.append(Request(body, blank.wire, blank.native))
            size += len(body)
            if size - sent > FILL_BYTES or number == count - 1:
                await broker.publish(queue, batch)
                batch, sent = [], size
    finally:
        await broker.close()
    return Filled(checksums, size)


def consume(access: Access, queue: str, count: int, acks: bool) -> Seen:
    """Until every number has come, or nothing comes any more. Meant for a process of its own."""
    numbers: list[int] = []
    checksums: list[int] = []
    firsts: dict[int, float] = {}

    def receive(body: bytes) -> None:
        numbers.append(int(body[NUMBER]))
        checksums.append(zlib.crc32(body))
        firsts.setdefault(numbers[-1], time.monotonic())

    async def watch() -> None:
        async with AsyncExitStack() as stack:
            if access.scheme == "amqp":
                stack.push_async_callback(await _over_amqp(access, queue, receive, acks))
            else:
                stack.push_async_callback(await _over_openwire(access, queue, receive))
            began = time.monotonic()
            while len(firsts) < count:
                if time.monotonic() > next(reversed(firsts.values()), began) + STALLED:
                    break
                await asyncio.sleep(0.1)
            await asyncio.sleep(LINGER)

    cpu = time.process_time()
    asyncio.run(watch())
    times = list(firsts.values()) or [time.monotonic()]
    return Seen(numbers, checksums, times[0], times[-1], time.process_time() - cpu)


Close = Callable[[], Awaitable[None]]


async def _over_amqp(
    access: Access, queue: str, receive: Callable[[bytes], None], acks: bool
) -> Close:
    tags: list[int] = []

    def handle(delivery: Delivery) -> None:
        receive(delivery.body)
        if acks:
            if not tags:
                asyncio.get_running_loop().call_soon(acknowledge)
            tags.append(delivery.tag)

    def acknowledge() -> None:
        """All that one read brought."""
        channel.send(spec.Basic.Ack(tags[-1], multiple=True))
        tags.clear()

    settings = access.settings()
    connection = await Connection.to(settings.url[0], settings.tls, "benchmark")
    channel = connection.open_channel()
    channel.on_delivery = handle
    await channel.call(spec.Basic.Qos(prefetch_count=PREFETCH))
    await channel.call(spec.Basic.Consume(queue=queue, no_ack=not acks))
    return connection.shut


async def _over_openwire(access: Access, queue: str, receive: Callable[[bytes], None]) -> Close:
    acks: asyncio.Queue[Acknowledge] = asyncio.Queue()

    def handle(request: Request, acknowledge: Acknowledge) -> None:
        receive(request.body)
        acks.put_nowait(acknowledge)

    async def acknowledge_all() -> None:
        while True:
            await (await acks.get())()

    async def close() -> None:
        acknowledging.cancel()
        await broker.close()

    broker = await connect(access.settings())
    await broker.consume(queue, handle, PREFETCH)
    acknowledging = asyncio.create_task(acknowledge_all())
    return close
