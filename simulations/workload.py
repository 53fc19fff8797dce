"""The requests of a scenario: the same ones for every policy, and for real brokers."""

import heapq
import itertools
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simulations.scenario import Replay, Scenario, Work

Floats = NDArray[np.float64]
CHUNK = 4096


class Arrival(NamedTuple):
    at: float
    site: str
    service: str
    work: float  # how long a consumer takes over it


def requests(scenario: Scenario) -> Iterator[Arrival]:
    """Every request of the scenario, in order of arrival."""

    def one_by_one(site: str, service: str) -> Iterator[Arrival]:
        for times, works in chunks(scenario, site, service):
            for at, work in zip(times.tolist(), works.tolist(), strict=True):
                yield Arrival(at, site, service, work)

    return heapq.merge(*itertools.starmap(one_by_one, scenario.places()))


def chunks(scenario: Scenario, site: str, service: str) -> Iterator[tuple[Floats, Floats]]:
    """Arrival times and work times at one queue, a few thousand at a time.

    Each queue has its own random streams, so a change at one site leaves the others as they were.
    """
    seeds = [scenario.seed, zlib.crc32(site.encode()), zlib.crc32(service.encode())]
    arriving, working = np.random.default_rng(seeds).spawn(2)
    load = scenario.sites[site][service].load
    if isinstance(load, Replay):
        stream = _replayed(load, scenario.duration, arriving)
    else:
        stream = _poisson(load, scenario.duration, arriving)
    for times in stream:
        if len(times):
            yield times, _work(scenario.services[service].work, len(times), working)


def _poisson(rates: dict[float, float], end: float, rng: np.random.Generator) -> Iterator[Floats]:
    """Stretch a stream of one request a second over the running total of the load."""
    starts = [at for at in rates if at < end]
    edges = np.array([*starts, end])
    totals = np.concatenate(([0.0], np.cumsum(np.diff(edges) * [rates[at] for at in starts])))
    reached = 0.0
    while reached < totals[-1]:
        marks = reached + np.cumsum(rng.standard_exponential(CHUNK))
        reached = marks[-1]
        yield np.interp(marks[marks < totals[-1]], totals, edges)


def _replayed(load: Replay, end: float, rng: np.random.Generator) -> Iterator[Floats]:
    """Spread each row's requests at random over its bucket. What `shift` skips comes last."""
    trace = load.recorded
    shift = load.shift % trace.length
    # Rounding the running total keeps the sum exact when a count times the scale is a fraction.
    totals = np.floor(np.cumsum(trace.counts * load.scale) + 0.5).astype(np.int64)
    counts = np.diff(totals, prepend=0)
    for since, until, offset in ((shift, trace.length, -shift), (0.0, shift, trace.length - shift)):
        until = min(until, end - offset)
        first, last = np.searchsorted(trace.starts, (since - trace.bucket, until))
        while first < last:
            stop = min(last, max(first + 1, np.searchsorted(totals, totals[first] + CHUNK)))
            times = np.repeat(trace.starts[first:stop], counts[first:stop])
            times = np.sort(times + trace.bucket * rng.random(len(times)))
            yield times[(times >= since) & (times < until)] + offset
            first = stop


def _work(work: Work, count: int, rng: np.random.Generator) -> Floats:
    if work.distribution == "constant":
        return np.full(count, work.mean)
    if work.distribution == "exponential":
        return rng.exponential(work.mean, count)
    return work.mean * rng.lognormal(-(work.sigma**2) / 2, work.sigma, count)
