import msgspec
from msgspec.structs import replace

from brokers import wires
from model import Request
from tests.waiting import until

PLENTY = 2**26
MARKS = {"shed": True, "shed_hops": 1, "shed_origin": "home"}


def numbered(count, size=0, **fields):
    return [Request(str(number).encode().ljust(size), **fields) for number in range(count)]


async def sample(broker, queue):
    return (await broker.sample([queue]))[queue]


async def shows(broker, queue, **figures):
    async def seen():
        found = await sample(broker, queue)
        return all(getattr(found, name) == value for name, value in figures.items())

    await until(seen)


async def empty(broker, queue, **options):
    batch = await broker.take(queue, 100_000, PLENTY, **options)
    await batch.commit(queue, [])
    return batch.requests


async def move(source, target, queue):
    """Move what may move, through the encoding of a parcel. Say why the others stayed."""
    batch = await source.take(queue, 1000, PLENTY)
    stay = {
        index: why
        for index, request in enumerate(batch.requests)
        if (why := wires.obstacle(request, target.wire))
    }
    going = [replace(r, marks=MARKS) for i, r in enumerate(batch.requests) if i not in stay]
    parcel = msgspec.msgpack.encode(going)
    await batch.commit(queue, [], hand_back=stay)
    await target.publish(queue, msgspec.msgpack.decode(parcel, type=list[Request]))
    return list(stay.values())
