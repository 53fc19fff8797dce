"""ActiveMQ's destinations and selectors."""

import re
from typing import Literal, cast

Kind = Literal["queue", "topic", "temp-queue", "temp-topic"]

_QUALIFIED = re.compile(r"(queue|topic|temp-queue|temp-topic)://(.*)", re.DOTALL)
# To the broker these are lists, wildcards and options, and it trims names.
_NOT_ONE_NAME = re.compile(r"[,*>?\x00-\x1f]|^\s|\s$|^$")

GROUPED = "JMSXGroupID IS NOT NULL"
NOTHING = "FALSE"


def split(address: str) -> tuple[Kind, str]:
    found = _QUALIFIED.fullmatch(address)
    return (cast(Kind, found[1]), found[2]) if found else ("queue", address)


def join(kind: str, name: str) -> str:
    return name if kind == "queue" and "://" not in name else f"{kind}://{name}"


def is_one_name(name: str) -> bool:
    return not _NOT_ONE_NAME.search(name)


def dead_letters_of(queue: str | None) -> str | None:
    """In a selector, JMSDestination is where a dead letter was first sent."""
    if queue is None:
        return None
    quoted = queue.replace("'", "''")
    return f"JMSDestination = 'queue://{quoted}'"


def takeable(dead_from: str | None) -> str:
    """Never a grouped message: its whole group would stick to us, and lose its order."""
    return " AND ".join(filter(None, ("JMSXGroupID IS NULL", dead_letters_of(dead_from))))
