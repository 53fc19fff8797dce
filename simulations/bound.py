"""The best that any policy could do if it knew the future, as a fluid linear programme.

Every simplification favours the bound. Requests are divisible and cross any link at once, and
those that will be late wait until the end. Within a step, a request may be served from the
step's start until an SLA after its end. What it does not know is which requests are long: each
takes the mean of the work that was drawn.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from simulations.scenario import Scenario
from simulations.workload import Floats, chunks

_STEPS_PER_SLA = 30
_MOST_CELLS = 12_000  # sites times steps; a longer run gets coarser steps
_MOVE_PRICE = 1e-3  # in misses: small enough never to trade a miss for fewer moves


class Bound(NamedTuple):
    requests: int
    missed: float
    moved: float
    step: float


def solve(scenario: Scenario, service: str) -> Bound:
    sites = [site for site, name in scenario.places() if name == service]
    sla = scenario.services[service].sla
    steps = math.ceil(scenario.duration / sla * _STEPS_PER_SLA)
    steps = min(steps, _MOST_CELLS // max(1, len(sites)))
    edges, step = np.linspace(0, scenario.duration, steps + 1), scenario.duration / steps

    arrivals, work = np.zeros((len(sites), steps)), 0.0
    for row, site in enumerate(sites):
        for times, works in chunks(scenario, site, service):
            arrivals[row] += np.histogram(times, edges)[0]
            # Work that runs on after the last deadline delays nobody who could be on time.
            work += np.minimum(works, scenario.duration + sla - times).sum()
    requests = int(arrivals.sum())
    if not requests:
        return Bound(0, 0.0, 0.0, step)

    capacity, backlog = np.empty_like(arrivals), np.empty_like(arrivals)
    for row, site in enumerate(sites):
        consumers = scenario.sites[site][service].consumers
        finished, _ = _service(consumers, edges, work / requests)
        finished_later, busy_later = _service(consumers, edges[1:] + sla, work / requests)
        capacity[row] = np.diff(finished)
        # A request is on time once it has started, so each consumer holds one more.
        backlog[row] = finished_later - finished[1:] + busy_later
    welcome = np.repeat([np.inf if scenario.allows(service, site) else 0 for site in sites], steps)
    kept, moved = _best(arrivals, capacity, backlog, welcome)
    return Bound(requests, max(0.0, requests - kept - moved), moved, step)


def _service(consumers: dict[float, int], times: Floats, work: float) -> tuple[Floats, Floats]:
    """How many requests can be finished by each time, and how many consumers there are then."""
    starts, counts = np.array(list(consumers)), np.array(list(consumers.values()), float)
    leaving = np.maximum(-np.diff(counts), 0)  # each finishes the request that it holds
    by_start = np.concatenate(([0], np.cumsum(counts[:-1] * np.diff(starts) / work + leaving)))
    index = np.searchsorted(starts, times, side="right") - 1
    return by_start[index] + counts[index] * (times - starts[index]) / work, counts[index]


def _best(
    arrivals: Floats, capacity: Floats, backlog: Floats, welcome: Floats
) -> tuple[float, float]:
    """For each site and step, choose how many to keep, to take from others, and to carry over."""
    sites, steps = arrivals.shape
    cells = sites * steps
    each = sparse.eye_array(cells)
    carried = sparse.kron(
        sparse.eye_array(sites), sparse.eye_array(steps, k=-1) - sparse.eye_array(steps)
    )
    fleet = sparse.kron(np.ones((1, sites)), sparse.eye_array(steps))
    ceilings = np.concatenate((arrivals.ravel(), welcome, backlog.ravel()))
    # What a site accepts is served or carried over, and no more is accepted than arrived.
    served = LinearConstraint(sparse.hstack([each, each, carried]), ub=capacity.ravel())
    arrived = LinearConstraint(sparse.hstack([fleet, fleet, 0 * fleet]), ub=arrivals.sum(axis=0))
    prices = np.repeat([-1, _MOVE_PRICE - 1, 0], cells)
    answer = milp(prices, constraints=[served, arrived], bounds=Bounds(0, ceilings))
    if answer.x is None:
        raise ArithmeticError(f"the bound could not be found: {answer.message}")
    kept, taken, _ = answer.x.reshape(3, cells).sum(axis=1)
    return float(kept), max(0.0, float(taken))
