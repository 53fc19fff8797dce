"""The names of Shedder's own queues and topics."""

PREFIX = "shedder."
HEALTH = f"{PREFIX}health"


def inbox(agent: str) -> str:
    return f"{PREFIX}inbox.{agent}"


def outbox(agent: str) -> str:
    return f"{PREFIX}outbox.{agent}"


def deferred(queue: str) -> str:
    return f"{PREFIX}deferred.{queue}"


def parked(queue: str) -> str:
    return f"{PREFIX}parked.{queue}"
