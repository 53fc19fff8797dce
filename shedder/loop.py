"""Drives the controller on the real clock: sample what is due, step, and hand on the result."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from shedder.deciding.controller import Controller, Step

SAMPLE_PATIENCE = 0.2  # then the step goes ahead, so that a hanging broker stops no report
SHORTEST_REST = 0.002
LONGEST_REST = 1.0
STALLED_AFTER = 15.0


class Loop:
    def __init__(
        self,
        controller: Controller,
        sample: Callable[[set[str]], Coroutine[Any, Any, None]],
        stepped: Callable[[Step], None],
    ) -> None:
        self._controller = controller
        self._sample = sample
        self._stepped = stepped
        self._stepped_at: float | None = None
        self._sampling: asyncio.Task[None] | None = None
        self._alarm = asyncio.Event()
        self._alarm_at = 0.0

    @property
    def stalled(self) -> bool:
        return self._stepped_at is not None and time.monotonic() - self._stepped_at > STALLED_AFTER

    def nudge(self) -> None:
        """Call after telling the controller anything, as it may now want to step sooner."""
        if self._controller.wake_at < self._alarm_at:
            self._alarm.set()

    async def run(self) -> None:
        due: set[str] = set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                due.update(self._controller.due(time.monotonic()))
                if due and self._idle:
                    self._sampling = tasks.create_task(self._sample(due))
                    await asyncio.wait([self._sampling], timeout=SAMPLE_PATIENCE)
                    # The step would forget those that fell due meanwhile.
                    now = time.monotonic()
                    due = set(self._controller.due(now)) - due
                    if not self._idle:
                        self._sampling.add_done_callback(lambda _: self._alarm.set())
                else:
                    now = time.monotonic()
                self._alarm.clear()
                self._stepped_at = now
                self._stepped(self._controller.step(now))
                await asyncio.sleep(SHORTEST_REST)  # lets a burst of events share one step
                if not (due and self._idle):
                    await self._rest()

    @property
    def _idle(self) -> bool:
        return self._sampling is None or self._sampling.done()

    async def _rest(self) -> None:
        now = time.monotonic()
        self._alarm_at = max(now, min(self._controller.wake_at, now + LONGEST_REST))
        timer = asyncio.get_running_loop().call_later(self._alarm_at - now, self._alarm.set)
        try:
            await self._alarm.wait()
        finally:
            timer.cancel()
