"""What `shedder doctor` cannot see through the port: tags, policies and dead-lettering."""

from collections.abc import Mapping, Sequence

from brokers.rabbitmq.management import Management
from brokers.rabbitmq.queues import danger
from brokers.rabbitmq.wear import marker
from config.settings import Service


async def findings(
    management: Management, services: Mapping[str, Service], own: Sequence[str]
) -> list[tuple[str, str]]:
    """What is wrong, and the cure."""
    queues = await management.facts.current()
    if queues is None:
        cure = (
            "enable the rabbitmq_management plugin, set broker.management to its address, "
            "and give our user the monitoring tag"
        )
        return [(str(management.facts.problem), cure)]
    found = []
    if await management.nodes.current() is None:
        found.append(
            (
                f"memory and disk use are unknown: {management.nodes.problem}",
                "give our user the monitoring tag",
            )
        )
    for queue in own:
        if (facts := queues.get(queue)) and (harm := danger(facts)):
            found.append(
                (
                    f"{queue} has {harm}, so it could lose requests",
                    f"narrow policy {facts.policy} so that it does not match ^shedder\\.",
                )
            )
    for service in services.values():
        facts = queues.get(service.queue)
        if facts and service.dead_letters and not facts.dead_letters:
            found.append(
                (
                    f"{service.queue} has no dead-letter exchange, so what expires is dropped",
                    f"give it a dead-letter-exchange that routes to {service.dead_letters}",
                )
            )
        if marker(service.queue) in queues:
            found.append(
                (
                    f"a request in {service.queue} cannot move and is near its delivery limit",
                    f"once it has been served, delete {marker(service.queue)}",
                )
            )
    return found
