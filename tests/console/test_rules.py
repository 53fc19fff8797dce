import json
import shutil

import pytest

from cep_rules import EXAMPLES
from console.cli import main


@pytest.fixture
def shedder(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["rules", *map(str, arguments)])
        return ended.value.code, *capsys.readouterr()

    return run


def test_the_shipped_example_is_valid_and_passes_its_tests(shedder):
    code, out, _ = shedder("check", EXAMPLES / "rules.yaml")
    assert (code, "3 of your own" in out) == (0, True)
    code, out, _ = shedder("test", EXAMPLES / "rules-test.yaml")
    assert (code, out.splitlines()[-1]) == (0, "4 passed.")


def test_check_names_the_line_the_rule_and_the_nearest_name(shedder, tmp_path):
    (tmp_path / "r.yaml").write_text("rules:\n- alert: Mine\n  expr: wiat > sla\n")
    code, _, err = shedder("check", tmp_path / "r.yaml")
    assert code == 2
    assert "r.yaml:3: rules[0].expr: rule Mine: unknown series 'wiat'; did you mean 'wait'?" in err


def test_an_edit_that_breaks_a_rule_fails_its_test(shedder, tmp_path):
    rules = shutil.copytree(EXAMPLES, tmp_path / "copy") / "rules.yaml"
    rules.write_text(rules.read_text().replace("for: 10s", "for: 1h"))
    code, out, err = shedder("test", rules.with_name("rules-test.yaml"))
    assert code == 1
    assert "Slow at 15s: expected {service='orders', site='london'}, got nothing" in out
    assert "1 of 4" in err


def test_list_shows_rules_or_series(shedder):
    assert "wait > 0.8 * sla, for 10s" in shedder("list", EXAMPLES / "rules.yaml")[1]
    assert "FleetHot" in {
        rule["name"] for rule in json.loads(shedder("list", "--json")[1])["rules"]
    }
    assert "deploying" in shedder("list", "--series", EXAMPLES / "rules.yaml")[1]
    assert json.loads(shedder("list", "--series", "--json")[1])[0]["name"] == "sla"
