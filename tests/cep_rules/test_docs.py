import re
from pathlib import Path

from cep_rules import load_rules
from cep_rules.language import CALLABLE
from cep_rules.series import SERIES
from cep_rules.testing import run_tests

PAGE = (Path(__file__).parents[2] / "docs" / "rules.md").read_text()


def test_the_examples_load_and_pass(tmp_path):
    rules, tests = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "rules.yaml").write_text(rules)
    (tmp_path / "test.yaml").write_text(tests)
    assert [outcome.failures for outcome in run_tests(tmp_path / "test.yaml")] == [[]]


def test_every_series_function_and_built_in_rule_is_described():
    for name, family in SERIES.items():
        assert f"| `{name}` | {family.meanings[name]} |" in PAGE
    for name in [*CALLABLE, *(rule.name for rule in load_rules().rules)]:
        assert f"`{name}`" in PAGE
