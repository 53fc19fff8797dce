from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from config import ConfigError, Section, load_settings, read_document, read_yaml
from config.document import MAX_BYTES
from config.units import parse_bandwidth, parse_duration, parse_rate, parse_size

SAMPLE = (Path(__file__).parent / "site.yaml").read_text("utf-8")


class Step(Section):
    name: str
    times: int = 1


class Plan(Section):
    steps: list[Step]


def test_a_caller_can_place_its_own_problem(tmp_path):
    path = tmp_path / "plan.yaml"
    path.write_text("steps:\n- name: a\n- times: 2\n  name: b\n")
    plan, document = read_document(path, Plan)
    assert plan.steps[1] == Step(name="b", times=2)
    assert str(document.problem("no", "steps", 1, "name")) == f"{path}:4: steps[1].name: no"


def test_the_nearest_key_is_found_inside_a_list(tmp_path):
    path = tmp_path / "plan.yaml"
    path.write_text("steps:\n- name: a\n  tmies: 2\n")
    with pytest.raises(ConfigError, match=r":3: steps\[0\].tmies: .*did you mean 'times'"):
        read_yaml(path, Plan)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000))
REFUSED = {
    "aliases": (BOMB.encode(), "limit of 200,000 values"),
    "nesting": (b"a: " + b"[" * 100_000, "nest(ed deeper|ing depth)"),
    "nesting by aliases": (CHAIN.encode(), "nested deeper"),
    "a loop": (b"a: &a [*a]", "no anchor above it"),
    "size": (b"#" * (MAX_BYTES + 1), "larger than the limit"),
    "encoding": ("steps: [zürich]".encode("cp1252"), "save it as UTF-8"),
    "a list": (b"- a", "expected keys and values"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused_with_the_cause(tmp_path, case):
    content, cause = REFUSED[case]
    (tmp_path / "plan.yaml").write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        read_yaml(tmp_path / "plan.yaml", Plan)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: cannot read it"):
        read_yaml(tmp_path / "absent.yaml", Plan)


@given(st.integers(0, len(SAMPLE)), st.integers(0, 30), st.text(" \n\t:-[]{},*&!~$@?<'\"\\a0\0"))
def test_a_damaged_file_never_crashes_the_reader(tmp_path_factory, at, cut, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.yaml"
    path.write_text(SAMPLE[:at] + junk + SAMPLE[at + cut :], "utf-8")
    with suppress(ConfigError):
        load_settings(path, {"BROKER_PASSWORD": "p", "FLEET_KEY": "k" * 32})


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_duration, "1h 30m", 5400),
        (parse_duration, "1.5 s", 1.5),
        (parse_duration, "250ms", 0.25),
        (parse_duration, "2 days", 172800),
        (parse_rate, "30/min", 0.5),
        (parse_size, "8MiB", 8 * 2**20),
        (parse_size, "1.5 kB", 1500),
        (parse_bandwidth, "1Gbps", 125e6),
        (parse_bandwidth, "2MB/s", 2e6),
    ],
)
def test_quantities(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("parse", [parse_duration, parse_rate, parse_size, parse_bandwidth])
@pytest.mark.parametrize("text", ["", "-1", "1,5s", "1:30", "1M", "8Mb", "nan", "1e999"])
def test_unclear_quantities_are_refused(parse, text):
    with pytest.raises(ValueError, match="expected"):
        parse(text)
