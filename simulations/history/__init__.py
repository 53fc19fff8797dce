"""The verdict on a stretch of history: what broke, what was foreseen, and what acting saves."""

import statistics
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import astuple

from cep_rules import load_rules
from config import Settings
from shedder.records.history import Past
from simulations.history.episodes import Episode, find
from simulations.history.replays import Stretch, replays, with_few_helpers
from simulations.scenario import Scenario
from simulations.simulate import Progress, play, result_of, simulate
from simulations.workers import side_by_side


class Replayed(Struct, frozen=True):
    """Counts of requests in the simulator."""

    episodes: int
    requests: int
    missed_without: int
    missed_with: int
    moved: int


class ServiceVerdict(Struct, frozen=True, kw_only=True):
    """Over every site that this one heard from."""

    service: str
    episodes: int
    breaches: int
    late_for: float  # seconds with the wait over the SLA
    unwarned: int  # breaches with no warning before them
    warning: float | None  # the median of the others, in seconds
    false_alarms: int  # warnings in observe mode, with no breach after them
    averted: int  # the same in act mode, where moving work may be why
    replayed: Replayed | None


class Verdict(Struct, frozen=True, kw_only=True):
    since: float
    until: float
    services: list[ServiceVerdict]  # those that had trouble, the worst first
    calm: int  # how many others were recorded in that time


def verdict(
    past: Past,
    since: float,
    until: float,
    settings: Settings | None = None,
    progress: Progress = lambda share: None,
) -> Verdict:
    """`settings` gives the rules and the services' keys to replay with."""
    if settings:
        load_rules(settings.rules)  # so that a wrong file is refused here, and not in a worker
    episodes = find(past, since, until)
    by_service: dict[str, list[Episode]] = defaultdict(list)
    for episode in episodes:
        by_service[episode.service].append(episode)
    chosen = replays(past, episodes, settings)
    replayed: dict[str, list[Replayed]] = defaultdict(list)
    for index, counts in enumerate(side_by_side(_replay, chosen)):
        replayed[chosen[index][0].service].append(counts)
        progress((index + 1) / len(chosen))
    services = [_judge(name, found, replayed[name]) for name, found in by_service.items()]
    return Verdict(
        since=since,
        until=until,
        services=sorted(services, key=lambda each: (-each.late_for, each.service)),
        calm=sum(
            past.covers(name, since, until) for name in set(past.services()) - set(by_service)
        ),
    )


def _judge(service: str, episodes: list[Episode], replayed: list[Replayed]) -> ServiceVerdict:
    breaches = [episode for episode in episodes if episode.breached_at is not None]
    warnings = [episode.warning for episode in breaches if episode.warning]
    harmless = [episode for episode in episodes if episode.breached_at is None]
    totals = [sum(counts) for counts in zip(*map(astuple, replayed), strict=True)]
    return ServiceVerdict(
        service=service,
        episodes=len(episodes),
        breaches=len(breaches),
        late_for=round(sum(episode.late_for for episode in breaches), 2),
        unwarned=len(breaches) - len(warnings),
        warning=round(statistics.median(warnings), 2) if warnings else None,
        false_alarms=sum(episode.observing for episode in harmless),
        averted=sum(not episode.observing for episode in harmless),
        replayed=Replayed(*totals) if totals else None,
    )


def _replay(chosen: tuple[Stretch, Scenario]) -> Replayed:
    stretch, scenario = chosen
    alone = play(scenario, "none")
    none = result_of(alone)
    troubled = {episode.site for episode in stretch.episodes}
    troubled |= {
        site for (site, _), q in alone.queues.items() if q.score.on_time < q.score.requests
    }
    # Agents cost by the square of their number, and more helpers cannot better no miss at all.
    few = with_few_helpers(scenario, stretch.service, troubled)
    acting = simulate(few, "shedder") if few else None
    if acting is None or acting.missed_pct:
        acting = simulate(scenario, "shedder")
    return Replayed(
        episodes=stretch.covered,
        requests=none.requests,
        missed_without=round(none.missed_pct * none.requests / 100),
        missed_with=round(acting.missed_pct * acting.requests / 100),
        moved=round(acting.moved_pct * acting.requests / 100),
    )
