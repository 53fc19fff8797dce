from tests.cep_rules.rig import Rig


def test_a_window_too_long_for_the_fleet_keeps_the_newest_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("cep_rules.table.MAX_SAMPLES", 20)
    rig = Rig(tmp_path, "min_over_time(depth[1h]) == 20", "min_over_time(depth[5s]) == 24")
    for t in range(30):
        for site in "home", "away":
            rig.report(t, site=site, depth=t)
        alerts = rig.engine.evaluate(t)
        assert bool(rig.engine.problems()) == (t >= 10)
    assert sorted(alert.name for alert in alerts) == ["R0", "R0", "R1", "R1"]
    [problem] = rig.engine.problems()
    assert problem.startswith("rule R0:")
