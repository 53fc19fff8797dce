"""Drains and replays as state machines. No I/O and no clock; times are the time of day."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from math import inf
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from config import show_duration
from model import Pick
from shedder.deciding.duty import Duty, Progress

State = Literal["scheduled", "draining", "replaying", "blocked", "drained", "ended", "cancelled"]

_WITH_CONSUMERS = (
    "consumers hold the rest, and get new arrivals before those can move:"
    " let them finish and stop them, or stop the producers"
)


class DrainPlan(Struct, frozen=True, kw_only=True, tag="drain", tag_field="kind"):
    services: tuple[str, ...] = ()  # empty: all, and any that appear later
    to: tuple[str, ...] = ()  # empty: any site that grants room
    rate: float | None = None  # for each service
    start_at: float | None = None
    duration: float | None = None  # None: until cancelled
    reason: str = ""


class ReplayPlan(Struct, frozen=True, kw_only=True, tag="replay", tag_field="kind"):
    services: tuple[str, ...] = ()
    source: Literal["parked", "dead_letters"] = "parked"
    pick: Pick = Pick()
    count: int | None = None  # in all
    rate: float | None = None
    to: tuple[str, ...] = ()  # empty: this site
    reason: str = ""


class Job(Struct, frozen=True, kw_only=True):
    id: str
    plan: DrainPlan | ReplayPlan
    state: State
    created_at: float
    moved: int = 0
    remaining: int | None = None
    why: str | None = None  # it is blocked, or not yet drained
    ended_at: float | None = None
    key: str | None = None  # the caller's, to recognise a retry
    to_do: tuple[str, ...] = ()  # a replay takes its services in turn, so `count` and `rate` hold

    @property
    def live(self) -> bool:
        return self.ended_at is None


def in_words(plan: DrainPlan | ReplayPlan) -> str:
    """For the audit trail."""
    parts = [
        ", ".join(plan.services) or "every service",
        plan.to and f"to {', '.join(plan.to)}",
        plan.rate and f"at {plan.rate:g}/s",
    ]
    if isinstance(plan, DrainPlan):
        parts += [
            plan.start_at and f"from {datetime.fromtimestamp(plan.start_at, UTC).isoformat()}",
            plan.duration and f"for {show_duration(plan.duration)}",
        ]
    else:
        pick = plan.pick
        parts += [
            plan.source.replace("_", " "),
            pick.reason and f"set aside as {pick.reason}",
            pick.older_than and f"older than {show_duration(pick.older_than)}",
            pick.newer_than and f"newer than {show_duration(pick.newer_than)}",
            plan.count and f"at most {plan.count}",
        ]
    return "; ".join(str(part) for part in parts if part)


def window(plan: DrainPlan, created_at: float) -> tuple[float, float]:
    start = created_at if plan.start_at is None else plan.start_at
    return start, inf if plan.duration is None else start + plan.duration


def clash(job: Job, plan: DrainPlan | ReplayPlan, now: float) -> bool:
    """Whether `plan` would work on the same queue at the same time as `job`."""
    other = job.plan
    if plan.services and other.services and set(plan.services).isdisjoint(other.services):
        return False
    if isinstance(plan, DrainPlan) and isinstance(other, DrainPlan):
        (start, end), (other_start, other_end) = window(plan, now), window(other, job.created_at)
        return start < other_end and other_start < end
    if isinstance(plan, ReplayPlan) and isinstance(other, ReplayPlan):
        return plan.source == other.source
    return False


def timed(job: Job, now: float) -> Job:
    """The job after whatever the passing of time does to it."""
    if job.live and isinstance(job.plan, DrainPlan):
        start, end = window(job.plan, job.created_at)
        if now >= end:
            return replace(job, state="ended", why=None, ended_at=now)
        if now >= start and job.state == "scheduled":
            return replace(job, state="draining")
    return job


def duties(job: Job, services: Collection[str], site: str) -> list[Duty]:
    """What the planner must do for the job from now on."""
    plan = job.plan
    if not job.live or job.state == "scheduled":
        return []
    if isinstance(plan, DrainPlan):
        return [
            Duty(id=f"{job.id}/{name}", service=name, to=plan.to, rate=plan.rate)
            for name in plan.services or services
            if name in services
        ]
    return [
        Duty(
            id=f"{job.id}/{name}",
            service=name,
            reason="replay",
            source=plan.source,
            to=() if plan.to == (site,) else plan.to,
            rate=plan.rate,
            limit=None if plan.count is None else plan.count - job.moved,
            pick=plan.pick,
        )
        for name in job.to_do[:1]
        if name in services
    ]


def advanced(
    job: Job, progress: Mapping[str, Progress], paused: bool, now: float, held: int = 0
) -> Job:
    """The job's state, given its duties' progress by service, and how many consumers hold."""
    if not job.live or job.state == "scheduled":
        return job
    blocks = [
        f"{name}: {p.blocked}" for name, p in progress.items() if p.blocked and not p.finished
    ]
    if isinstance(job.plan, ReplayPlan):
        return _replayed(job, job.plan, progress, _why(blocks, paused), now)

    unknown = [name for name in job.plan.services if name not in progress]
    blocks += [f"{name}: there is no such service now" for name in unknown]
    left = [each.remaining for each in progress.values()]
    known = progress and not unknown and None not in left
    remaining = sum(each or 0 for each in left) if known else None
    # New arrivals cannot leave a paused site, so its consumers are not safe to stop.
    if remaining == 0 and not paused and all(each.finished for each in progress.values()):
        return replace(job, state="drained", remaining=0, why=None)
    if why := _why(blocks, paused):
        return replace(job, state="blocked", remaining=remaining, why=why)
    why = _WITH_CONSUMERS if held and held == remaining else None
    return replace(job, state="draining", remaining=remaining, why=why)


def _replayed(
    job: Job, plan: ReplayPlan, progress: Mapping[str, Progress], why: str | None, now: float
) -> Job:
    current = next(iter(progress.values()), None)
    if current and not current.finished:
        state: State = "blocked" if why else "replaying"
        return replace(job, state=state, remaining=current.remaining, why=why)
    if len(job.to_do) > 1 and (plan.count is None or job.moved < plan.count):
        return replace(job, state="replaying", to_do=job.to_do[1:], why=None)
    return replace(job, state="ended", to_do=(), remaining=0, why=None, ended_at=now)


def _why(blocks: list[str], paused: bool) -> str | None:
    if paused:
        return "this site is paused"
    more = f" (and {len(blocks) - 1} more services)" if len(blocks) > 1 else ""
    return blocks[0] + more if blocks else None
