"""The trail of what operators changed, when and why."""

import logging
import secrets
import time

from shedder.records.writer import Records
from shedder.state.store import time_key
from shedder.views import Change

log = logging.getLogger(__name__)

AUDIT = "audit"


class Audit:
    def __init__(self, records: Records) -> None:
        self._records = records

    def note(self, action: str, detail: str, reason: str = "") -> None:
        change = Change(at=time.time(), action=action, detail=detail, reason=reason)
        log.info("%s: %s%s", action, detail, f" (reason: {reason!r})" if reason else "")
        self._records.put(AUDIT, f"{time_key(change.at)} {secrets.token_hex(4)}", change)

    async def since(self, at: float) -> list[Change]:
        return await self._records.read(AUDIT, Change, time_key(at))
