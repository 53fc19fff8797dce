"""Verdicts on a history that the production recorder wrote, from a fleet in observe mode."""

import json
import time
from contextlib import closing

import pytest

from config import ConfigError, load_settings
from console.commands.simulate import simulate as command
from console.output import Failure
from shedder.records.history import Past
from shedder.records.recorder import Recorder
from shedder.records.writer import Records
from shedder.state import open_store
from simulations.engine.agents import Agents
from simulations.engine.world import World
from simulations.history import _replay, verdict
from simulations.history.episodes import find
from simulations.history.replays import Stretch, replays, with_few_helpers
from simulations.simulate import result_of, simulate
from simulations.tables import verdict_notes, verdict_table
from tests.simulations.fleets import scenario

SITE = f"""\
site: a
broker: {{url: "memory://a"}}
fleet_key: {"k" * 32}
state: state
services:
  orders: {{sla: 12s, mode: observe}}
"""
# A burst that comes near the SLA and passes, and later a spike that breaks it.
LOAD = {0: 20, 30: 90, 37: 10, 150: 60, 230: 10}
FLEET = scenario(
    {"a": {"consumers": 8, "load": LOAD}, "b": {"consumers": 16, "load": 20}},
    duration=330,
    service={"sla": 12, "mode": "observe"},
)


@pytest.fixture
async def recorded(tmp_path):
    (tmp_path / "site.yaml").write_text(SITE)
    settings = load_settings(tmp_path / "site.yaml")
    began, world = time.time() - 3600, World(FLEET)
    with closing(open_store(settings.state, "a", "main")) as store:
        store.claim("test", 60)
        store.prepare(None)
        records = Records(store, "test")
        recorder = Recorder(records, "a")

        def record(event):
            report = event[1].report
            if report and report.whole:
                recorder.reported(report, began + world.clock.now)

        Agents(world).steps.subscribe(record)
        world.run()
        recorder.stop(began + world.clock.now)
        await records.close()
        yield Past(store), settings, began, result_of(world)


def test_the_verdict_agrees_with_what_happened(recorded):
    past, settings, began, happened = recorded

    found = verdict(past, began, began + 3600, settings)

    (orders,) = found.services
    assert happened.moved_pct == 0
    assert (orders.breaches, orders.false_alarms, orders.unwarned) == (1, 1, 0)
    assert 0 < orders.warning < 30
    missed = happened.missed_pct * happened.requests / 100
    assert orders.replayed.missed_without == pytest.approx(missed, rel=0.15)
    acting = simulate(FLEET.varied("mode", "act"), "shedder")
    assert orders.replayed.missed_with == acting.missed_pct == 0
    assert orders.replayed.moved == pytest.approx(acting.moved_pct * acting.requests / 100, rel=0.2)
    assert verdict_table(found)[1][0][:2] == ["orders", 1]
    assert f"saves {orders.replayed.missed_without:,} of" in verdict_notes(found)[0]


def test_a_short_burst_is_replayed_at_its_full_height(recorded):
    past, settings, began, _ = recorded
    ((_, replay),) = replays(past, find(past, began, began + 100), settings)
    assert max(replay.sites["a"]["orders"].load.values()) == pytest.approx(LOAD[30], rel=0.15)


def test_workers_give_the_verdict_of_a_single_core(recorded, monkeypatch):
    past, settings, began, _ = recorded

    def on(cores):
        monkeypatch.setattr("os.cpu_count", lambda: cores)
        return verdict(past, began, began + 3600, settings)

    found = on(2)
    assert found.services[0].replayed.episodes == 2
    assert found == on(1)


def test_wrong_rules_are_refused_with_their_line(recorded, tmp_path):
    past, settings, began, _ = recorded
    rules = tmp_path / "rules.yaml"
    rules.write_text("rules:\n- {alert: Slow, expr: wiat > 1}\n")
    with pytest.raises(ConfigError, match=r"rules\.yaml:2: .*did you mean 'wait'"):
        verdict(past, began, began + 3600, settings.model_copy(update={"rules": rules}))


def test_a_calm_stretch_has_nothing_to_report(recorded):
    past, _, began, _ = recorded
    found = verdict(past, began, began + 25)
    assert (found.services, found.calm) == ([], 1)


def test_the_command_replays_history_under_every_policy(recorded, tmp_path, capsys):
    site = str(tmp_path / "site.yaml")
    command(site, from_history=True, json=True, html=tmp_path / "page.html")
    results = json.loads(capsys.readouterr().out)
    assert results["none"]["missed_pct"] > 10 > results["shedder"]["missed_pct"]
    with pytest.raises(Failure, match="nothing to replay"):
        command(site, from_history=True, since="5m")


def test_a_time_when_the_agent_was_not_running_is_not_called_calm(recorded):
    past, _, began, _ = recorded
    found = verdict(past, began + 1000, began + 3600)
    assert verdict_notes(found)[0].startswith("Nothing was recorded")


@pytest.mark.parametrize(("rate", "two_are_enough"), [(70, True), (170, False)])
def test_a_large_fleet_is_replayed_whole_only_if_two_helpers_are_too_few(rate, two_are_enough):
    sites = {site: {"consumers": 8, "load": 10} for site in "bcdef"}
    hot = {"consumers": 8, "load": {0: 10, 15: rate}}
    whole = scenario({"a": hot, **sites}, duration=50, service={"sla": 12})
    few = with_few_helpers(whole, "orders", {"a"})
    assert (simulate(few, "shedder").missed_pct == 0) is two_are_enough

    replayed = _replay((Stretch("orders", 12, 0, 50, []), whole))

    acting = simulate(whole, "shedder")
    assert replayed.missed_with == round(acting.missed_pct * acting.requests / 100)
    assert replayed.moved == pytest.approx(acting.moved_pct * acting.requests / 100, rel=0.05)
