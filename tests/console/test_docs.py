"""The reference pages list everything, and their examples work."""

import re
import shlex
from pathlib import Path
from typing import get_args

import pytest
import typer
import yaml
from pydantic import BaseModel

from config import Settings, load_settings
from config.urls import Address, Endpoint
from console.api.app import describe
from console.cli import COMMANDS, app
from console.overview import SiteState

ROOT = Path(__file__).parents[2]
PAGES = ["quickstart", "settings", "cli", "api", "deploy", "drains", "large-fleets", "dead-letters"]
ENVIRON = {"PEER_PASSWORD": "p", "BROKER_PASSWORD": "p", "FLEET_KEY": "k" * 32}
REQUIRED = {"site": "x", "broker": "memory://x", "fleet_key": "${FLEET_KEY}", "services": {}}


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def examples(language):
    return [b for name in PAGES for b in re.findall(rf"```{language}\n(.*?)```", page(name), re.S)]


def keys_of(kind):
    if isinstance(kind, type) and issubclass(kind, BaseModel) and kind not in (Address, Endpoint):
        for name, field in kind.model_fields.items():
            yield name
            yield from keys_of(field.annotation)
    for inner in get_args(kind):
        yield from keys_of(inner)


def test_every_key_is_in_the_settings_reference():
    keys = set(keys_of(Settings))
    assert {"rescue_after", "threshold", "max_bandwidth"} <= keys
    assert keys <= set(re.findall(r"`(\w+)`", page("settings")))


def test_every_route_and_its_input_is_in_the_api_reference():
    api = describe()
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            rows = [row for row in page("api").splitlines() if f"`{method.upper()} {path}`" in row]
            names = [
                each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"
            ]
            for body in re.findall(r"schemas/(\w+)", str(operation.get("requestBody"))):
                names += api["components"]["schemas"][body]["properties"]
            assert rows, path
            assert [name for name in names if f"`{name}`" not in rows[0]] == [], path


def test_every_command_and_state_is_in_the_cli_reference():
    assert set(re.findall(r"`shedder (\w+)", page("cli"))) == {*COMMANDS, "COMMAND"}
    assert set(get_args(SiteState)) <= set(re.findall(r"`(\w+)`", page("cli")))


@pytest.mark.parametrize("example", examples("yaml"), ids=lambda text: text.split(":")[0])
def test_settings_examples_load(example, tmp_path):
    given = yaml.safe_load(example)
    rest = {key: value for key, value in REQUIRED.items() if key not in given}
    (tmp_path / "site.yaml").write_text(example + (yaml.safe_dump(rest) if rest else ""))
    assert given.keys() <= load_settings(tmp_path / "site.yaml", ENVIRON).model_fields_set


def test_the_containers_settings_load():
    assert load_settings(ROOT / "deploy/site/site.yaml", ENVIRON).http.listen.port == 8480


@pytest.mark.parametrize(
    "file", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda f: f.stem
)
def test_links_lead_somewhere(file):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", file.read_text()):
        target = file.parent / path if path else file
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


def test_command_examples_parse():
    group = typer.main.get_command(app)
    lines = re.findall(r"^shedder (.*)", "".join(examples("sh")), re.M)
    assert len(lines) > 10
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        group.get_command(None, name).make_context(name, arguments)
