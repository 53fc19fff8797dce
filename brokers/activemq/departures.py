"""What an advisory says of a request that was acknowledged or expired."""

from typing import NamedTuple

from brokers.activemq import conventions
from brokers.activemq.openwire import primitives


class Departure(NamedTuple):
    message_id: str
    broker_in_ms: int
    left_ms: int
    properties: bytes | None  # in OpenWire's encoding, whichever protocol brought them

    def wait(self) -> float | None:
        """Since its first enqueue at any site. None for an echo, which is no request."""
        try:
            marks = (
                primitives.values(self.properties) if b"shed" in (self.properties or b"") else {}
            )
        except ValueError:
            marks = {}
        if "shed_echo" in marks:
            return None
        since_ms = conventions.whole(marks.get("shed_enqueued_at")) or self.broker_in_ms
        return max(0, self.left_ms - since_ms) / 1000
