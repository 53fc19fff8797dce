import pytest

from cep_rules import load_rules
from config import ConfigError
from model.alert import Pushed


def test_for_needs_an_unbroken_run(rig):
    rules = rig({"expr": "depth > 1", "for": "2s"})
    assert rules.firing("depth", [2, 2, 0, 2, 2, 2, 2, 0]) == "00000110"


def test_a_value_that_hovers_at_the_threshold_starts_once_and_stops_once(rig):
    rules = rig({"expr": "depth > 100", "clear": "depth < 60"})
    assert rules.firing("depth", [99, 101, 99, 101, 70, 59, 70]) == "0111100"


def test_a_pending_rule_outlives_an_unrelated_edit_and_a_broken_file(rig):
    slow = {"expr": "depth > 1", "for": "60s"}
    rules = rig(slow)
    assert rules.firing("depth", [2] * 51) == "0" * 51
    rules.engine.reload(rules.load(slow, "wait > 5", vars={"other": 1}), 50)
    rules.path.write_text("rules:\n- alert: [")
    with pytest.raises(ConfigError, match="not valid YAML"):
        rules.engine.reload(load_rules(rules.path), 50)
    assert rules.firing("depth", [2] * 10, start=51) == "0" * 9 + "1"


def test_a_rule_whose_var_changed_starts_again_but_its_window_does_not(rig):
    rule = {"expr": "count_over_time(depth[1m]) > $n", "for": "2s"}
    rules = rig(rule, vars={"n": 1})
    assert rules.firing("depth", [1] * 6) == "000111"
    rules.engine.reload(rules.load(rule, vars={"n": 5}), 6)
    assert rules.firing("depth", [1] * 3, start=6) == "001"


def test_a_removed_rule_stops_firing(rig):
    rules = rig("depth > 1")
    assert rules.step(0, depth=2)
    rules.engine.reload(rules.load("wait > 1"), 0)
    assert not rules.step(1, depth=2)


@pytest.mark.parametrize("clear", [{}, {"clear": "depth < 1"}])
def test_unknown_neither_fires_nor_clears(rig, clear):
    rules = rig({"expr": "depth > 1"} | clear)
    assert rules.firing("depth", [None, 0, None, 2, None, None, 0, None]) == "00011100"


def test_unknown_does_not_complete_or_restart_a_for(rig):
    assert rig({"expr": "depth > 1", "for": "2s"}).firing("depth", [2, 2, None, 2]) == "0001"


def test_unless_waits_for_a_figure_that_has_become_unknown(rig):
    rules = rig("sla unless depth > 1")
    assert rules.firing("depth", [2, None, 0, None, 2]) == "00110"


def test_a_figure_that_was_never_known_does_not_hold_an_alert(rig):
    assert rig("depth > 1 or echo_latency > 1").firing("depth", [2, 0]) == "10"


def test_a_figure_unknown_for_five_minutes_is_absent(rig):
    assert rig("depth > 1").firing("depth", [2] + [None] * 301) == "1" * 301 + "0"


def test_absence_sees_an_unknown_figure(rig):
    assert rig("absent(depth)").firing("depth", [1, None, 1]) == "010"


def test_absence_over_time_waits_for_a_whole_window_after_a_start_or_reload(rig):
    rules = rig("absent_over_time(depth[3s])")
    assert rules.firing("depth", [None] * 4 + [1] + [None] * 4) == "000100001"
    rules.engine.reload(rules.load("absent_over_time(wait[2s])"), 9)
    assert rules.firing("wait", [None] * 3, start=9) == "001"


def test_an_alert_ends_when_its_series_goes_stale_even_with_clear(rig):
    rules = rig({"expr": "depth > 1", "clear": "depth < 1"})
    assert rules.step(0, depth=2, of={"every": 5})
    assert rules.engine.evaluate(19)
    assert not rules.engine.evaluate(21)


