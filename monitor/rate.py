"""A rate that forgets, from amounts over uneven steps."""


class Rate:
    """Service that the broker has not counted yet is kept as consumers' busy time.

    It becomes requests only when read, so a new estimate of their pace corrects the past too.
    Otherwise a rise in capacity would look like time to spare.
    """

    __slots__ = ("_amount", "_busy", "_time")

    def __init__(self) -> None:
        self._amount = self._busy = self._time = 0.0

    def add(self, amount: float, elapsed: float, keep: float, busy: float = 0.0) -> None:
        self._amount = self._amount * keep + amount
        self._busy = self._busy * keep + busy
        self._time = self._time * keep + elapsed

    def value(self, pace: float = 0.0) -> float | None:
        return max(self._amount + self._busy * pace, 0.0) / self._time if self._time else None
