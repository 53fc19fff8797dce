"""A service's settings, and which queues a pattern stands for."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from config.fields import ONE_OR_MORE, Name, Section
from config.units import ABOVE_ZERO, Duration, Rate
from model.names import PREFIX

# Ours, the brokers' own, Celery's control queues, and the usual names for dead letters.
_NOT_REQUESTS = re.compile(
    rf"^({re.escape(PREFIX)}|ActiveMQ\.|amq\.|federation: |stomp-subscription-|celeryev\.)"
    r"|\.pidbox$|_(error|skipped)$|DL[QX]"
    r"|(?i:(^|[^a-z])(dl[qx]|dead|poison|parking[^a-z]?lot)($|[^a-z])|dead[^a-z]?letter)"
)


class Defaults(Section):
    # A `mode:` left empty must not turn into act, nor `sites:` into any site.
    empty_means_default = False

    sla: Annotated[Duration, ABOVE_ZERO] = 0.0
    mode: Literal["act", "observe"] = "act"
    max_hops: int = Field(default=2, ge=0, le=100)
    max_rate: Annotated[Rate, ABOVE_ZERO] | None = None
    sites: Annotated[tuple[Name, ...], ONE_OR_MORE] | None = None
    stay_if: dict[str, str] = {}
    when_late: Literal["serve", "defer"] = "serve"
    dead_letters: str | None = Field(default=None, min_length=1)
    replies: Literal["relay", "stay", "ignore"] = "relay"
    echo: bool = False
    exact_waits: bool = False
    priority_boost: int = Field(default=0, ge=0, le=255)
    rescue_after: Annotated[Duration, ABOVE_ZERO] = 30.0

    @field_validator("sites")
    @classmethod
    def _not_left_empty(cls, sites: object, info: ValidationInfo) -> object:
        if sites is None and info.context:
            raise ValueError("needs a value")
        return sites


class Service(Defaults):
    sla: Annotated[Duration, ABOVE_ZERO]
    queue: str = ""

    def named(self, name: str) -> "Service":
        """With the queues that follow from its name filled in."""
        queue = self.queue or name
        dead_letters = self.dead_letters and self.dead_letters.replace("{queue}", queue)
        return self.model_copy(update={"queue": queue, "dead_letters": dead_letters})


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def holds_requests(queue: str) -> bool:
    """Going by its name. A queue that does not can still be a service, if it is named in full."""
    return not _NOT_REQUESTS.search(queue)


def resolve(services: Mapping[str, Service], queues: Iterable[str]) -> dict[str, Service]:
    """Every named service, and one for each other queue that a pattern matches."""
    named = {name: s.named(name) for name, s in services.items() if not is_pattern(name)}
    # The longest pattern wins, so that "*" hides none of the others wherever it is written.
    patterns = sorted(filter(is_pattern, services), key=len, reverse=True)
    spoken_for = named.keys() | {service.queue for service in named.values()}
    matched = {}
    for queue in sorted(set(filter(holds_requests, queues)) - spoken_for):
        if pattern := next((p for p in patterns if fnmatchcase(queue, p)), None):
            matched[queue] = services[pattern].named(queue)
    dead_letters = {service.dead_letters for service in (named | matched).values()}
    return named | {queue: s for queue, s in matched.items() if queue not in dead_letters}
