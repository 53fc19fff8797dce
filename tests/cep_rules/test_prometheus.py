"""Every supported expression gives the values that Prometheus gives, on generated series."""

import random
import re
import subprocess

import numpy as np
import pytest
import yaml

from cep_rules.functions import FUNCTIONS
from cep_rules.language import Compiler
from cep_rules.nodes import AGGREGATIONS, ARITHMETIC, COMPARISONS, Moment
from cep_rules.store import Store
from cep_rules.vector import TRUE
from model.report import Member, Report, ServiceReport
from simulations.servers.base import program

SITES, SERVICES, STEPS = ["london", "paris", "ohio"], ["orders", "orders.eu", "mail"], 90
FIELDS = ["wait", "depth", "echo_breaches", "consumers", "sla"]
ARGUMENTS = {"quantile_over_time": "0.9, {}", "predict_linear": "{}, 30"}

EXPRESSIONS = [
    "wait",
    'wait{site="paris"}',
    'wait{site!="paris", service=~"orders.*"}',
    'wait{service!~"orders"}',
    'wait{service=~"order|mail"}',
    "-wait",
    "-wait ^ 2 + 2 ^ 3 ^ 2 * (1 > bool 0) - -7 % 4",
    "wait > 0.4 * sla",
    "wait > on(site) group_left cpu * 50",
    "cpu * 50 < on(site) group_right wait",
    "cpu - ignoring(service) group_right depth",
    'wait{site="paris"} - on(service) wait{site="london"}',
    'wait{site="paris"} > ignoring(site) wait{site="london"}',
    "wait / on(service) group_left sum by (service) (wait)",
    "avg by (service) (wait > bool sla) > 0.5",
    "max(sum by (site) (depth / consumers))",
    "wait > 20 and depth > 10",
    "wait > 20 or depth > 10",
    'wait{site="ohio"} or cpu',
    "wait unless consumers > 1",
    "wait and on(site) cpu > 0.5",
    "cpu and ignoring(service) consumers == 0",
    "wait unless on(service) consumers == 0",
    "wait > 30 or on(site) cpu",
    "wait and on() consumers == 3",
    'absent(wait{site="paris", service="mail"})',
    'absent(wait{site="rome", service=~"m.*"})',
    "absent(wait > 45)",
    'absent_over_time(wait{site="ohio", service="mail"}[2s])',
    'absent_over_time(depth{site="rome"}[5s])',
    "deriv(sla[20s]) == 0",
    "quantile_over_time(0, wait[9s]) + quantile_over_time(1, wait[9s])",
    'sum by (site) (rate(echo_breaches{service!="mail"}[15s]))',
    *(
        form.format(sign)
        for sign in [*ARITHMETIC, *COMPARISONS, *(f"{sign} bool" for sign in COMPARISONS)]
        for form in ["depth {} consumers", "consumers {} 2", "2 {} consumers"]
    ),
    *(
        f"{how} {grouping} ({of})"
        for how in AGGREGATIONS
        for grouping in ["", "by (site)", "by (site, service)", "without (site)"]
        for of in ["wait", "depth / consumers", "depth > 10"]
    ),
    *(
        f"{name}({ARGUMENTS.get(name, '{}').format(f'{series}[{window}]')})"
        for name in FUNCTIONS
        for series in ["wait", "echo_breaches"]
        for window in ["1500ms", "6s", "31s", "5m"]
    ),
]


def generate(rng):
    """{(name, site, service): values}, with gaps, late starts, resets and uneven reports."""
    series = {}
    for site in SITES:
        series["cpu", site, None] = [rng.random() for _ in range(STEPS)]
        for service in SERVICES:
            start, total = rng.choice([0, 0, 25]), 0
            made = {name: [None] * start for name in FIELDS}
            for _ in range(start, STEPS):
                total = rng.randrange(3) if rng.random() < 0.08 else total + rng.randrange(6)
                figures = [rng.uniform(0, 50), rng.randrange(-2, 20), total, rng.randrange(4), 30.1]
                for name, value in zip(FIELDS, figures, strict=True):
                    gap = name in FIELDS[:3] and rng.random() < 0.25
                    made[name].append(None if gap else value)
            series |= {(name, site, service): values for name, values in made.items()}
    reported = {site: [0] for site in SITES}
    for steps in reported.values():
        while (step := steps[-1] + rng.choice([1, 1, 2, 3])) < STEPS:
            steps.append(step)
    return series, reported


