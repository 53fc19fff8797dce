"""What goes into the rules besides reports, and what comes out."""

from typing import Literal

from msgspec import Struct

Action = Literal["shed", "hold", "refuse", "notify"]


class Alert(Struct, frozen=True, kw_only=True):
    """A rule that is firing. With no `site` or `service` label it is about all of them."""

    name: str
    labels: dict[str, str]
    action: Action
    since: float
    share: float | None = None  # `shed 20%`
    keep: float | None = None  # leave at home what can be served within this share of the SLA
    stretch: float = 0.0  # and up to this much more, while helpers keep up with ease
    values: dict[str, float] = {}  # the figures that made it fire


class Pushed(Struct, frozen=True):
    """A value from outside, which holds for `ttl` seconds."""

    name: str
    value: float
    service: str | None
    ttl: float
