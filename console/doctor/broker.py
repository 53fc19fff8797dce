"""Looks at this site's broker and queues, and tries each peer's broker."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Protocol, runtime_checkable

from brokers.connect import connect
from brokers.port import Broker, BrokerError, Refused
from config import Service, Settings, did_you_mean
from config.services import holds_requests, is_pattern
from config.settings import BrokerSettings
from console.doctor import Finding
from model import Sample, names

LARGE_PREFETCH = 250
_PERMIT = "Set up the broker and this login as in docs/rabbitmq.md or docs/activemq.md."
_CHECK_ADDRESS = "Check the address, the login, the certificates and the firewall"


@runtime_checkable
class Examinable(Protocol):
    async def findings(
        self, services: Mapping[str, Service], own: Sequence[str]
    ) -> list[tuple[str, str]]:
        """What only this kind of broker can get wrong, each with its cure."""


async def connect_any(settings: BrokerSettings) -> Broker:
    """The first address that answers."""
    for endpoint in settings.url[:-1]:
        with suppress(BrokerError):
            return await connect(settings, endpoint)
    return await connect(settings, settings.url[-1])


async def examine_brokers(settings: Settings) -> list[Finding]:
    checks = [_home(settings), *(_peer(site, peer) for site, peer in settings.peers.items())]
    return [finding for found in await asyncio.gather(*checks) for finding in found]


async def _peer(site: str, settings: BrokerSettings) -> list[Finding]:
    try:
        await (await connect_any(settings)).close()
    except BrokerError as error:
        what = f"Cannot connect to {site}'s broker: {error}"
        return [Finding("problem", what, f"{_CHECK_ADDRESS} for `peers.{site}`.")]
    return []


async def _home(settings: Settings) -> list[Finding]:
    try:
        broker = await connect_any(settings.broker)
    except BrokerError as error:
        what = f"Cannot connect to this site's broker: {error}"
        return [Finding("problem", what, f"{_CHECK_ADDRESS} for `broker`.")]
    findings: list[Finding] = []
    try:
        await _examine(settings, broker, findings)
    except BrokerError as error:
        what = f"The broker would not answer: {error}"
        findings.append(Finding("problem", what, _PERMIT))
    finally:
        await broker.close()
    return findings


async def _examine(settings: Settings, broker: Broker, findings: list[Finding]) -> None:
    queues: list[str] = []
    # Without a list, the named services can still be checked; `findings` says why there is none.
    with suppress(BrokerError):
        queues = await broker.queues()
    services = settings.resolve(queues)
    outbox = names.outbox(settings.agent)
    own = [outbox]
    own += [name(s.queue) for s in services.values() for name in (names.parked, names.deferred)]
    if isinstance(broker, Examinable):
        findings += [
            Finding("problem", what, f"{cure[:1].upper()}{cure[1:]}")
            for what, cure in await broker.findings(services, own)
        ]
    findings += await _permissions(broker, outbox)
    findings += [
        Finding("warning", f"No queue matches '{pattern}'.", "Correct the pattern, or remove it.")
        for pattern in filter(is_pattern, settings.services)
        if not any(fnmatchcase(service.queue, pattern) for service in services.values())
    ]
    if alarm := (await broker.health()).alarm:
        cure = "Free memory or disk on the broker. Until then this site takes no work from others."
        findings.append(Finding("problem", f"The broker is blocking publishers: {alarm}", cure))
    watched = {queue for s in services.values() for queue in (s.queue, s.dead_letters) if queue}
    samples = await broker.sample([outbox, *sorted(watched)])
    if (samples[outbox].max_length, samples[outbox].max_bytes) != (None, None):
        what = f"A policy caps {outbox}, so moving stops whenever that is full."
        findings.append(Finding("warning", what, f"Keep the policy off '{names.PREFIX}' queues."))
    for name, service in services.items():
        findings += examine_queue(name, service, samples, queues)
    findings += _shared_dead_letters(services)
    unexplained = {s.problem for s in samples.values() if not (s.missing or s.auto_ack)}
    findings += [
        Finding("warning", f"Some figures are unknown: {problem}", _PERMIT)
        for problem in sorted(filter(None, unexplained))
    ]


async def _permissions(broker: Broker, outbox: str) -> list[Finding]:
    """Brokers show permissions only to administrators, so try what an agent does first."""
    attempts = {
        "listen for reports": partial(broker.listen, names.HEALTH, lambda _: None),
        "declare the outbox": partial(broker.declare, outbox),
    }
    findings = []
    for what, attempt in attempts.items():
        try:
            await attempt()
        except Refused as refusal:
            findings.append(Finding("problem", f"Cannot {what}: {refusal}", _PERMIT))
    return findings


def examine_queue(
    name: str, service: Service, samples: Mapping[str, Sample], queues: list[str]
) -> Iterator[Finding]:
    sample = samples[service.queue]
    if sample.missing:
        yield Finding(
            "problem",
            f"{name}: there is no queue '{service.queue}'{did_you_mean(service.queue, queues)}",
            "Correct `queue`, or create the queue. Shedder never creates a service's queue.",
        )
        return
    if sample.ordered:
        yield Finding(
            "problem",
            f"{name}: its requests stay at home, because order matters: {sample.ordered}",
            "Use ordinary competing consumers, or leave this queue out of `services`.",
        )
    if sample.consumers == 0:
        yield Finding(
            "warning",
            f"{name}: it has no consumers here, so this site cannot help with it.",
            "Start its consumers.",
        )
    if sample.prefetch == 0 or (sample.prefetch or 0) >= LARGE_PREFETCH:
        yield Finding(
            "problem",
            f"{name}: a consumer's prefetch is {sample.prefetch or 'unlimited'}. A backlog waits "
            "inside that consumer, from where it cannot move.",
            "Lower it to what one consumer serves in a tenth of the SLA: basic.qos on RabbitMQ; "
            "jms.prefetchPolicy.queuePrefetch or activemq.prefetchSize on ActiveMQ. It limits "
            "only a consumer that acknowledges each request after serving it.",
        )
    if service.dead_letters and samples[service.dead_letters].missing:
        yield Finding(
            "warning",
            f"{name}: there is no queue '{service.dead_letters}' for its dead letters"
            + did_you_mean(service.dead_letters, [q for q in queues if not holds_requests(q)]),
            "Correct `dead_letters`, or create the queue. ActiveMQ creates it on first use.",
        )


def _shared_dead_letters(services: Mapping[str, Service]) -> Iterator[Finding]:
    for queue, count in Counter(service.dead_letters for service in services.values()).items():
        if queue and count > 1:
            yield Finding(
                "warning",
                f"{count} services share the dead-letter queue '{queue}', where one's dead "
                "letters can block another's.",
                "Give each its own: a dead-letter-routing-key for each queue on RabbitMQ, or "
                "individualDeadLetterStrategy on ActiveMQ.",
            )
