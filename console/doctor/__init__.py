"""Checks of a live set-up. None of them takes, sends or creates anything."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    level: Literal["problem", "warning"]  # a problem stops Shedder from keeping a promise
    what: str
    cure: str
