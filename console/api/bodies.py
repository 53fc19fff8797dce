"""What clients send. An unknown key is refused: a misspelt `services` would drain everything."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StringConstraints,
)

from config import Duration, Rate
from config.units import ABOVE_ZERO
from model import Pick
from shedder.jobs import DrainPlan, ReplayPlan


def _written_out(value: object) -> object:
    if not isinstance(value, str) or "-" not in value[1:]:
        raise ValueError("expected a time with its UTC offset, such as 2030-06-01T02:00:00Z")
    return value


def _this_era(at: datetime) -> datetime:
    if not 2000 <= at.year < 2200:
        raise ValueError("expected a year from 2000 to 2199")
    return at.astimezone(UTC)


Word = Annotated[str, StringConstraints(min_length=1, max_length=255)]
Sentence = Annotated[str, StringConstraints(max_length=1000)]
# An empty list is refused, as a script whose filter matched nothing does not mean "all".
Words = Annotated[list[Word], Field(min_length=1)]
Moment = Annotated[AwareDatetime, BeforeValidator(_written_out), AfterValidator(_this_era)]
Span = Annotated[Duration, ABOVE_ZERO]
Pace = Annotated[Rate, ABOVE_ZERO]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Reasoned(Body):
    reason: Sentence = Field(default="", description="Why, for the record of changes")


class PauseBody(Reasoned):
    fleet: StrictBool = Field(default=False, description="At every site, not just this one")


class DrainBody(Reasoned):
    services: Words | None = Field(default=None, description="Default: every service")
    to: Words | None = Field(default=None, description="Default: any site with room")
    rate: Pace | None = Field(default=None, description="Such as 200/s")
    start_at: Moment | None = Field(default=None, description="With a UTC offset. Default: now")
    duration: Span | None = Field(
        default=None, alias="for", description="Such as 2h. Default: until it is cancelled"
    )
    dry_run: StrictBool = Field(default=False, description="Only say whether the peers have room")

    def plan(self) -> DrainPlan:
        return DrainPlan(
            services=tuple(self.services or ()),
            to=tuple(self.to or ()),
            rate=self.rate,
            start_at=self.start_at.timestamp() if self.start_at else None,
            duration=self.duration,
            reason=self.reason,
        )


class ReplayBody(Reasoned):
    services: Words | None = Field(default=None, description="Default: every service")
    source: Literal["parked", "dead_letters"] = "parked"
    because: Word | None = Field(default=None, description="Only those set aside for this reason")
    older_than: Duration | None = None
    newer_than: Duration | None = None
    count: int | None = Field(default=None, ge=1, le=10**9, strict=True, description="At most")
    rate: Pace | None = Field(default=None, description="Such as 200/s")
    to: Words | None = Field(default=None, description="Default: this site")

    def plan(self) -> ReplayPlan:
        return ReplayPlan(
            services=tuple(self.services or ()),
            source=self.source,
            pick=Pick(reason=self.because, older_than=self.older_than, newer_than=self.newer_than),
            count=self.count,
            rate=self.rate,
            to=tuple(self.to or ()),
            reason=self.reason,
        )


class EventBody(Body):
    name: Word = Field(description="A name that the rules file declares")
    value: float = Field(allow_inf_nan=False)
    service: Word | None = Field(default=None, description="Default: about the whole site")
    ttl: Span = Field(default=60.0, description="How long the value holds")
