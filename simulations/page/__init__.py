"""One self-contained HTML page: the table, plots of load, waits and flows, and the decisions."""

from collections.abc import Mapping, Sequence

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from config import show_duration
from simulations.engine.score import BINS
from simulations.engine.world import MOST_DECISIONS, World
from simulations.page.plot import Plot, plot
from simulations.study import Study
from simulations.tables import notes, results_table

_MOST_SERVICES = 12
_MOST_FLOWS = 6
_FLOW_BINS = 50  # parcels come in lumps, so flows are plotted more coarsely


def render(title: str, studies: Mapping[str, Study], gaps: Sequence[str]) -> str:
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    headings, rows = results_table(studies)
    sections = [
        {
            "label": label,
            "services": {name: _plots(study, name) for name in _worst_services(study)},
            "left_out": len(_any_world(study).scenario.services) - _MOST_SERVICES,
            "decisions": study.worlds["shedder"].decisions if "shedder" in study.worlds else (),
        }
        for label, study in studies.items()
        if study.worlds
    ]
    return environment.get_template("page.html").render(
        title=title,
        headings=headings,
        rows=rows,
        notes=[*notes(studies), *gaps],
        sections=sections,
        most_decisions=MOST_DECISIONS,
    )


def _any_world(study: Study) -> World:
    return next(iter(study.worlds.values()))


def _worst_services(study: Study) -> list[str]:
    def misses(service: str) -> float:
        return sum(result.services[service].missed_pct for result in study.results.values())

    return sorted(_any_world(study).scenario.services, key=misses, reverse=True)[:_MOST_SERVICES]


def _plots(study: Study, service: str) -> list[list[Plot]]:
    """The load, and then a row for each policy."""
    scenario = _any_world(study).scenario
    duration, sla = scenario.duration, scenario.services[service].sla
    sites = [site for site, name in scenario.places() if name == service]
    middles = (np.arange(BINS) + 0.5) * duration / BINS
    load, capacity = {}, {}
    for site in sites:
        arrivals = _any_world(study).queues[site, service].score.arrivals
        load[site] = arrivals.reshape(BINS // 2, 2).mean(axis=1) * BINS / duration
        steps = scenario.sites[site][service].consumers
        consumers = np.array(list(steps.values()))[np.searchsorted(list(steps), middles) - 1]
        capacity[site] = consumers / scenario.services[service].work.mean
    top = max((float(line.max()) for line in (*load.values(), *capacity.values())), default=0)
    rows = [
        [
            plot("Load, requests a second", load, duration, top),
            plot("Capacity, requests a second", capacity, duration, top),
        ]
    ]
    for policy, world in study.worlds.items():
        waits = {site: world.queues[site, service].score.longest_wait for site in sites}
        title = f"{policy}: longest wait in seconds, by when and where requests arrived"
        rows.append(
            [
                plot(title, waits, duration, sla, mark=f"SLA {show_duration(sla)}"),
                _flows(policy, world, service),
            ]
        )
    return rows


def _flows(policy: str, world: World, service: str) -> Plot:
    duration = world.scenario.duration
    flows = {
        f"{sender} → {receiver}": np.reshape(counts, (_FLOW_BINS, -1)).sum(axis=1)
        for (name, sender, receiver), counts in world.flows.items()
        if name == service
    }
    ranked = sorted(flows.items(), key=lambda flow: -flow[1].sum())
    if others := ranked[_MOST_FLOWS:]:
        ranked[_MOST_FLOWS:] = [(f"{len(others)} others", sum(counts for _, counts in others))]
    lines = {
        f"{name} ({counts.sum():,})": counts * _FLOW_BINS / duration for name, counts in ranked
    }
    return plot(f"{policy}: flows between sites, requests a second", lines, duration)
