"""What `shedder doctor` cannot see through the port: rights, policies and dead-lettering."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from pika import spec

from brokers.rabbitmq.channel import NOT_ALLOWED, Channel, Rejected
from brokers.rabbitmq.facts import consumers_by_queue
from brokers.rabbitmq.management import Management
from brokers.rabbitmq.queues import danger
from brokers.rabbitmq.wear import marker
from config.settings import Service


async def findings(
    management: Management,
    open_channel: Callable[[], Awaitable[Channel]],
    services: Mapping[str, Service],
    own: Sequence[str],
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
    named = {queue for s in services.values() for queue in (s.queue, s.dead_letters) if queue}
    for queue in sorted(named & queues.keys()):
        if refused := await _unreadable(await open_channel(), queue):
            found.append((refused, f"add {queue} to our user's rights, as in docs/rabbitmq.md"))
    found += [
        (
            f"a consumer of {queue} uses automatic acknowledgement, which ignores its prefetch: "
            "a backlog waits inside it, where no wait is seen and no drain can count it",
            "have it acknowledge each request once it is served",
        )
        for queue in await _acknowledged_on_delivery(management, services)
    ]
    return found


async def _unreadable(channel: Channel, queue: str) -> str | None:
    """The broker checks the right before it rejects this priority, so nothing is delivered."""
    try:
        await channel.call(spec.Basic.Consume(queue=queue, arguments={"x-priority": "none"}))
    except Rejected as error:
        if error.code == NOT_ALLOWED:
            return str(error)
    finally:
        channel.close()
    return None


async def _acknowledged_on_delivery(
    management: Management, services: Mapping[str, Service]
) -> list[str]:
    consumers = consumers_by_queue(await management.consumers.current() or ())
    automatic = {queue for queue, its in consumers.items() if its.auto_ack}
    return [each.queue for each in services.values() if each.queue in automatic]
