"""`shedder rules`: check, list and test rules, without an agent."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from cep_rules import Rule, load_rules
from cep_rules.series import SERIES
from cep_rules.testing import run_tests
from console.options import JsonFlag
from console.output import Failure, print_json, say, table

rules = typer.Typer(help="Check, list and test rules.", no_args_is_help=True)


@rules.command()
def check(file: Annotated[Path, typer.Argument(help="A rules file.")]) -> None:
    """Report every problem in a rules file."""
    loaded = load_rules(file).rules
    own = sum(not rule.builtin for rule in loaded)
    say(f"{file} is valid: {own} of your own rules and {len(loaded) - own} built in.")


@rules.command("list")
def list_rules(
    file: Annotated[
        Path | None, typer.Argument(help="A rules file. Default: the built-in rules alone.")
    ] = None,
    series: Annotated[
        bool, typer.Option("--series", help="List the series that rules can use instead.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the rules that would be in force, with their vars written out."""
    loaded = load_rules(file)
    if series:
        rows = [(name, family.labels, family.meanings[name]) for name, family in SERIES.items()]
        rows += [(name, ("site", "service"), "Pushed") for name in loaded.events]
        if as_json:
            print_json([{"name": name, "labels": of, "meaning": why} for name, of, why in rows])
        else:
            table("", ["series", "labels", "meaning"], ((n, ", ".join(of), m) for n, of, m in rows))
    elif as_json:
        print_json(asdict(loaded))
    else:
        table("", ["rule", "from", "action", "fires when", "clears when"], map(_row, loaded.rules))
        say()
        say("vars: " + ", ".join(f"{name}={value:g}" for name, value in loaded.vars.items()))


def _row(rule: Rule) -> list[str | None]:
    action = rule.action + (f" {rule.share * 100:g}%" if rule.share else "")
    action += "" if rule.keep is None else f", keep {rule.keep:g}"
    action += f", stretch {rule.stretch:g}" if rule.stretch else ""
    when = ", then ".join(rule.steps)
    when += "" if rule.within is None else f", within {rule.within:g}s"
    when += f", for {rule.delay:g}s" if rule.delay else ""
    clear = rule.clear and " ".join(rule.clear.split())
    return [
        rule.name,
        "built in" if rule.builtin else "file",
        action,
        " ".join(when.split()),
        clear,
    ]


@rules.command()
def test(files: Annotated[list[Path], typer.Argument(help="Files of rule tests.")]) -> None:
    """Play series to the rules, and compare the alerts with those expected."""
    outcomes = [outcome for file in files for outcome in run_tests(file)]
    for outcome in outcomes:
        verdict, style = ("FAIL", "bold red") if outcome.failures else ("ok", "green")
        say(f"{verdict:<4}  {outcome.name}", style)
        for failure in outcome.failures:
            say(f"      {failure.path}:{failure.line}: {failure.message}")
    if failed := sum(bool(outcome.failures) for outcome in outcomes):
        raise Failure(f"{failed} of {len(outcomes)} rule tests failed.")
    say(f"{len(outcomes)} passed.")
