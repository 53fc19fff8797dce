"""Joins sites' brokers by proxied links, and writes the settings of their agents."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from itertools import permutations
from typing import Any

from simulations.proxy import Proxy
from simulations.servers import Access


class Wan(ExitStack):
    """One link from each site to each other site's broker. In-memory brokers need none."""

    def __init__(
        self,
        brokers: Mapping[str, Access],
        rtt: Callable[[str, str], float],
        bits_per_second: float | None = None,
    ) -> None:
        super().__init__()
        self.brokers = brokers
        self.links = {
            (here, there): self.enter_context(
                Proxy(brokers[there].port, rtt(here, there), bits_per_second)
            )
            for here, there in permutations(brokers, 2)
            if brokers[there].scheme != "memory"
        }
        self._fleet_key = secrets.token_hex(32)

    @property
    def total_bytes(self) -> int:
        return sum(link.total_bytes for link in self.links.values())

    def peers(self, site: str) -> dict[str, Access]:
        """The other sites' brokers, as `site` reaches them."""
        return {
            peer: access.via(self.links[site, peer].port) if self.links else access
            for peer, access in self.brokers.items()
            if peer != site
        }

    def site_yaml(self, site: str) -> dict[str, Any]:
        """The part of site.yaml that says where the site is in this fleet."""
        return {
            "site": site,
            "broker": self.brokers[site].section(),
            "peers": {peer: access.url for peer, access in self.peers(site).items()},
            "fleet_key": self._fleet_key,
        }
