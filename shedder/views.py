"""What an agent tells those who ask. Times are epoch seconds, and ages are seconds."""

from typing import Literal

from msgspec import Struct

from model import LinkQuality, Report


class Unavailable(Exception):
    """It cannot be done now: the agent is a standby, or its broker or state is out of reach."""


class Invalid(Exception):
    """The request names something that does not exist, or asks for the impossible."""


class Conflict(Exception):
    """The request clashes with something that is already under way."""


class NotFound(Exception):
    """There is no drain or replay with that id."""


class AgentView(Struct, frozen=True, kw_only=True):
    """The latest of one agent's reports."""

    report: Report
    age: float
    stale: bool


class PeerView(Struct, frozen=True, kw_only=True):
    site: str
    connected: bool  # to its broker
    problem: str | None
    link: LinkQuality
    discovered: bool = False


class Pause(Struct, frozen=True, kw_only=True):
    """The latest order to pause or to resume."""

    paused: bool
    at: float
    reason: str
    by: str  # the site where it was given
    fleet: bool = False


class Fleet(Struct, frozen=True, kw_only=True):
    site: str
    agent: str
    standby: bool
    pause: Pause | None  # set while this site is paused
    problems: list[str]  # this agent's own: broker, state, settings
    agents: list[AgentView]  # this one too
    peers: list[PeerView]


class Reloaded(Struct, frozen=True, kw_only=True):
    at: float
    changed: tuple[str, ...] = ()  # top-level keys now in force
    needs_restart: tuple[str, ...] = ()  # changed in the file, but not in force
    error: str | None = None  # why nothing was changed


class Change(Struct, frozen=True, kw_only=True):
    """One line of the audit trail."""

    at: float
    action: str
    detail: str
    reason: str = ""


class SetAside(Struct, frozen=True, kw_only=True):
    """A parked or dead-lettered request, without its body."""

    id: str | None
    reason: str
    age: float | None
    size: int
    hops: int


class Listing(Struct, frozen=True, kw_only=True):
    """The head of one queue of parked or dead-lettered requests."""

    service: str
    source: Literal["parked", "dead_letters"]
    queue: str
    count: int | None  # in the whole queue
    requests: list[SetAside]
    problem: str | None = None  # why they cannot be listed


class Nearby(Struct, frozen=True, kw_only=True):
    """A site that a producer could send to."""

    site: str
    room: int | None
    wait: float | None
    rtt: float | None
