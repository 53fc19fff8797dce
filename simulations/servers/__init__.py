"""Private servers on loopback, for the demo, the tests and the benchmarks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Literal
from uuid import uuid4

from brokers import memory
from simulations.servers.base import Access, MissingServer

__all__ = ["Access", "Kind", "MissingServer", "brokers_for"]

Kind = Literal["memory", "rabbitmq", "activemq", "openwire"]


@contextmanager
def brokers_for(
    kind: Kind, sites: Sequence[str], timed: bool = False
) -> Iterator[dict[str, Access]]:
    """A broker for each site: a virtual host on one RabbitMQ node, or an ActiveMQ of its own."""
    with ExitStack() as stack:
        if kind == "memory":
            hosts = {site: f"{site}-{uuid4().hex[:8]}" for site in sites}
            for host in hosts.values():
                memory.SERVERS[host] = memory.Server()
                stack.callback(memory.SERVERS.pop, host)
            yield {site: Access("memory", 0, host) for site, host in hosts.items()}
        elif kind == "rabbitmq":
            from simulations.servers.rabbitmq import RabbitMQ

            node = stack.enter_context(RabbitMQ())
            yield {site: node.site(site) for site in sites}
        else:
            from simulations.servers.activemq import UNSYNCED, ActiveMQ

            servers = {site: ActiveMQ(extra=UNSYNCED if timed else "") for site in sites}
            for server in servers.values():
                stack.callback(server.close)
            for server in servers.values():
                server.launch()
            for server in servers.values():
                server.start()
            yield {
                site: server.stomp if kind == "activemq" else server.openwire
                for site, server in servers.items()
            }
