"""What `shedder doctor` can learn of a broker's set-up without changing it."""

from collections.abc import Mapping

from brokers.activemq.session import Session
from brokers.activemq.statistics import Statistics, figure
from brokers.port import Refused
from config.settings import Service

SHARED_DEAD_LETTERS = "ActiveMQ.DLQ"
OWN_DEAD_LETTERS = (
    'give the queue a policyEntry with expireMessagesPeriod="1000" and '
    '<individualDeadLetterStrategy queuePrefix="DLQ." processNonPersistent="true"/>'
)
PERMISSIONS = "grant the permissions listed in docs/activemq.md"


async def findings(
    session: Session, statistics: Statistics, services: Mapping[str, Service]
) -> list[tuple[str, str]]:
    """Each is what is wrong, and its cure."""
    try:
        queues = (await statistics.read([">"])).queues
    except Refused as refusal:
        wrong, _, cure = str(refusal).partition(": add ")
        return [(wrong, f"add {cure}" if cure else PERMISSIONS)]
    found = []
    for name, service in services.items():
        if service.queue not in queues:
            continue
        try:
            await session.browse(service.queue, 1, None)
        except Refused as refusal:
            found.append((f"{name}: {refusal}", PERMISSIONS))
        if service.dead_letters == SHARED_DEAD_LETTERS:
            wrong = f"{name}: other queues' dead letters in {SHARED_DEAD_LETTERS} can hide its own"
            found.append((wrong, OWN_DEAD_LETTERS))
        elif (
            service.dead_letters
            and service.dead_letters not in queues
            and figure(queues[service.queue], "expiredCount")
        ):
            wrong = f"{name}: requests have expired, but none reached {service.dead_letters}"
            found.append((wrong, OWN_DEAD_LETTERS))
    return found
