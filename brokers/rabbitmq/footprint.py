"""What our own takes are doing to one queue's figures."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

NEVER = float("-inf")


@dataclass
class Footprint:
    held: int = 0
    # A quorum queue counts every unsettled get, and every cancelled consumer, as a consumer.
    consumers: int = 0
    changed_at: float = NEVER
    consumed_at: float = NEVER  # when we last held what a consumer of ours was given
    consuming: int = 0  # how many such batches we hold
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """The figures above are exact whenever nobody is in here."""
        async with self.lock:
            self.changed_at = float("inf")
            try:
                yield
            finally:
                self.changed_at = time.monotonic()

    def consumed_since(self, moment: float) -> bool:
        return self.consuming > 0 or self.consumed_at >= moment
