"""`shedder simulate`: what each policy would do with a load."""

import os
import time
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from pydantic import ValidationError

from cep_rules import load_rules
from config import did_you_mean, load_settings
from config.errors import first_cause
from console.commands.report import history_of
from console.options import SITE_FILE, JsonFlag, names, past_time
from console.output import Failure, complain, print_json, progress_bar, say, table
from simulations.history.episodes import find
from simulations.history.replays import replays
from simulations.page import render
from simulations.scenario import Scenario, SimulatedService, load_scenario, shipped
from simulations.simulate import POLICIES
from simulations.study import compare
from simulations.tables import gap_notes, notes, results_table


def simulate(
    scenario: Annotated[
        str | None,
        typer.Argument(
            help="A scenario file, or a shipped one such as spike. "
            "With --from-history, the site's settings (default: site.yaml)."
        ),
    ] = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="Only these of none, shedder, pull, ttl and bound.")
    ] = None,
    runs: Annotated[
        int, typer.Option(min=1, max=1000, help="Repeat with new seeds, for confidence intervals.")
    ] = 1,
    seed: Annotated[int | None, typer.Option(min=0, help="In place of the scenario's.")] = None,
    sweep: Annotated[
        str | None,
        typer.Option(metavar="VAR=a,b,c", help="Compare values of a rule variable or service key."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Also write a page of plots to this file.")
    ] = None,
    from_history: Annotated[
        bool, typer.Option("--from-history", help="Replay the trouble that an agent recorded.")
    ] = False,
    since: Annotated[str, typer.Option(help="How much history, such as 12h or 7d.")] = "7d",
    json: JsonFlag = False,
) -> None:
    """Try a load under Shedder, under its rivals, and against the best possible."""
    policies = list(dict.fromkeys(names(policy))) or list(POLICIES)
    if unknown := [name for name in policies if name not in POLICIES]:
        raise Failure(f"There is no policy '{unknown[0]}'. Choose from {', '.join(POLICIES)}.")
    if html and not html.parent.is_dir():
        raise Failure(f"Cannot write {html}: there is no folder {html.parent}.")
    if from_history:
        file = scenario or os.environ.get("SHEDDER_CONFIG") or SITE_FILE
        title, scenarios = _recorded(Path(file), past_time(since))
    elif scenario:
        title, scenarios = Path(scenario).stem, [load_scenario(scenario)]
    else:
        raise Failure(f"Name a scenario file, or one of {', '.join(shipped())}.")
    if seed is not None:
        scenarios = [each.varied("seed", seed) for each in scenarios]

    variants = _swept(scenarios, sweep) if sweep else {"": scenarios}
    gaps = gap_notes(scenarios)
    for note in gaps:
        complain(note)
    studies = {}
    for label, variant in variants.items():
        with progress_bar(label or title) as progress:
            studies[label] = compare(variant, policies, runs, progress)

    if json:
        results = {label: msgspec.to_builtins(study.results) for label, study in studies.items()}
        print_json(results if sweep else results[""])
    else:
        table(title, *results_table(studies))
        for note in notes(studies):
            say(note, "dim")
    if html:
        try:
            html.write_text(render(title, studies, gaps), encoding="utf-8")
        except OSError as error:
            raise Failure(f"Cannot write {html}: {error.strerror}.") from None
        complain(f"Wrote {html}")


def _swept(scenarios: list[Scenario], sweep: str) -> dict[str, list[Scenario]]:
    key, _, values = (part.strip() for part in sweep.removeprefix("$").partition("="))
    if not key or not values:
        raise Failure("Write --sweep VAR=a,b,c, such as --sweep when_late=serve,defer.")
    variables = sorted(load_rules(scenarios[0].rules).vars)
    known = [*variables, *SimulatedService.model_fields, *Scenario.model_fields]
    if key not in known:
        hint = did_you_mean(key, known) or f". The variables are {', '.join(variables)}."
        raise Failure(f"'{key}' is not a rule variable, a service key or a scenario key{hint}")
    variants = {}
    for value in names([values]):
        try:
            variants[f"{key}={value}"] = [scenario.varied(key, value) for scenario in scenarios]
        except ValidationError as error:
            raise Failure(f"--sweep {key}={value}: {first_cause(error)}") from None
    return variants


def _recorded(path: Path, since: float) -> tuple[str, list[Scenario]]:
    settings = load_settings(path)
    with history_of(settings) as past:
        episodes = find(past, since, time.time())
        chosen = replays(past, episodes, settings)
    if not chosen:
        why = "no site showed its capacity" if episodes else "no breach or warning was recorded"
        raise Failure(f"There is nothing to replay: {why} in that time.")
    count = sum(stretch.covered for stretch, _ in chosen)
    title = f"{settings.site}'s history: {count} of {len(episodes)} episodes"
    return title, [scenario for _, scenario in chosen]
