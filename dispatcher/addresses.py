"""Reply addresses. A proxy queue's name spells out the way back, so nothing else is stored."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple

from brokers.activemq.addresses import is_one_name, split
from model import Member, names

PROXY = f"{names.PREFIX}reply."
LONGEST_NAME = 255


class WayBack(NamedTuple):
    address: str  # as the requester wrote it
    via: tuple[tuple[str, str], ...] = ()  # site and agent, the requester's first

    @classmethod
    def read(cls, address: str) -> "WayBack":
        if address.startswith(PROXY):
            code = address.rpartition(".")[2]
            try:
                stops, original = urlsafe_b64decode(code + "==").decode().split(" ", 1)
                pairs = (stop.split("/") for stop in stops.split(","))
                return cls(original, tuple((site, agent) for site, agent in pairs))
            except ValueError:
                pass  # not a name that we made
        return cls(address)

    def through(self, member: Member) -> "WayBack":
        stop = member.site, member.agent
        return self if stop in self.via else WayBack(self.address, (*self.via, stop))

    def starts_at(self, member: Member) -> bool:
        return self.via[0][0] == member.site

    def name_at(self, member: Member) -> str:
        """The address at that site: the requester's own if it is there, or else a proxy."""
        sites = [site for site, _ in self.via]
        via = self.via[: sites.index(member.site)] if member.site in sites else self.via
        return WayBack(self.address, via).proxy_of(member.agent) if via else self.address

    def proxy_of(self, agent: str) -> str:
        spelt = ",".join(map("/".join, self.via)) + " " + self.address
        return f"{PROXY}{agent}.{urlsafe_b64encode(spelt.encode()).decode().rstrip('=')}"


def relayed(address: str, sender: Member, helper: Member) -> str:
    """What a reply address at the sender's site becomes at the helper's."""
    return WayBack.read(address).through(sender).name_at(helper)


def is_one_destination(address: str) -> bool:
    """On ActiveMQ. A list or a wildcard takes replies from a consumer, but not from the relay."""
    return is_one_name(split(address)[1])


def is_proxy_of(address: str, agent: str) -> bool:
    return address.rpartition(".")[0] == PROXY + agent and bool(WayBack.read(address).via)
