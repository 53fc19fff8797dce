"""The shape of a scenario file: sites, their consumers and load, and what goes wrong."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from config import (
    Bandwidth,
    ConfigError,
    Duration,
    File,
    Invalid,
    Name,
    Problem,
    Rate,
    Section,
    Service,
    Size,
    did_you_mean,
    read_yaml,
)
from config.fields import ONE_OR_MORE
from config.units import ABOVE_ZERO
from simulations.traces import Trace, read_round_trips, read_trace

SHIPPED = Path(__file__).with_name("scenarios")
MAX_REQUESTS = 1_000_000_000
MAX_SLAS = 1_000_000  # agents step many times in each SLA, however light the load

Value = TypeVar("Value")
Names = Annotated[tuple[str, ...], ONE_OR_MORE]


def _as_steps(written: object) -> object:
    return written if isinstance(written, dict) else {0: written}


def _from_zero(steps: dict[float, float]) -> dict[float, float]:
    return dict(sorted(({0.0: 0} | steps).items()))


# Each value holds from its time until the next one. Before the first it is zero.
Steps = Annotated[dict[Duration, Value], BeforeValidator(_as_steps), AfterValidator(_from_zero)]


class Work(Section):
    mean: Annotated[Duration, ABOVE_ZERO]
    distribution: Literal["lognormal", "exponential", "constant"] = "lognormal"
    sigma: float = Field(default=0.5, ge=0, le=5)

    @model_validator(mode="before")
    @classmethod
    def _mean_alone(cls, written: object) -> object:
        return {"mean": written} if isinstance(written, str | float | int) else written


class SimulatedService(Service):
    work: Work
    size: Size = 1000  # of one request, as it crosses the WAN


class Replay(Section):
    trace: File
    scale: float = Field(default=1.0, gt=0, le=1e6)
    shift: Duration = 0.0
    time: str | None = None
    count: str | None = None

    @cached_property
    def recorded(self) -> Trace:
        return read_trace(self.trace, self.time, self.count)

    @model_validator(mode="after")
    def _readable(self) -> Self:
        try:
            busiest = self.recorded.counts.max() * self.scale
        except ValueError as error:
            raise Invalid(f"{self.trace.name}: {error}", "trace") from None
        if busiest > 10_000_000:
            raise Invalid("one row of the trace comes to more than 10,000,000 requests", "scale")
        return self


def _kind_of_load(written: object) -> str:
    traced = isinstance(written, dict) and not written.keys().isdisjoint(Replay.model_fields)
    return "replay" if traced or isinstance(written, Replay) else "steps"


class Place(Section):
    """One service at one site."""

    consumers: Steps[Annotated[int, Field(ge=0, le=100_000)]] = {0.0: 0}
    prefetch: int = Field(default=1, ge=1)
    load: Annotated[
        Annotated[Steps[Rate], Tag("steps")] | Annotated[Replay, Tag("replay")],
        Discriminator(_kind_of_load),
    ] = {0.0: 0.0}

    def most_requests(self, duration: float) -> float:
        if isinstance(self.load, Replay):
            return float(self.load.recorded.counts.sum()) * self.load.scale
        return total(self.load, duration)


def total(steps: dict[float, float] | dict[float, int], until: float) -> float:
    """The area under the steps, from 0."""
    ends = [*list(steps)[1:], math.inf]
    spans = zip(steps.items(), ends, strict=True)
    return sum(value * (min(end, until) - start) for (start, value), end in spans if start < until)


class Spell(Section):
    since: Duration = Field(default=0.0, alias="from")
    until: Duration = math.inf

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.until <= self.since:
            raise Invalid("must be later than `from`", "until")
        return self


class Cut(Spell):
    """The link between two sites carries nothing; with one site named, none of its links do."""

    sites: Names = Field(min_length=1, max_length=2)


class DeadAgent(Spell):
    site: str


class Drain(Spell):
    site: str
    services: Names = ()
    to: Names = ()
    rate: Annotated[Rate, ABOVE_ZERO] | None = None


def _kind_of_rtt(written: object) -> str:
    return "pairs" if isinstance(written, dict) else "same"


def _matrix(written: object, info: ValidationInfo) -> object:
    if not isinstance(written, str) or not written.lower().endswith((".csv", ".tsv", ".txt")):
        return written
    path = TypeAdapter(File).validate_python(written, context=info.context)
    try:
        return read_round_trips(path)
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


class Scenario(Section):
    duration: Annotated[Duration, ABOVE_ZERO]
    seed: int = Field(default=1, ge=0)
    services: dict[str, SimulatedService] = Field(min_length=1)
    sites: dict[Name, dict[str, Place]] = Field(min_length=1, max_length=200)
    rtt: Annotated[
        Annotated[Duration, Tag("same")] | Annotated[dict[str, dict[str, Duration]], Tag("pairs")],
        Discriminator(_kind_of_rtt),
        BeforeValidator(_matrix),
    ] = 0.08
    bandwidth: Annotated[Bandwidth, ABOVE_ZERO] | None = None
    costs: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = {}
    statistics: Literal["rabbitmq", "activemq"] = "rabbitmq"
    rules: File | None = None
    vars: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = {}
    cuts: tuple[Cut, ...] = ()
    dead_agents: tuple[DeadAgent, ...] = ()
    drains: tuple[Drain, ...] = ()
    pull_prefetch: int = Field(default=10, ge=1)
    ttl_share: float = Field(default=0.5, ge=0.05, le=10)

    def places(self) -> list[tuple[str, str]]:
        return [(site, service) for site, here in self.sites.items() for service in here]

    def rtt_between(self, one: str, other: str) -> float:
        if not isinstance(self.rtt, dict):
            return self.rtt
        there = self.rtt.get(one, {})
        return there[other] if other in there else self.rtt[other][one]

    def allows(self, service: str, site: str) -> bool:
        """Whether other sites may send the service's requests there."""
        allowed = self.services[service].sites
        return service in self.sites[site] and (allowed is None or site in allowed)

    def varied(self, key: str, value: object) -> "Scenario":
        """A copy with another value for a key of every service, a top-level key or a variable."""
        fields = _set_fields(self)
        if key in SimulatedService.model_fields:
            services = self.services.items()
            fields["services"] = {name: _set_fields(s) | {key: value} for name, s in services}
        elif key in Scenario.model_fields:
            fields[key] = value
        else:
            fields["vars"] = self.vars | {key: value}
        return Scenario.model_validate(fields)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for kind, name, keys in self._names_used():
            known = self.sites if kind == "site" else self.services
            if name not in known:
                raise Invalid(f"there is no {kind} '{name}'{did_you_mean(name, known)}", *keys)
        for one in self.sites:
            for other in self.sites:
                try:
                    if one != other:
                        self.rtt_between(one, other)
                except KeyError:
                    raise Invalid(f"no round trip between {one} and {other}", "rtt") from None
        places = [place for here in self.sites.values() for place in here.values()]
        if sum(place.most_requests(self.duration) for place in places) > MAX_REQUESTS:
            raise Invalid(f"the load comes to more than {MAX_REQUESTS:,} requests", "sites")
        if self.duration > MAX_SLAS * min(service.sla for service in self.services.values()):
            raise Invalid(f"is more than {MAX_SLAS:,} times the shortest SLA", "duration")
        return self

    def _names_used(self) -> Iterator[tuple[str, str, tuple[str | int, ...]]]:
        for site, service in self.places():
            yield "service", service, ("sites", site, service)
        for name, settings in self.services.items():
            yield from (("site", s, ("services", name, "sites")) for s in settings.sites or ())
        yield from (("site", site, ("costs", site)) for site in self.costs)
        for index, cut in enumerate(self.cuts):
            yield from (("site", site, ("cuts", index, "sites")) for site in cut.sites)
        for index, dead in enumerate(self.dead_agents):
            yield "site", dead.site, ("dead_agents", index, "site")
        for index, drain in enumerate(self.drains):
            yield from (("site", site, ("drains", index)) for site in (drain.site, *drain.to))
            yield from (("service", name, ("drains", index, "services")) for name in drain.services)


def _set_fields(section: Section) -> dict[str, Any]:
    return {name: getattr(section, name) for name in section.model_fields_set}


def shipped() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def load_scenario(name: str | Path, seed: int | None = None) -> Scenario:
    """Read a file, or the shipped scenario of that name."""
    path = Path(name)
    if not path.is_file() and str(name) in shipped():
        path = SHIPPED / f"{name}.yaml"
    elif not path.exists():
        why = f"no such file, nor one of the shipped scenarios: {', '.join(shipped())}"
        raise ConfigError([Problem(path, None, (), why)])
    scenario = read_yaml(path, Scenario)
    return scenario if seed is None else scenario.model_copy(update={"seed": seed})
