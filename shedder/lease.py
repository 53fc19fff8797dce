"""Which agent of a standby pair is the active one."""

import asyncio
import logging
import time
from contextlib import suppress

from msgspec import Struct

from shedder.state import StateError, Store
from shedder.state.store import Unreachable

log = logging.getLogger(__name__)


class Terms(Struct, frozen=True):
    """A standby takes over within `lasts` + `grace` + twice `poll` of the active agent's death."""

    lasts: float = 5.0
    poll: float = 0.5
    # When Redis comes back empty, this lets the agent that was active claim first.
    grace: float = 2.0


class Lease:
    def __init__(self, store: Store, owner: str, terms: Terms) -> None:
        self.problem: str | None = None
        self._store = store
        self._owner = owner
        self._terms = terms
        self._renewed_at = 0.0
        self._usurped = False
        self._contested = False

    async def acquire(self) -> None:
        """Return once this agent is the active one."""
        free_since = None
        while True:
            try:
                if await asyncio.to_thread(self._store.rival, self._owner):
                    self.problem = free_since = None
                else:
                    free_since = free_since or time.monotonic()
                    waited = time.monotonic() - free_since >= self._terms.grace
                    if (waited or not self._contested) and await self._claim():
                        self._usurped = False
                        return
            except Unreachable as error:
                self._failed(error)
                free_since = None
            self._contested = True
            await asyncio.sleep(self._terms.poll)

    async def renew(self) -> bool:
        """Wait a moment, then say whether this agent is still the active one.

        While Redis is away it carries on, as the standby cannot claim either. If only this agent
        is cut off, it learns of the takeover through the broker: see `rival_spoke`.
        """
        await asyncio.sleep(self._terms.poll)
        self._contested = True
        try:
            return await self._claim()
        except Unreachable as error:
            self._failed(error)
            return not self._usurped

    def rival_spoke(self, at: float) -> None:
        """Another run of this agent was active at wall time `at`."""
        if self.problem and at > self._renewed_at:
            self._usurped = True

    async def release(self) -> None:
        with suppress(StateError):  # it lapses by itself
            await asyncio.to_thread(self._store.release, self._owner)

    async def _claim(self) -> bool:
        held = await asyncio.to_thread(self._store.claim, self._owner, self._terms.lasts)
        self.problem = None
        if held:
            self._renewed_at = time.time()
            self._usurped = False
        return held

    def _failed(self, error: Unreachable) -> None:
        if not self.problem:
            log.warning("%s", error)
        self.problem = str(error)
