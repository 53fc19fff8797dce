"""`shedder simulate`, from the file to what is printed."""

import json
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from config import ConfigError
from console.commands.simulate import simulate
from console.output import Failure

SCENARIO = """\
duration: 15s
rtt: {london: {paris: 10ms}}
services:
  orders: {sla: 3s, work: {mean: 200ms, distribution: lognormal, sigma: 0.5}}
sites:
  london:
    orders: {consumers: {0s: 5, 12s: 0, 13s: 5}, load: {0s: 10/s, 3s: 60/s}}
  paris:
    orders: {consumers: 20, load: {trace: requests.csv, scale: 10, shift: 2h}}
"""


@pytest.fixture
def written(tmp_path):
    def write(text=SCENARIO):
        (tmp_path / "requests.csv").write_text("seconds,requests\n0,5\n10,8\n20,3\n")
        (tmp_path / "peak.yaml").write_text(text)
        return str(tmp_path / "peak.yaml")

    return write


def test_the_table_has_a_row_for_each_policy(written, capsys):
    simulate(written())
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:7]]
    assert [row[0] for row in rows] == ["none", "shedder", "pull", "ttl", "bound"]
    assert len({row[1] for row in rows}) == 1, "all serve the same requests"


def test_the_same_seed_gives_the_same_output_in_any_process(tmp_path):
    def run(seed, hash_seed):
        page = tmp_path / "page.html"
        command = [
            "simulate",
            "--policy",
            "none,shedder,pull,ttl",
            "outage",
            "--json",
            "--seed",
            seed,
            "--html",
            page,
        ]
        printed = subprocess.run(
            [sys.executable, "-m", "console", *command],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            check=True,
        )
        return json.loads(printed.stdout), page.read_bytes()

    first = run("7", "1")
    assert first == run("7", "2")
    assert first[0]["none"] != run("8", "1")[0]["none"]


def test_runs_give_confidence_intervals(written, capsys):
    simulate(written(), policy=["none"], runs=4, json=True)
    none = json.loads(capsys.readouterr().out)["none"]
    assert 0 < none["missed_ci95"] < none["missed_pct"]
    assert none["wait_p50"] < none["wait_p95"] <= none["wait_p99"]


@pytest.mark.parametrize("sweep", ["keep=0.1,0.7", "max_rate=500/s,5/s", "bandwidth=1MB/s,3kB/s"])
def test_a_sweep_changes_the_outcome(written, capsys, sweep):
    simulate(written(), policy=["shedder"], sweep=sweep, json=True)
    eager, sparing = (each["shedder"] for each in json.loads(capsys.readouterr().out).values())
    assert eager["wait_p50"] < sparing["wait_p50"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": "keep"}, "VAR=a,b,c"),
        ({"sweep": "max_hop=1,2"}, "did you mean 'max_hops'"),
        ({"sweep": "sla=3s,soon"}, "sla=soon: expected a duration"),
        ({"sweep": "keep=lots"}, "keep=lots: .*number"),
        ({"policy": ["push"]}, "no policy 'push'"),
    ],
)
def test_bad_options_are_explained(written, options, message):
    with pytest.raises(Failure, match=message):
        simulate(written(), **options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    orders: {consumers: 20", "    order: {consumers: 20", ":9: .*did you mean 'orders'"),
        ("60/s", "fast", ":7: sites.london.orders.load.3s: expected a rate"),
        ("12s:", "noon:", ":7: .*expected a duration"),
        ("requests.csv", "absent.csv", ":9: .*cannot read"),
        ("requests.csv", "peak.yaml", ":9: .*peak.yaml: it has no rows with times"),
        ("scale:", "scales:", ":9: .*unknown key; did you mean 'scale'"),
        ("paris: 10ms", "ohio: 10ms", ":2: rtt: no round trip between london and paris"),
        ("60/s", "900000000/s", "more than 1,000,000,000 requests"),
        ("15s", "100d", ":1: duration: is more than"),
        ("sites:", "drains: [{site: londn}]\nsites:", ":5: .*did you mean 'london'"),
        ("sites:", "cuts: [{sites: paris, from: 9s, until: 2s}]\nsites:", "later than `from`"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(written, old, new, message):
    with pytest.raises(ConfigError, match=message):
        simulate(written(SCENARIO.replace(old, new)))


@pytest.mark.parametrize("count", ["", "NaN", "n/a"])
def test_gaps_in_a_trace_are_named_beside_the_results(written, tmp_path, capsys, count):
    def run(rows):
        (tmp_path / "requests.csv").write_text(f"seconds,requests\n0,5\n10,8\n{rows}40,3\n")
        simulate(scenario, ["none"], json=True, html=tmp_path / "page.html")
        return capsys.readouterr()

    scenario = written()
    assert "has gaps" not in run("20,0\n30,0\n").err
    absent = run("")
    assert "2 bucket(s) of 10s with no row." in absent.err
    blank = run(f"30,{count}\n")
    assert blank.out == absent.out
    note = "1 bucket(s) of 10s with no row, and 1 row(s) with no count, the first on line 4."
    assert note in blank.err
    assert note in (tmp_path / "page.html").read_text()


def test_an_unknown_name_lists_the_shipped_scenarios():
    with pytest.raises(ConfigError, match="calm, flood"):
        simulate("spoke")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text(written, tmp_path):
    name = '"><img src=x>'
    simulate(written(SCENARIO.replace("orders:", f"'{name}':")), html=tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text())
    assert page.tags.count("svg") == 10
    assert page.attributes.isdisjoint({"src", "href"})
    for expected in (name, "SLA 3s", "london → paris", "Shedder's decisions"):
        assert expected in page.text


def test_the_manuals_scenario_runs(written, capsys):
    manual = (Path(__file__).parents[2] / "docs/simulator.md").read_text()
    simulate(written(manual.split("```yaml\n")[1].split("```")[0]), ["shedder"], json=True)
    assert json.loads(capsys.readouterr().out)["shedder"]["moved_pct"] > 0
