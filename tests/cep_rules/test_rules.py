import pytest

from cep_rules import load_rules
from config import ConfigError


@pytest.fixture
def load(tmp_path):
    def load(text, **overrides):
        (tmp_path / "rules.yaml").write_text(text)
        return load_rules(tmp_path / "rules.yaml", overrides)

    return load


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("wiat > 1", "unknown series 'wiat'; did you mean 'wait'?"),
        ("zzz > 1", "declare a pushed value under `events`"),
        ('wait{servce="a"}', "no label 'servce' on wait; did you mean 'service'?"),
        ('cpu{queue="a"}', "it has (site)"),
        ("sum by (sites) (wait)", "did you mean 'site'?"),
        ("wait and on(sight) cpu", "no label 'sight'"),
        ("wait > $hihg", "did you mean 'high'?"),
        ("derive(wait[1m])", "did you mean 'deriv'?"),
        ("irate(wait[1m])", "the function irate is not supported"),
        ("topk(1, wait)", "the aggregation topk is not supported"),
        ("wait offset 1m", "offset is not supported"),
        ("rate(wait[1m] offset 1m)", "offset is not supported"),
        ("wait @ 5", "the @ modifier is not supported"),
        ("max_over_time((wait / sla)[1m:])", "a subquery is not supported"),
        ("wait atan2 sla", "atan2 is not supported"),
        ("wait + fill(0) sla", "fill is not supported"),
        ('{__name__="wait"}', "without a series name"),
        ('wait{site="a" or site="b"}', "`or` between label matchers"),
        ('wait{site=~"[[:alpha:]]"}', "POSIX class"),
        (r'wait{site=~"\\pL"}', "not a valid regular expression"),
        ("cpu * on(site) group_left(service) wait", "a label list after group_left"),
        ("rate(wait[1e30])", "not valid PromQL"),
        ("rate(wait[1e14])", "out of range"),
        ("wait[1m]", "needs a function around it"),
        ("rate(wait[2d])", "up to 24h"),
        ("quantile_over_time(95, wait[1m])", "between 0 and 1"),
        ("1 + 1", "only a number"),
        ('"text"', "a string"),
        ("wait >", "not valid PromQL"),
        ("wait > cpu", "write `> on(site) group_left`"),
        ("wait > 1 and cpu > 0.9", "write `and on(site)`"),
        ("wait > on(site) cpu", "use group_left"),
        ("(" * 200 + "wait" + ")" * 200, "nested deeper"),
        ("wait" + " + 1" * 2000, "longer than the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_expression_is_refused_with_its_line_rule_and_cause(load, expr, message):
    with pytest.raises(ConfigError) as caught:
        load(f"rules:\n- alert: Mine\n  expr: |\n    {expr}\n")
    (problem,) = caught.value.problems
    assert problem.line == 3
    assert problem.message.startswith("rule Mine: ")
    assert message in problem.message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rules: [{alert: A}]", "either `expr` or `sequence`"),
        ("rules: [{alert: A, sequence: [wait, depth]}]", "go together"),
        ("rules: [{alert: A, expr: wait, action: hodl}]", "did you mean 'hold'?"),
        ("rules: [{alert: A, expr: wait, action: shed 120%}]", "at most 100%"),
        ("rules: [{alert: A, expr: wait, keep: 0.5}]", "needs `action: shed`"),
        ("rules: [{alert: A, expr: wait, action: shed, keep: 55}]", "from 0 to 1"),
        ("rules: [{alert: A, expr: wait, for: soon}]", "expected a duration"),
        ("rules: [{alert: A, expr: wait}, {alert: A, expr: sla}]", "another rule has this name"),
        ("rules: [{alert: fleethot, expr: wait}]", "write 'FleetHot'"),
        ("vars: {hihg: 0.5}", "did you mean 'high'?"),
        ("vars: {high: lots}", "expected a number or a duration"),
        ("vars: {high: nan}", "finite"),
        ("vars: {high: -0.5}", "rules.yaml:1: vars.high: cannot be negative"),
        ("vars: {fill: 60}", "rules.yaml:1: vars.fill: must be a share of the SLA"),
        ("rules: [{alert: A, expr: wait, action: shed, stretch: 0.2}]", "needs `keep`"),
        ("vars: {keep_stretch: 55}", "rules.yaml:1: vars.keep_stretch"),
        ("vars: {keep: 55}", "rules.yaml:1: vars.keep"),
        ("vars: {trend: 0}", "rules.yaml:1: vars.trend"),
        ("events: [wait]", "already a series"),
        ("disable: [FleetHott]", "did you mean 'FleetHot'?"),
    ],
)
def test_a_wrong_file_is_refused(load, text, message):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert message in str(caught.value)


def test_every_problem_is_told_at_once(load):
    with pytest.raises(ConfigError) as caught:
        load(
            "rules:\n- alert: A\n  expr: wait\n  acton: shed\n"
            "- alert: B\n  expr: dept > 1\n  clear: wait < $nope\n"
        )
    found = [(problem.line, problem.message[:6]) for problem in caught.value.problems]
    assert found == [(4, "rule A"), (6, "rule B"), (7, "rule B")]


def test_own_rules_and_vars_win_over_built_in_ones(load):
    rules = load(
        "vars: {hot_sites: 0.875, fill: 0.5}\ndisable: [EchoLate]\n"
        "rules: [{alert: BrokerAlarm, expr: broker_disk > $fill}]",
        fill=0.25,
    )
    by_name = {rule.name: rule for rule in rules.rules}
    assert len(by_name) == len(rules.rules) == len(load_rules().rules) - 1
    assert "EchoLate" not in by_name
    assert by_name["BrokerAlarm"].steps == ("broker_disk > 0.25",)
    assert "> 0.875" in by_name["FleetHot"].steps[0]


def test_no_break_spaces_are_spaces(rig):
    assert rig("depth\xa0>\xa01").firing("depth", [1, 2]) == "01"


def test_an_override_must_name_a_var():
    with pytest.raises(ConfigError, match="did you mean 'fill'"):
        load_rules(None, {"fil": 1})


def test_an_empty_file_leaves_the_built_in_rules(load):
    assert load("# nothing yet\nrules:\n") == load_rules()


def test_vars_are_numbers_or_windows_but_not_in_quotes_or_comments(rig):
    expr = 'sum_over_time(depth{service=~"q$|$w"}[$w]) * $n ^ 2 # $nope'
    rules = rig(expr, vars={"w": "1500ms", "n": -2})
    for now in range(5):
        rules.report(now, depth=1)
    assert rules.value(4) == 2 * 4


def test_windows_that_differ_by_less_than_a_second_are_not_confused(rig):
    rules = rig("count_over_time(depth[900ms]) - count_over_time(depth[100ms])")
    for now in (0, 0.4, 0.8):
        rules.report(now, depth=1)
    assert rules.value(0.8) == 2
