"""Messages that were turned down, counted by sender and reason."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

log = logging.getLogger(__name__)

Cause = Literal[
    "malformed",
    "unknown_version",
    "wrong_key",
    "forged",
    "misaddressed",
    "too_big",
    "untrusted",
    "not_allowed",
    "replayed",
    "late",
]

KEPT = 200
CURRENT_FOR = 60.0
# Resends and restarts cause these in a healthy fleet.
ORDINARY = ("replayed", "late")


class Rejected(Exception):
    """A message that must have no effect. `site` is who it claims to come from."""

    def __init__(self, cause: Cause, detail: str, site: str = "") -> None:
        super().__init__(detail)
        self.cause, self.site = cause, site


class Refusal(Struct, frozen=True):
    at: float
    sender: str
    reason: Cause
    detail: str


class Refusals:
    def __init__(self, known: Callable[[str], bool]) -> None:
        self._known = known
        self._latest: dict[str, Refusal] = {}
        self.counts: Counter[tuple[str, Cause]] = Counter()
        self.recent: deque[Refusal] = deque(maxlen=KEPT)

    def add(self, site: str, reason: Cause, detail: str = "") -> None:
        # Anyone can claim any name, so only the names of peers become labels.
        label = site if self._known(site) else "unknown"
        self.counts[label, reason] += 1
        if reason in ORDINARY:
            return
        refusal = Refusal(time.time(), site[:64] or label, reason, detail[:300])
        if self.problem(label) is None:
            log.warning("refused a message from %r: %r", refusal.sender, refusal.detail)
        self._latest[label] = refusal
        self.recent.append(refusal)

    def problem(self, site: str) -> str | None:
        """Why this peer's messages have lately been refused."""
        latest = self._latest.get(site)
        if latest is None or time.time() - latest.at > CURRENT_FOR:
            return None
        return f"its messages are refused: {latest.detail}"
