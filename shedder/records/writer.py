"""Writes to the store from the event loop, without waiting for it or failing with it."""

import asyncio
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import msgspec

from shedder.state import StateError, Store
from shedder.state.store import LAST, Rows
from shedder.views import Unavailable

log = logging.getLogger(__name__)
T = TypeVar("T")

LEDGER = "ledger"
PATIENCE = 1.0  # how long anything waits for a write
RETRY = 1.0
MAX_PENDING = 20_000  # rows held while the store is away; past this, history is dropped


def decoded(rows: Iterable[tuple[str, bytes]], kind: type[T]) -> list[T]:
    try:
        return [msgspec.json.decode(value, type=kind) for _, value in rows]
    except msgspec.DecodeError as error:
        raise StateError(f"the state holds a damaged {kind.__name__}: {error}") from error


def _ours_alone(rows: Rows) -> dict[tuple[str, str], bytes | None]:
    """What a displaced agent may still write without undoing its successor's work."""
    return {place: value for place, value in rows.items() if place[0] == LEDGER}


class Records:
    """Rows are written in the background, and kept in memory until the store has them."""

    def __init__(self, store: Store, owner: str) -> None:
        self.store = store
        self.problem: str | None = None
        self._owner = owner
        self._pending: dict[tuple[str, str], bytes | None] = {}
        # One thread of its own keeps writes in order, and never behind someone's long read.
        self._writer = ThreadPoolExecutor(1, "records")
        self._dirty = asyncio.Event()
        self._next_write = asyncio.Event()  # set once what is pending now has been tried
        self._this_write = self._next_write

    def put(self, table: str, key: str, value: object, *, vital: bool = True) -> None:
        """Store bytes as they are and anything else as JSON. None removes the row."""
        if not vital and len(self._pending) >= MAX_PENDING:
            return
        raw = value if value is None or isinstance(value, bytes) else msgspec.json.encode(value)
        self._pending[table, key] = raw
        self._dirty.set()

    async def saved(self) -> None:
        """Wait until all that was put is stored, unless the store is slow or away."""
        if self._pending and not self.problem:
            write = self._next_write if self._dirty.is_set() else self._this_write
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    await write.wait()

    async def read(
        self, table: str, kind: type[T], start: str = "", end: str = LAST, unless: str = LAST
    ) -> list[T]:
        """The rows from `start` to `end`, without those whose keys end in `unless`."""

        def fetch() -> list[T]:
            rows = self.store.read(table, start, end)
            return decoded((row for row in rows if not row[0].endswith(unless)), kind)

        await self.saved()
        try:
            return await asyncio.to_thread(fetch)
        except StateError as error:
            raise Unavailable(str(error)) from error

    async def run(self) -> None:
        while True:
            await self._dirty.wait()
            await self._flush()
            if self.problem:
                await asyncio.sleep(RETRY)

    def disown(self) -> None:
        """Another agent has taken over."""
        self._pending = _ours_alone(self._pending)

    async def close(self) -> None:
        if self._pending:
            await self._flush()
        self._writer.shutdown(wait=False)

    async def _flush(self) -> None:
        self._dirty.clear()
        rows = dict(self._pending)
        self._this_write, self._next_write = self._next_write, asyncio.Event()
        try:
            await asyncio.wrap_future(self._writer.submit(self._write, rows))
        except StateError as error:
            if not self.problem:
                log.warning("%s; keeping records in memory until it is back", error)
            self.problem = str(error)
            self._dirty.set()
        else:
            self.problem = None
            for place, value in rows.items():
                if place in self._pending and self._pending[place] is value:
                    del self._pending[place]
        finally:
            self._this_write.set()

    def _write(self, rows: Rows) -> None:
        self.store.write(_ours_alone(rows) if self.store.rival(self._owner) else rows)
