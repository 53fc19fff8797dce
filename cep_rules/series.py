"""Every series that rules can name, and what it means."""

from typing import NamedTuple


class Family(NamedTuple):
    """Series that arrive together and share their labels."""

    labels: tuple[str, ...]
    meanings: dict[str, str]


# A series of its own for the rise of each running total, so that events can be summed.
RISES = {"echo_breach": "echo_breaches", "sla_miss": "sla_misses"}

SERVICE = Family(
    ("site", "service"),
    {
        "sla": "The longest acceptable wait, in seconds",
        "wait": "Seconds: the larger of the first request's age and depth / capacity",
        "depth": "Requests ready in the queue",
        "bytes": "Size of the backlog",
        "in_flight": "Requests with a consumer and not yet acknowledged",
        "consumers": "Consumers of the queue, without Shedder's own",
        "arrival_rate": "Requests a second from producers, without what other sites sent",
        "service_rate": "Requests served a second",
        "capacity": "Requests a second that the consumers could serve",
        "expiry_rate": "Requests that expire, a second",
        "redelivery_rate": "Requests delivered again, a second",
        "room": "How many more requests the site could serve in time",
        "dead_letters": "Requests in the dead-letter queue",
        "deferred": "Late requests that have stepped aside",
        "deferred_age": "Age of the oldest deferred request, in seconds",
        "parked": "Requests set aside for a person to look at",
        "outbox": "Requests taken and awaiting a receipt",
        "echo_latency": "Seconds that the latest echo event took",
        "echo_breaches": "Echo events not answered within the SLA, since the agent started",
        "sla_misses": "Requests served late since the agent started, where exact waits are on",
        "draining": "1 while the service is being drained",
        "observing": "1 in observe mode",
        "auto_ack": "1 while a RabbitMQ consumer uses auto-ack",
        "echo_breach": "The rise of echo_breaches since the previous report",
        "sla_miss": "The rise of sla_misses since the previous report",
    },
)
SITE = Family(
    ("site",),
    {
        "broker_memory": "Share of the broker's memory limit in use, 0 to 1",
        "broker_disk": "Share of the broker's disk limit in use, 0 to 1",
        "broker_alarm": "1 while the broker blocks publishers",
        "cpu": "Share of the agent's host's CPU in use, 0 to 1",
        "connected": "1 while the agent is connected to its own broker",
        "paused": "1 while an operator has paused the agent",
        "report_every": "Seconds between the site's reports",
    },
)
SILENCE = Family(
    ("site",),
    {
        "silence": "Seconds since the site's last report; outlives the site's other series",
        "missed_reports": "How many reports were due in that time",
    },
)
LINK = Family(
    ("site", "peer"),
    {
        "link_rtt": "Round trip from this site to the peer, in seconds",
        "link_jitter": "Variation of the round trip, in seconds",
        "link_loss": "Share of the peer's reports that did not arrive, 0 to 1",
        "link_throughput": "Bytes a second that the link has carried",
        "link_clock_offset": "The peer's wall clock minus this site's, in seconds",
    },
)

SERIES = {name: family for family in (SERVICE, SITE, SILENCE, LINK) for name in family.meanings}
