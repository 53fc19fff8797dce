"""An application's view of one virtual host, through pika's own client."""

import warnings
from contextlib import AsyncExitStack
from uuid import uuid4

import pika

from brokers.connect import connect
from model import Request
from tests.waiting import until

PLENTY = 2**24


class Application(AsyncExitStack):
    def __init__(self, server, vhost=None):
        super().__init__()
        self.server, self.vhost = server, vhost or f"test-{uuid4().hex[:8]}"
        self.access = server.site(self.vhost)
        url = f"amqp://admin:{server.password}@127.0.0.1:{server.port}/{self.vhost}?heartbeat=0"
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.connection = pika.BlockingConnection(pika.URLParameters(url))
        self.callback(self.disconnect)
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()

    def disconnect(self):
        if self.connection.is_open:
            self.connection.close()

    async def agent(self, access=None):
        broker = await connect((access or self.access).settings())
        self.push_async_callback(broker.close)
        return broker

    def queue(self, kind="classic", name=None, **arguments):
        name = name or f"orders-{uuid4().hex[:8]}"
        arguments = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
        self.channel.queue_declare(name, durable=True, arguments={"x-queue-type": kind} | arguments)
        return name

    def policy(self, pattern, **definition):
        definition = {key.replace("_", "-"): value for key, value in definition.items()}
        body = {"pattern": pattern, "definition": definition, "apply-to": "queues"}
        self.server.api("PUT", f"policies/{self.vhost}/house-rule", body)

    def send(self, queue, body=b"", exchange="", **properties):
        self.channel.basic_publish(exchange, queue, body, pika.BasicProperties(**properties))

    def depth(self, queue):
        return self.channel.queue_declare(queue, passive=True).method.message_count

    async def holds(self, queue, depth):
        await until(lambda: self.depth(queue) == depth)

    def get(self, queue):
        return self.channel.basic_get(queue, auto_ack=True)

    def bodies(self, queue):
        return [self.get(queue)[2] for _ in range(self.depth(queue))]


def requests(*bodies):
    return [Request(body) for body in bodies]


async def move(broker, source, target, change=lambda request: request, **options):
    batch = await broker.take(source, 100, PLENTY, **options)
    await batch.commit(target, [change(request) for request in batch.requests])
    return batch.requests


async def sample(broker, queue, ready=lambda sample: True):
    """The first sample that is `ready`."""

    async def look():
        seen = (await broker.sample([queue]))[queue]
        return ready(seen) and seen

    return await until(look)
