"""Drives Jms.java, the independent judge of what a JMS application sends and receives."""

import asyncio
import subprocess
from contextlib import contextmanager
from pathlib import Path

from simulations.servers.activemq import HOME
from simulations.servers.base import program

BODIES = ["text", "bytes", "map", "object", "stream"]
EVERY_KIND = [
    *BODIES,
    *(f"compressed-{name}" for name in BODIES),
    *("bare", "null-text", "empty-text", "empty-bytes"),
    *("transient", "headers", "properties", "number"),
]


class Jms:
    """Each method takes an `ActiveMQ` server. A message is a dict; properties start with a dot."""

    def __init__(self, process):
        self._process = process

    async def send(self, server, queue, names):
        return _messages(await self._call("send", server, queue, ",".join(names)))

    async def receive(self, server, queue, count, *selector):
        return _messages(await self._call("receive", server, queue, count, *selector))

    async def subscribe(self, server, queue):
        """An idle consumer, which fills its prefetch. The name may carry `?consumer.` options."""
        await self._call("subscribe", server, queue)

    async def ask(self, server, queue, *reply_queue):
        """Send a request whose reply is selected by its message id."""
        await self._call("ask", server, queue, *reply_queue)

    async def serve(self, server, queue):
        await self._call("serve", server, queue)

    async def answered(self, server, queue, body="answer Integer:42"):
        return await self._call("answer", server, queue) == [body]

    def disconnect(self):
        self._exchange("disconnect")

    async def _call(self, command, server, *words):
        return await asyncio.to_thread(self._exchange, command, server.openwire.url, *words)

    def _exchange(self, *words):
        print(*words, sep="\t", file=self._process.stdin, flush=True)
        lines = []
        while (line := self._process.stdout.readline()) != ".\n":
            assert line, "the Java client has stopped"
            lines.append(line.removesuffix("\n"))
        assert not any(line.startswith("!") for line in lines), lines[-1]
        return lines


@contextmanager
def jms_client():
    quick = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
    command = [
        program("java"),
        *quick,
        "-cp",
        f"{HOME}/lib/*:/usr/share/java/slf4j-nop.jar",
        Path(__file__).with_name("Jms.java"),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield Jms(process)
        finally:
            process.kill()


def assert_unchanged(sent, arrived, slack_ms=30_000):
    """All but the marks. A request's life stands still while it is between brokers."""
    by_name = {message[".specimen"]: message for message in arrived}
    assert len(by_name) == len(arrived) == len(sent)
    for before in sent:
        after = {k: v for k, v in by_name[before[".specimen"]].items() if not k.startswith(".shed")}
        assert abs(int(after["expires"]) - int(before["expires"])) <= slack_ms
        changed = (after | {"expires": before["expires"]}).items() ^ before.items()
        assert not changed, f"{before['.specimen']}: {sorted(changed)}"


def _messages(lines):
    return [dict(field.split("=", 1) for field in line.split("\t")) for line in lines]
