"""An operator's order, as the planner sees it."""

from typing import Literal

from msgspec import Struct

from model import Pick, Source


class Duty(Struct, frozen=True, kw_only=True):
    """One service's part of a running drain or replay."""

    id: str
    service: str
    reason: Literal["drain", "replay"] = "drain"
    source: Source = "queue"
    to: tuple[str, ...] = ()  # empty: any helper for a drain, home for a replay
    rate: float | None = None
    limit: int | None = None  # the most to move in this run
    pick: Pick | None = None


class Progress(Struct, frozen=True, kw_only=True):
    moved: int = 0  # in this run
    remaining: int | None = None  # of a drain: ready, in flight, deferred and in the outbox
    blocked: str | None = None
    finished: bool = False  # a drain has nothing left just now; a replay is over
