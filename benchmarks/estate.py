"""Real brokers, shared by several ways of moving requests. Each way has a lane of its own."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.fleet import start_together
from brokers.connect import connect
from simulations.load import ensure_queue
from simulations.servers import Access
from simulations.servers.activemq import UNSYNCED, ActiveMQ
from simulations.servers.rabbitmq import RabbitMQ
from simulations.wan import Wan

KINDS = ("rabbitmq", "activemq", "openwire")
PLUGINS = ("rabbitmq_shovel", "rabbitmq_federation")
# Nothing expires here, and the sweep can swap pages of a queue under any consumer.
NO_SWEEP = '<policyEntry queue=">" expireMessagesPeriod="0"/>'


def portable(access: Access) -> Access:
    """Fit to pass to another process."""
    return replace(access, server=None)


@dataclass(frozen=True)
class Lane:
    """Its queues start with `prefix`. On RabbitMQ it also has virtual hosts of its own."""

    name: str
    brokers: dict[str, Access]  # as producers and consumers reach them
    wan: Wan

    @property
    def prefix(self) -> str:
        # Names that start with "shedder." are reserved.
        return f"via-{self.name}."

    def site_yaml(self, site: str, services: dict[str, dict[str, Any]]) -> dict[str, Any]:
        own = {name: keys | {"queue": self.prefix + name} for name, keys in services.items()}
        return self.wan.site_yaml(site) | {"agent": self.name, "services": own}

    def declare(self, places: Iterable[tuple[str, str]]) -> None:
        """Make sure of each site's queue for a service."""

        async def declare_all() -> None:
            for site, service in places:
                broker = await connect(self.brokers[site].settings())
                await ensure_queue(broker, self.prefix + service)
                await broker.close()

        asyncio.run(declare_all())


class Estate(ExitStack):
    """One RabbitMQ node, or an ActiveMQ for each site. Lay out the lanes, then `start`."""

    def __init__(self, kind: str, sites: Sequence[str]) -> None:
        super().__init__()
        self._kind = kind
        self._sites = sites
        self._node: RabbitMQ | None = None
        self._servers: dict[str, ActiveMQ] = {}
        if kind == "rabbitmq":
            self._node = self.enter_context(RabbitMQ(PLUGINS))
        else:
            for site in sites:
                self._servers[site] = ActiveMQ(site, policies=NO_SWEEP, extra=UNSYNCED)
                self.callback(self._servers[site].close)

    def lane(
        self,
        name: str,
        rtt: Callable[[str, str], float],
        bits_per_second: float | None,
        *,
        agents: bool,
    ) -> Lane:
        """Without `agents`, the WAN is for the brokers themselves, and speaks their protocol."""
        if self._node:
            brokers = native = {site: self._node.site(f"{name}-{site}") for site in self._sites}
        else:
            brokers = native = {site: server.openwire for site, server in self._servers.items()}
            if self._kind == "activemq":
                brokers = {site: server.stomp for site, server in self._servers.items()}
        wan = Wan(brokers if agents else native, rtt, bits_per_second)
        return Lane(name, brokers, self.enter_context(wan))

    def start(self) -> None:
        start_together(list(self._servers.values()))