def test_clear_cannot_end_an_alert_whose_expression_is_true(rig):
    assert rig({"expr": "depth > 1", "clear": "depth < 5"}).firing("depth", [2, 2, 1]) == "110"


def test_clear_applies_to_the_alerts_that_agree_with_its_labels(rig):
    rules = rig({"expr": "depth > 1", "clear": "cpu < 0.5"})
    for now, depth in enumerate([2, 0]):
        rules.report(now, "home", depth=depth, of={"cpu": 0.9})
        rules.report(now, "paris", depth=depth, of={"cpu": 0.1})
        found = rules.labels(now)
    assert found == ["q/home"]


def test_one_services_pushed_value_does_not_clear_anothers(rig):
    rules = rig({"expr": "load > 5", "clear": "load < 2"}, events=["load"])
    for now, loads in enumerate([(9, 9), (3, 1)]):
        for service, load in zip("ab", loads, strict=True):
            rules.engine.push(Pushed("load", load, service, 10), now)
        found = rules.labels(now)
    assert found == ["a/home"]


def test_state_follows_its_series_when_others_come_and_go(rig):
    rules = rig({"expr": "depth > 1", "for": "3s"})
    rules.report(0, "ohio", depth=0)
    for now in range(5):
        rules.report(now, "paris", depth=2)
        if now == 1:
            rules.report(now, "ohio", names=["q", "new"], depth=0)
        if now == 4:
            rules.engine.forget("ohio")
        alerts = rules.engine.evaluate(now)
    assert [(a.labels["site"], a.since) for a in alerts] == [("paris", 3)]


def test_an_alert_carries_its_action_and_the_figures_that_made_it_fire(rig):
    expr = "wait > sla and on(site) cpu > 0.5 and max_over_time(depth[1m]) > 0"
    rules = rig({"expr": expr, "action": "shed 20%", "keep": "$k"}, vars={"k": "50%"})
    rules.step(7, wait=12, depth=3, of={"cpu": 0.75})
    (alert,) = rules.step(8, wait=20, depth=9, of={"cpu": 0.9})
    assert (alert.action, alert.share, alert.keep, alert.since) == ("shed", 0.2, 0.5, 7)
    assert alert.labels == {"site": "home", "service": "q"}
    shown = {"value": 12, "wait": 12, "sla": 10, "cpu": 0.75, "max_over_time(depth[1m])": 3}
    assert alert.values == shown


def test_infinity_is_left_out_of_the_figures(rig):
    (alert,) = rig("depth / consumers > 1").step(0, depth=3, consumers=0)
    assert alert.values == {"depth": 3, "consumers": 0}


@pytest.mark.parametrize(
    ("depths", "expected"),
    [
        ([1, 2, 3], "001"),
        ([1, 0, 2, 0, 3, 3, 3, 0], "00001110"),
        ([1, 0, 2, 0, 0, 3], "000000"),
        ([1, 1, 2, 0, 0, 3], "000001"),
        ([2, 1, 3], "000"),
        ([3, 2, 1], "000"),
        ([1, 2, 3, None, 0], "00110"),
    ],
)
def test_a_sequence_needs_its_steps_in_order_and_in_time(rig, depths, expected):
    rules = rig({"sequence": ["depth == 1", "depth == 2", "depth == 3"], "within": "4s"})
    assert rules.firing("depth", depths) == expected


def test_steps_that_hold_together_take_an_evaluation_each(rig):
    rules = rig({"sequence": ["depth > 0", "depth > 1"], "within": "4s"})
    assert rules.firing("depth", [2, 2]) == "01"


def test_a_sequence_joins_its_steps_on_their_labels(rig):
    rules = rig({"sequence": ["cpu > 0.9", "depth > 1"], "within": "1m"})
    rules.step(0, "paris", depth=0, of={"cpu": 1.0})
    rules.report(1, "paris", depth=2, of={"cpu": 0.0})
    rules.report(1, "home", depth=2, of={"cpu": 0.0})
    assert rules.labels(1) == ["q/paris"]