def ours(series, reported, times):
    store, compiler = Store("london"), Compiler()
    nodes = {text: compiler.build(text) for text in EXPRESSIONS}
    spans = {span for node in nodes.values() for part in node.walk() for span in part.spans}
    store.configure((), spans)
    results = {}
    for step in range(STEPS):
        for site in (site for site in SITES if step in reported[site]):
            services = tuple(
                ServiceReport(name=name, **{f: series[f, site, name][step] for f in FIELDS})
                for name in SERVICES
                if series["sla", site, name][step]
            )
            member, cpu = Member(site, "main", "run"), series["cpu", site, None][step]
            report = Report(member=member, seq=step, clock=0, every=2, services=services, cpu=cpu)
            store.observe(report, 1e6 + step)
        # Evaluated at every step, so that the windows are folded as they are in an agent.
        for at in (step, step + 0.25):
            moment = Moment(store.tables, dict.fromkeys(spans, 1e6), 1e6 + at)
            for text, node in nodes.items() if at == step or at in times else ():
                with np.errstate(all="ignore"):
                    layout, values, state = moment.of(node)
                if at in times:
                    found = np.flatnonzero(state == TRUE)
                    results[text, at] = {layout.labels[i]: values[i] for i in found}
    return results


def theirs(series, reported, times, folder):
    """promtool compares exactly, so it is told to expect nothing and its complaints are read."""

    def written(site, step, value):
        return "_" if step not in reported[site] else "stale" if value is None else repr(value)

    inputs = [
        {
            "series": f'{name}{{site="{site}"' + (f', service="{service}"}}' if service else "}"),
            "values": " ".join(written(site, step, value) for step, value in enumerate(values)),
        }
        for (name, site, service), values in series.items()
    ]
    asked = [(text, at) for text in EXPRESSIONS for at in times]
    queries = [
        {"expr": f"{text} # {number}", "eval_time": f"{at * 1000:.0f}ms", "exp_samples": []}
        for number, (text, at) in enumerate(asked)
    ]
    test = {"interval": "1s", "input_series": inputs, "promql_expr_test": queries}
    file = {"evaluation_interval": "1s", "tests": [test]}
    (folder / "test.yaml").write_text(yaml.dump(file, Dumper=yaml.CSafeDumper))
    command = [program("promtool"), "test", "rules", folder / "test.yaml"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    output = done.stdout + done.stderr
    assert "err:" not in output
    results = {key: {} for key in asked}
    for number, got in re.findall(r'# (\d+)", time: .*\n\s*exp: nil\n\s*got: (.*)', output):
        for labels, value in re.findall(r"\{(.*?)\} ([^,]+)", got):
            pairs = re.findall(r'(\w+)="(.*?)"', labels)
            key = tuple(pair for pair in pairs if pair[0] != "__name__")
            results[asked[int(number)]][key] = float(value)
    return results


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_values_equal_those_of_prometheus(seed, tmp_path):
    rng = random.Random(seed)
    series, reported = generate(rng)
    times = [step + rng.choice([0, 0.25]) for step in range(6, STEPS, 4)]
    expected = theirs(series, reported, times, tmp_path)
    got = ours(series, reported, times)
    for key, values in expected.items():
        assert got[key] == pytest.approx(values, rel=1e-8, abs=1e-8, nan_ok=True), key
    never_a_value = set(EXPRESSIONS) - {text for (text, _), values in expected.items() if values}
    assert not never_a_value
