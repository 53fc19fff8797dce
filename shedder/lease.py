"""Which agent of a standby pair is the active one."""

import asyncio
import logging
import time
from collections.abc import Callable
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
        self.token: str | None = None  # the pair's API token, which the store holds
        self.problem: str | None = None
        self._store = store
        self._owner = owner
        self._terms = terms
        self._contested = False
        self._free_since: float | None = None
        self._renewed_at = 0.0
        self._usurped = False

    async def pause(self) -> None:
        await asyncio.sleep(self._terms.poll)

    async def acquire(self) -> bool:
        """Try once to become the active agent."""
        first, self._contested = not self._contested, True
        try:
            if await asyncio.to_thread(self._store.rival, self._owner):
                self.token = await asyncio.to_thread(self._store.prepare, self.token)
                self.problem = self._free_since = None
                return False
            self._free_since = self._free_since or time.monotonic()
            waited = time.monotonic() - self._free_since >= self._terms.grace
            return (first or waited) and await self._claim()
        except Unreachable as error:
            self._failed(error)
            return False

    async def keep(self, restore: Callable[[], None]) -> None:
        """Renew until another agent takes over. Call `restore` if the store may have lost rows.

        While Redis is away this agent carries on, as the standby cannot claim either. If this
        one alone is cut off, it learns of the takeover through the broker: see `rival_spoke`.
        """
        if not self._store.shared:
            await asyncio.Event().wait()
        while not self._usurped:
            await self.pause()
            try:
                doubt = self.problem or not await asyncio.to_thread(self._store.prepared)
                if not await self._claim(prepare=bool(doubt)):
                    return
                if doubt:
                    restore()
            except Unreachable as error:
                self._failed(error)

    def rival_spoke(self, at: float) -> None:
        """Another run of this agent was active at the time of day `at`."""
        if self.problem and at > self._renewed_at:
            self._usurped = True

    async def release(self) -> None:
        with suppress(StateError):  # it lapses by itself
            await asyncio.to_thread(self._store.release, self._owner)

    async def _claim(self, prepare: bool = True) -> bool:
        held = await asyncio.to_thread(self._store.claim, self._owner, self._terms.lasts)
        if prepare:
            self.token = await asyncio.to_thread(self._store.prepare, self.token)
        self.problem = self._free_since = None
        if held:
            self._renewed_at, self._usurped = time.time(), False
        return held

    def _failed(self, error: Unreachable) -> None:
        if not self.problem:
            log.warning("%s", error)
        self.problem, self._free_since = str(error), None
