"""The rule engine's CPU time: by window length, against reactivex, and for a large fleet."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from time import process_time
from typing import NamedTuple

from benchmarks.harness import save
from benchmarks.rules.load import Load, only
from benchmarks.rules.rivals import RULES, WINDOW, WINDOWS, Firing, Reactive
from cep_rules import Engine, Rules, load_rules
from cep_rules.functions import FUNCTIONS
from model.alert import Alert


class Figure(NamedTuple):
    what: str
    value: float
    unit: str
    goal: str = ""
    met: bool = True


def play(rules: Rules, load: Load, seconds: int) -> Iterator[tuple[float, list[Alert]]]:
    """For each second, the CPU time of taking in every report and evaluating, and the alerts."""
    engine = Engine(rules, "site0")
    for now in range(seconds):
        reports = load.reports(now)
        start = process_time()
        for report in reports:
            engine.observe(report, now)
        alerts = engine.evaluate(now + 0.5)
        yield process_time() - start, alerts


def cost(rules: Rules, load: Load, warm_up: int, seconds: int) -> list[float]:
    return [spent for spent, _ in play(rules, load, warm_up + seconds)][warm_up:]


def window_length() -> Iterator[Figure]:
    """Every window function but the quantile, with full windows, over one turn of the longest."""
    load, lengths, costs = Load(2, 200, hot=0.2), (10, 60, 600, 3600), []
    for length in lengths:
        calls = {name: f"{name}(wait[{length}s])" for name in FUNCTIONS}
        calls["predict_linear"] = f"predict_linear(wait[{length}s], 10)"
        del calls["quantile_over_time"]
        rules = only({name: f"{call} > 1e9" for name, call in calls.items()})
        spent = cost(rules, load, length, max(lengths))
        costs.append(sum(spent) / len(spent) / load.samples_a_second * 1e6)
        yield Figure(f"{length} s windows", costs[-1], "us a sample")
    growth = max(costs) / costs[0]
    yield Figure("dearest window / shortest", growth, "x", "under 1.5", growth < 1.5)


def against_reactivex() -> Iterator[Figure]:
    load, seconds = Load(3, 200, hot=0.2), WINDOW + 20
    ours, expected = 0.0, list[Firing]()
    for spent, alerts in list(play(only(RULES), load, seconds))[WINDOW:]:
        ours += spent
        expected.append({(a.name, a.labels["site"], a.labels["service"]) for a in alerts})
    if {rule for firing in expected for rule, *_ in firing} != set(RULES):
        sys.exit("a rule never fired, so the comparison would prove little")
    samples = (seconds - WINDOW) * load.samples_a_second
    yield Figure("engine", ours / samples * 1e6, "us a sample")
    for name, windows in WINDOWS.items():
        rival, theirs = Reactive(windows), 0.0
        for now in range(seconds):
            reports = load.reports(now)
            start = process_time()
            rival.second(now, reports)
            if now >= WINDOW:
                theirs += process_time() - start
                if rival.firing != expected[now - WINDOW]:
                    sys.exit(f"{name} gave other alerts than the engine at {now} s")
        ratio = theirs / ours
        yield Figure(f"reactivex {name} / engine", ratio, "x", "2 or more", ratio >= 2)


def large_fleet() -> Iterator[Figure]:
    """The built-in rules. Decoding and unsealing the reports is not counted."""
    rules = load_rules()
    for hot in (0.0, 0.1, 1.0):
        spent = cost(rules, Load(50, 200, hot), 10, 60)
        share = 100 * sum(spent) / len(spent)
        what = f"50 sites x 200 services, {hot:.0%} hot"
        yield Figure(what, share, "% of a core", "under 25", share < 25)
    spent = cost(rules, Load(5, 1, hot=1.0), 10, 2000)
    yield Figure("5 sites x 1 service, hot", sum(spent) / len(spent) * 1e6, "us a round")


def main() -> None:
    options = argparse.ArgumentParser("python -m benchmarks.rules", description=__doc__)
    options.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    arguments, figures = options.parse_args(), []
    for part in (window_length, against_reactivex, large_fleet):
        for figure in part():
            figures.append(figure)
            verdict = figure.goal and f"{figure.goal}: {'met' if figure.met else 'MISSED'}"
            print(f"{figure.what:<46}{figure.value:>9.2f} {figure.unit:<13}{verdict}", flush=True)
        print()
    save([figure._asdict() for figure in figures], arguments.json)
    sys.exit(0 if all(figure.met for figure in figures) else 1)


if __name__ == "__main__":
    main()
