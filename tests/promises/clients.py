"""Applications that share no code with Shedder: pika's blocking client, and stomp.py."""

import threading
from collections import deque
from contextlib import suppress

import pika
import stomp

from tests.brokers.rabbitmq.application import Application


class Worker(threading.Thread):
    """RabbitMQ consumers on one channel. `served` holds (method, properties, body).

    There are many, because a site whose capacity is not yet known offers one place for each.
    """

    def __init__(self, url, queue, consumers=100, prefetch=1, hung=False, answer=None):
        super().__init__(daemon=True)
        self.queue, self.hung, self.answer = queue, hung, answer
        self.served, self.held, self.leaving = [], deque(), threading.Event()
        self.connection = pika.BlockingConnection(pika.URLParameters(url))
        channel = self.connection.channel()
        channel.basic_qos(prefetch_count=prefetch)
        for _ in range(consumers):
            channel.basic_consume(queue, lambda *delivery: self.held.append(delivery))

    @property
    def bodies(self):
        return [body for _, _, body in self.served]

    def run(self):
        while not self.leaving.is_set():
            self.connection.process_data_events(0.05)
            while self.held and not self.hung:
                self.serve(*self.held.popleft())
        self.connection.close()

    def serve(self, channel, method, properties, body):
        if self.answer:
            self.answer(channel, properties, body)
        channel.basic_ack(method.delivery_tag)
        self.served.append((method, properties, body))

    def leave(self):
        self.leaving.set()
        self.join()


class Rabbit(Application):
    def serve(self, queue, **options):
        worker = Worker(self.access.url, queue, **options)
        self.callback(worker.leave)
        worker.start()
        return worker

    def fill(self, queue, numbers, **properties):
        """In one transaction, which is far quicker than a confirm for each."""
        bodies = [b"%d" % number for number in numbers]
        with self.connection.channel() as channel:
            channel.tx_select()
            for body in bodies:
                channel.basic_publish(
                    "", queue, body, pika.BasicProperties(delivery_mode=2, **properties)
                )
            channel.tx_commit()
        return bodies


class Stomp(stomp.ConnectionListener):
    """`frames` holds what its subscriptions have received."""

    def __init__(self, server):
        self.frames = []
        self.connection = stomp.Connection12(
            [("127.0.0.1", server.stomp_port)], auto_decode=False, auto_content_length=False
        )
        self.connection.set_listener("", self)
        self.connection.connect(wait=True)
        self.socket = self.connection.transport.socket

    def on_message(self, frame):
        self.frames.append(frame)

    @property
    def bodies(self):
        return [frame.body for frame in self.frames]

    def send(self, queue, body, headers=(), text=False):
        """ActiveMQ makes a bytes message of a frame that states its length."""
        length = {} if text else {"content-length": len(body)}
        self.connection.send(queue, body, headers={"persistent": "true", **length, **dict(headers)})

    def serve(self, queue, consumers=1):
        for number in range(consumers):
            self.connection.subscribe(queue, f"{queue}-{number}")
        return self

    def close(self):
        with suppress(stomp.exception.StompException, OSError):
            self.connection.disconnect()
        self.connection.transport.disconnect_socket()
        self.socket.close()
