"""Picks the adapter for a URL's scheme."""

from importlib import import_module

from brokers.port import Broker
from config.settings import BrokerSettings, Endpoint
from model import Wire

WIRES: dict[str, Wire] = {
    "memory": "plain",
    "amqp": "amqp",
    "amqps": "amqp",
    "stomp": "stomp",
    "stomp+ssl": "stomp",
    "tcp": "openwire",
    "ssl": "openwire",
}

# Imported on use, so that an agent loads only the clients that it needs.
_ADAPTERS: dict[Wire, str] = {
    "plain": "brokers.memory",
    "amqp": "brokers.rabbitmq.adapter",
    "stomp": "brokers.activemq.stomp.adapter",
    "openwire": "brokers.activemq.openwire.adapter",
}


async def connect(settings: BrokerSettings, endpoint: Endpoint | None = None) -> Broker:
    """One try at one address, by default the first."""
    endpoint = endpoint or settings.url[0]
    adapter = import_module(_ADAPTERS[WIRES[endpoint.scheme]])
    broker: Broker = await adapter.connect(settings, endpoint)
    return broker
