from brokers.activemq import line
from model import Request
from tests.brokers.activemq.moves import PLENTY


async def test_heartbeats_do_not_corrupt_a_busy_connection(join, home, queue, monkeypatch):
    monkeypatch.setattr(line, "BEAT", 0.001)
    monkeypatch.setattr(line, "SILENT_BEATS", 60_000)
    broker = await join(home, "openwire", queue)
    bodies = [b"%1000d" % number for number in range(5000)]
    await broker.publish(queue, [Request(body) for body in bodies])
    taken = []
    while len(taken) < len(bodies):
        batch = await broker.take(queue, 500, PLENTY)
        await batch.commit(queue, [])
        taken += [request.body for request in batch.requests]
    assert taken == bodies
