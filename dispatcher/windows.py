"""How much may be on its way at once: in bytes for a link, and in requests for a helper. Pure."""

from dispatcher.packing import MIB

SAMPLE_BYTES = MIB // 4
LEAST_WINDOW, MOST_WINDOW = MIB // 2, 32 * MIB
# How much sending time may be queued on a link beyond its round trips.
QUEUED_SECONDS = 0.5
LEAST_REQUESTS, FIRST_REQUESTS, MOST_REQUESTS = 25, 1000, 8000
TAKES_IN_A_WINDOW = 4


class Meter:
    """Bytes that await receipts, and how fast receipts come while some always do."""

    def __init__(self) -> None:
        self.throughput: float | None = None
        self._unanswered = 0
        self._since = 0.0
        self._answered = 0

    def sent(self, size: int, now: float) -> None:
        if not self._unanswered:
            self._since, self._answered = now, 0
        self._unanswered += size

    def settled(self, size: int, answered: bool, now: float) -> None:
        self._unanswered -= size
        if not answered:
            self._since, self._answered = now, 0
            return
        self._answered += size
        if self._answered >= SAMPLE_BYTES and now - self._since >= 0.05:
            rate = self._answered / (now - self._since)
            self.throughput = rate if self.throughput is None else (self.throughput + rate) / 2
            self._since, self._answered = now, 0

    def has_room(self, rtt: float) -> bool:
        window = (self.throughput or 0) * (2 * rtt + QUEUED_SECONDS)
        return self._unanswered < min(max(window, LEAST_WINDOW), MOST_WINDOW)


class Pace:
    """A slow helper must not be sent more than it can admit before the parcels' deadlines."""

    def __init__(self) -> None:
        self._window = FIRST_REQUESTS
        self._unanswered = 0

    @property
    def room(self) -> int:
        """0 until it is worth a take: brokers give up a few large batches more cheaply."""
        free = self._window - self._unanswered
        return free if free >= self._window // TAKES_IN_A_WINDOW else 0

    def sent(self, count: int) -> None:
        self._unanswered += count

    def settled(self, count: int, admitted: bool, share_of_time: float) -> None:
        """`share_of_time` is how much of `rescue_after` it took.

        The window halves or doubles in a round, and grows faster while there is time to spare.
        """
        if share_of_time >= 1:
            self._window = min(self._window, self._unanswered) // 2
        elif share_of_time > 1 / 4:
            self._window = min(self._window, 2 * self._unanswered) - count // 2
        elif admitted and 2 * self._unanswered >= self._window:
            self._window += count * (3 if share_of_time < 1 / 32 else 1)
        self._window = min(max(self._window, LEAST_REQUESTS), MOST_REQUESTS)
        self._unanswered -= count
