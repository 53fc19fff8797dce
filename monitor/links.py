"""Makes and judges the stamps that travel with reports. No I/O and no clock.

A run is believed once it has echoed a recent stamp of our own run, and from then on only in
rising order. So a recording of its reports has no effect, whatever either wall clock says.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from msgspec import Struct

from model import LinkQuality, Member, Stamp

RECENT = 30.0  # how old an echo may be and still prove a run
FORGET = 4 * RECENT  # by then, nothing that a silent run sent can prove it again
MAX_DELAY = 10.0  # a report that took longer than this says nothing about now
ANSWER_GAP = 0.2
MAX_RUNS = 32  # for each site
TIMINGS = 9
LOSS_WINDOW = 50


class Verdict(Struct, frozen=True, gc=False):
    counts: bool = False  # the report is fresh, and is news
    answer: bool = False  # the sender needs a stamp from us now, to believe us
    replayed: bool = False


@dataclass
class _Run:
    member: Member
    seq: int
    clock: float
    heard_at: float
    proven: bool = False
    hears_us: bool = False
    answered_at: float = float("-inf")


@dataclass
class _Site:
    sent: int = 0
    runs: dict[str, _Run] = field(default_factory=dict)
    timings: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=TIMINGS))
    gaps: deque[int] = field(default_factory=lambda: deque(maxlen=LOSS_WINDOW))


class LinkMeter:
    """`now` is this run's monotonic clock, and `wall` is the time of day."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._sites: dict[str, _Site] = {}

    def stamps(self, site: str, now: float, wall: float) -> list[Stamp]:
        """What to send with the next report to `site`: an echo for each run heard there."""
        link = self._site(site, now)
        link.sent += 1
        return [
            Stamp(link.sent, now, wall, name, run.clock, now - run.heard_at)
            for name, run in link.runs.items()
        ] or [Stamp(link.sent, now, wall)]

    def judge(self, sender: Member, stamps: Sequence[Stamp], now: float, wall: float) -> Verdict:
        if not stamps:
            return Verdict()
        link = self._site(sender.site, now)
        echo = next((stamp for stamp in stamps if stamp.heard_run == self._run), None)
        stamp = echo or stamps[0]
        run = link.runs.get(sender.run) or self._first_heard(link, sender, stamp, now)
        if stamp.seq <= run.seq:
            return Verdict(replayed=True)

        if run.proven:
            link.gaps.append(stamp.seq - run.seq - 1)
        run.seq, run.clock, run.heard_at = stamp.seq, stamp.clock, now
        run.hears_us = echo is not None and 0 <= now - echo.heard_clock <= RECENT
        if echo:
            rtt = max(0.0, now - echo.heard_clock - echo.held)
            if rtt > MAX_DELAY:
                return Verdict()
            if run.hears_us:
                link.timings.append((rtt, echo.wall + rtt / 2 - wall))

        met = run.hears_us and not run.proven
        run.proven |= met
        answer = met or (not run.hears_us and now - run.answered_at >= ANSWER_GAP)
        if answer:
            run.answered_at = now
        return Verdict(counts=run.proven, answer=answer)

    def quality(self, site: str, throughput: float | None = None) -> LinkQuality:
        link = self._sites.get(site)
        if not link or not link.timings:
            return LinkQuality()
        rtts = [rtt for rtt, _ in link.timings]
        lost = sum(link.gaps)
        return LinkQuality(
            # A busy agent or broker only ever adds to an exchange, and jitter tells of that.
            rtt=min(rtts),
            jitter=fmean([abs(a - b) for a, b in pairwise(rtts)]) if len(rtts) > 1 else None,
            loss=lost / (lost + len(link.gaps)) if link.gaps else None,
            throughput=throughput,
            # The quickest exchange left the least room for the two directions to differ.
            clock_offset=min(link.timings)[1],
        )

    def members(self, site: str, now: float) -> list[Member]:
        """The newest believed run of each agent at `site`."""
        runs = sorted(self._heard(site, now), key=lambda run: run.heard_at)
        return list({run.member.agent: run.member for run in runs if run.proven}.values())

    def heard(self, now: float) -> list[str]:
        """The sites whose reports arrive, believed or not."""
        return [site for site in self._sites if self._heard(site, now)]

    def problem(self, site: str, now: float) -> str | None:
        """Why reports do not flow both ways, given that ours reach that site's broker."""
        runs = self._heard(site, now)
        if not runs:
            return (
                f"no reports come from {site}: its agent is not running, does not list this site"
                " in `peers`, or cannot reach this site's broker"
            )
        if not any(run.hears_us for run in runs):
            return f"{site} reports here but does not hear us: is its URL in `peers` right?"
        return None

    def _heard(self, site: str, now: float) -> list[_Run]:
        link = self._sites.get(site)
        return [run for run in link.runs.values() if now - run.heard_at <= RECENT] if link else []

    def _site(self, site: str, now: float) -> _Site:
        link = self._sites.get(site) or self._sites.setdefault(site, _Site())
        for name in [name for name, run in link.runs.items() if now - run.heard_at > FORGET]:
            del link.runs[name]
        return link

    @staticmethod
    def _first_heard(link: _Site, sender: Member, stamp: Stamp, now: float) -> _Run:
        if len(link.runs) >= MAX_RUNS:
            # Replayed runs must not crowd out a live one.
            del link.runs[min(link.runs.values(), key=lambda r: (r.proven, r.heard_at)).member.run]
        run = link.runs[sender.run] = _Run(sender, stamp.seq - 1, stamp.clock, now)
        return run
