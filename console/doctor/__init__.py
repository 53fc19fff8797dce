"""Checks of a live set-up. They take and send nothing, and create only the agent's own outbox."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    level: Literal["problem", "warning"]  # a problem stops Shedder from keeping a promise
    what: str
    cure: str
