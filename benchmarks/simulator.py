"""The simulator, with the controller on, against a plain SimPy model with no controller.

Five sites, 200 requests a second each, SLA 30 s. Each run is a fresh process, timed in CPU seconds.
"""

import argparse
import multiprocessing
import random
import resource
import statistics
import time
from collections.abc import Callable, Generator
from concurrent.futures import ProcessPoolExecutor
from math import log

import simpy

from simulations.scenario import Scenario
from simulations.simulate import simulate

SITES, RATE, SLA, WORK, SIGMA, CONSUMERS = 5, 200.0, 30.0, 0.2, 0.5, 50
Process = Generator[simpy.Event, None, None]


def plain_simpy(duration: float) -> int:
    env, rng = simpy.Environment(), random.Random(1)
    served = missed = 0

    def request(consumers: simpy.Resource) -> Process:
        nonlocal served, missed
        arrived = env.now
        with consumers.request() as turn:
            yield turn
            served += 1
            missed += env.now - arrived > SLA
            yield env.timeout(rng.lognormvariate(log(WORK) - SIGMA**2 / 2, SIGMA))

    def producer(consumers: simpy.Resource) -> Process:
        while True:
            yield env.timeout(rng.expovariate(RATE))
            env.process(request(consumers))

    for _ in range(SITES):
        env.process(producer(simpy.Resource(env, CONSUMERS)))
    env.run(duration)
    return served


def _shedder(duration: float, first_site_consumers: int) -> int:
    counts = [first_site_consumers] + [CONSUMERS] * (SITES - 1)
    scenario = Scenario.model_validate(
        {
            "duration": duration,
            "services": {"orders": {"sla": SLA, "work": {"mean": WORK, "sigma": SIGMA}}},
            "sites": {
                f"site{index}": {"orders": {"consumers": count, "load": RATE}}
                for index, count in enumerate(counts)
            },
        }
    )
    return simulate(scenario, "shedder").requests


def shedder_calm(duration: float) -> int:
    return _shedder(duration, CONSUMERS)


def shedder_shedding(duration: float) -> int:
    """One site has half its consumers, and sheds throughout."""
    return _shedder(duration, CONSUMERS // 2)


def measure(model: Callable[[float], int], duration: float) -> tuple[int, float, float]:
    """Requests, CPU seconds and peak memory in MB."""
    began = time.process_time()
    requests = model(duration)
    spent = time.process_time() - began
    return requests, spent, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=300, help="simulated seconds")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    cases = [(plain_simpy, options.duration)] + [
        (model, options.duration * times)
        for model in (shedder_calm, shedder_shedding)
        for times in (1, 10)
    ]
    print("| model | simulated | CPU | requests a second (least to most) | x SimPy | peak memory |")
    print("|---|---|---|---|---|---|")
    baseline = 0.0
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        for model, duration in cases:
            runs = [pool.submit(measure, model, duration).result() for _ in range(options.runs)]
            rates = [requests / spent for requests, spent, _ in runs]
            rate = statistics.median(rates)
            baseline = baseline or rate
            print(
                f"| {model.__name__} | {duration:g} s "
                f"| {statistics.median(run[1] for run in runs):.2f} s "
                f"| {rate:,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) | {rate / baseline:.1f} "
                f"| {max(run[2] for run in runs):.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
