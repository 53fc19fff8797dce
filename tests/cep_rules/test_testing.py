import pytest

from cep_rules.script import parse_values
from cep_rules.testing import run_tests
from config import ConfigError


@pytest.fixture
def run(tmp_path):
    def run(series, expect, rule="wait > sla"):
        (tmp_path / "rules.yaml").write_text(f"events: [load]\nrules:\n- alert: A\n  expr: {rule}")
        case = f"- name: a case\n  series:\n    {series}\n  expect:\n  - {expect}"
        (tmp_path / "test.yaml").write_text(f"rules: rules.yaml\ntests:\n{case}")
        (outcome,) = run_tests(tmp_path / "test.yaml")
        return [(failure.line, failure.message) for failure in outcome.failures]

    return run


def test_values_are_written_as_for_promtool():
    expected = [-1, 5, 5, 1, 3, 5, 2, 1.5, None, None, 1000, "silent"]
    assert parse_values("-1 5x1 1+2x2 2-0.5x1 _x2 1e3 silent") == expected


@pytest.mark.parametrize(
    ("series", "rule", "labels"),
    [
        ('echo_breach{service="q"}: 2 1 0', "sum_over_time(echo_breach[1m]) == 3", "service: q"),
        ('sla{service="q"}: 5', "sla == 5", "service: q"),
        ('link_rtt{peer="paris"}: 0.5', "link_rtt == 0.5", "peer: paris"),
        ('load{service="q"}: 7', "load == 7", "service: q"),
        ("broker_alarm: 0 1", "broker_alarm == 1", ""),
        ("cpu: 0+0.125x9", "cpu == 0.625", ""),
    ],
)
def test_every_kind_of_series_can_be_played(run, series, rule, labels):
    assert run(series, f"{{at: 5s, alert: A, firing: [{{site: home, {labels}}}]}}", rule) == []


def test_a_wrong_expectation_fails_with_its_line_and_what_fired(run):
    assert run('wait{service="q"}: 99', "{at: 1s, alert: A, firing: []}") == [
        (7, "A at 1s: expected nothing, got {service='q', site='home'}")
    ]
    expect = "{at: 1s, alert: A, action: shed, firing: [{site: home, service: q}]}"
    assert "expected the action shed, got notify" in run('wait{service="q"}: 99', expect)[0][1]


@pytest.mark.parametrize(
    ("series", "expect", "message"),
    [
        ("wiat: 1", "at: 1s, alert: A", "did you mean 'wait'"),
        ("wait: 1", "at: 1s, alert: A", "needs the label service"),
        ("cpu > 1: 1", "at: 1s, alert: A", "expected one series"),
        ("cpu: 1,5", "at: 1s, alert: A", "'1,5' is not a value"),
        ("cpu: 1x999999999", "at: 1s, alert: A", "limit"),
        ("silence: 1", "at: 1s, alert: A", "follows from the reports"),
        ('load{site="paris"}: 1', "at: 1s, alert: A", "only at the site under test"),
        ('cpu: 1\n    cpu{site="home"}: 2', "at: 1s, alert: A", "given twice"),
        ("cpu: 1", "at: 1s, alert: FleetHott", "did you mean 'FleetHot'"),
        ("cpu: 1", "at: 30d, alert: A", "limit"),
    ],
)
def test_a_wrongly_written_test_is_refused(run, series, expect, message):
    with pytest.raises(ConfigError, match=message):
        run(series, f"{{{expect}, firing: []}}")
