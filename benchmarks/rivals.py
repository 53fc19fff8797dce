"""The brokers' own movers, set up on a lane."""

import re
from collections.abc import Mapping
from xml.sax.saxutils import quoteattr

from benchmarks.estate import Lane
from simulations.servers import Access
from simulations.servers.activemq import ActiveMQ
from simulations.servers.rabbitmq import RabbitMQ

# Lets a request go back to a broker that it came from. Stock, it stays stuck where it is.
REPLAY = """
<policyEntry queue={queues} enableAudit="false">
  <networkBridgeFilterFactory>
    <conditionalNetworkBridgeFilterFactory replayWhenNoConsumers="true"/>
  </networkBridgeFilterFactory>
</policyEntry>"""

CONNECTOR = """
<networkConnector {attributes}>
  <dynamicallyIncludedDestinations><queue physicalName={queues}/></dynamicallyIncludedDestinations>
</networkConnector>"""


def _put(home: Access, kind: str, name: str, body: object) -> None:
    assert isinstance(home.server, RabbitMQ)
    home.server.api("PUT", f"{kind}{home.path}/{name}", body)


def _apply(home: Access, queue: str, definition: Mapping[str, object]) -> None:
    policy = {"pattern": f"^{re.escape(queue)}$", "apply-to": "queues", "definition": definition}
    _put(home, "policies", queue, policy)


def federate(lane: Lane, site: str, service: str, peers: list[str], **tuning: object) -> None:
    """RabbitMQ's federated queues: when its consumers are idle, the site pulls from its peers."""
    home = lane.brokers[site]
    for peer in peers:
        upstream = {"uri": lane.wan.peers(site)[peer].url} | tuning
        _put(home, "parameters/federation-upstream", peer, {"value": upstream})
    upstreams = [{"upstream": peer} for peer in peers]
    _put(home, "parameters/federation-upstream-set", service, {"value": upstreams})
    _apply(home, lane.prefix + service, {"federation-upstream-set": service})


def shovel(lane: Lane, site: str, source: str, peer: str, target: str, **tuning: object) -> None:
    """RabbitMQ's Shovel, which by default acknowledges once the far end has confirmed."""
    home = lane.brokers[site]
    route = {
        "src-uri": f"amqp://{home.path}",  # within the node, with no socket
        "src-queue": source,
        "dest-uri": lane.wan.peers(site)[peer].url,
        "dest-queue": target,
    }
    _put(home, "parameters/shovel", f"{source}-to-{peer}", {"value": route | tuning})


def expire_and_shovel(
    lane: Lane, site: str, service: str, peers: list[str], ttl: float, **tuning: object
) -> None:
    """What waits for `ttl` seconds is dead-lettered, and shovels share it among the peers."""
    queue = lane.prefix + service
    overflow = f"{queue}.overflow"
    expiry = {
        "message-ttl": round(ttl * 1000),
        "dead-letter-exchange": "",
        "dead-letter-routing-key": overflow,
    }
    _apply(lane.brokers[site], queue, expiry)
    for peer in peers:
        shovel(lane, site, overflow, peer, queue, **tuning)


def network(lane: Lane, site: str, replay: bool = False, **tuning: str) -> None:
    """ActiveMQ's network of brokers. Call it before the brokers start."""
    server = lane.brokers[site].server
    assert isinstance(server, ActiveMQ)
    queues = quoteattr(f"{lane.prefix}>")
    # A broker has one such element, which all lanes share.
    before, _, connectors = server.extra.partition("<networkConnectors>")
    connectors = connectors.removesuffix("</networkConnectors>")
    for peer, access in lane.wan.peers(site).items():
        keys = {
            "name": f"{lane.name}-to-{peer}",
            "uri": f"static:({access.url})?useExponentialBackOff=false",
        }
        attributes = " ".join(f"{key}={quoteattr(text)}" for key, text in (keys | tuning).items())
        connectors += CONNECTOR.format(attributes=attributes, queues=queues)
    server.extra = f"{before}<networkConnectors>{connectors}</networkConnectors>"
    if replay:
        server.policies += REPLAY.format(queues=queues)
