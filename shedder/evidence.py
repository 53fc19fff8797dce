"""Keeps old figures from passing for the result of a drain or a replay. No I/O and no clock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from model import Sample
from shedder.duty import Duty, Progress


@dataclass
class _Case:
    given_at: float
    fed_at: float  # when consumers may last have been handed requests from the backlog
    seen: bool = False
    conclusive: bool = False


class Evidence:
    def __init__(self, progress_of: Callable[[Duty], Progress]) -> None:
        self.duties: Sequence[Duty] = []
        self._progress_of = progress_of
        self._cases: dict[str, dict[Duty, _Case]] = {}

    def __contains__(self, service: str) -> bool:
        return service in self._cases

    def direct(self, duties: Sequence[Duty], now: float) -> None:
        old, self._cases, self.duties = self._cases, {}, duties
        for duty in duties:
            case = old.get(duty.service, {}).get(duty) or _Case(now, now)
            self._cases.setdefault(duty.service, {})[duty] = case

    def sampled(self, service: str, sample: Sample, began: float) -> None:
        for case in self._cases.get(service, {}).values():
            case.seen |= began >= case.given_at
            if sample.depth and sample.consumers:
                case.fed_at = began
            # Depth is always fresh, but a request that has just left it may not yet be in flight.
            case.conclusive = sample.consumers == 0 or began - sample.in_flight_lag >= case.fed_at

    def progress(self, duty: Duty) -> Progress:
        case = self._cases.get(duty.service, {}).get(duty)
        if case is None or not case.seen:
            return Progress()
        progress = self._progress_of(duty)
        doubtful = duty.reason == "drain" and not case.conclusive
        return replace(progress, finished=False) if doubtful else progress
