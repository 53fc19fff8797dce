"""Background work that belongs to one owner, and ends with it."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


def clock() -> float:
    """The monotonic clock that reports and deadlines use."""
    return asyncio.get_running_loop().time()


class Tasks:
    """Unlike in a TaskGroup, one failure is logged and leaves the others running."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._cancelled = False

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        if self._cancelled:
            task.cancel()
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("unexpected failure in the dispatcher", exc_info=error)

    async def finish(self, patience: float) -> bool:
        """Wait until none is left, and say whether that happened in time."""
        deadline = clock() + patience
        while self._running and clock() < deadline:
            await asyncio.wait(self._running, timeout=deadline - clock())
        return not self._running

    async def cancel(self) -> None:
        """For good: whatever is spawned later never starts."""
        self._cancelled = True
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)
