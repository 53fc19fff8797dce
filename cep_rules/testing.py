"""Rule tests: series in, expected alerts out, through the engine that the agent runs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from cep_rules.engine import Engine
from cep_rules.rules import Rules, load_rules
from cep_rules.script import MAX_STEPS, Player, Track
from config import (
    ConfigError,
    Document,
    Duration,
    File,
    Name,
    Problem,
    Section,
    did_you_mean,
    read_document,
)
from config.units import ABOVE_ZERO
from model.alert import Action, Alert


class Expectation(Section):
    at: Duration
    alert: str
    firing: list[dict[str, str]]
    action: Action | None = None


class Case(Section):
    name: str
    site: Name = "home"
    sla: Annotated[Duration, ABOVE_ZERO] = 30.0
    interval: Annotated[Duration, ABOVE_ZERO] = 1.0
    series: dict[str, str] = {}
    expect: list[Expectation] = Field(min_length=1)

    def step(self, at: float) -> int:
        """The last evaluation at or before that time."""
        return math.floor(min(at / self.interval + 1e-9, MAX_STEPS + 1))


class CasesFile(Section):
    rules: File | None = None
    tests: list[Case] = Field(min_length=1)


@dataclass(frozen=True)
class Outcome:
    name: str
    failures: list[Problem]


def run_tests(path: Path) -> list[Outcome]:
    """Raises ConfigError, before anything runs, if the tests or their rules are wrongly written."""
    file, document = read_document(path, CasesFile)
    rules = load_rules(file.rules)
    trials = [_Trial(case, index, rules, document) for index, case in enumerate(file.tests)]
    if problems := [problem for trial in trials for problem in trial.problems]:
        raise ConfigError(problems)
    return [trial.run() for trial in trials]


class _Trial:
    def __init__(self, case: Case, index: int, rules: Rules, document: Document) -> None:
        self._case, self._index, self._rules, self._document = case, index, rules, document
        self.problems: list[Problem] = []
        self._tracks: list[Track] = []
        for selector, values in case.series.items():
            try:
                self._add(Track.parse(selector, values, case.site, rules.events))
            except ValueError as error:
                self._blame(str(error), "series", selector)
        names = [rule.name for rule in rules.rules]
        for at, expected in enumerate(case.expect):
            if expected.alert not in names:
                hint = did_you_mean(expected.alert, names)
                self._blame(f"no rule is called '{expected.alert}'{hint}", "expect", at, "alert")
            if case.step(expected.at) > MAX_STEPS:
                self._blame(f"later than the limit of {MAX_STEPS:,} intervals", "expect", at, "at")

    def _add(self, track: Track) -> None:
        if any((track.name, track.labels) == (each.name, each.labels) for each in self._tracks):
            raise ValueError("this series is given twice")
        self._tracks.append(track)

    def _blame(self, message: str, *keys: str | int) -> None:
        self.problems.append(self._document.problem(message, "tests", self._index, *keys))

    def run(self) -> Outcome:
        case, engine = self._case, Engine(self._rules, self._case.site)
        player = Player(engine, self._tracks, case.sla, case.interval)
        due: dict[int, list[int]] = defaultdict(list)
        for index, expected in enumerate(case.expect):
            due[case.step(expected.at)].append(index)
        for step in range(max(due) + 1):
            alerts = engine.evaluate(player.play(step))
            for index in due.get(step, ()):
                if difference := _difference(case.expect[index], alerts):
                    self._blame(difference, "expect", index)
        return Outcome(case.name, self.problems)


def _difference(expected: Expectation, alerts: list[Alert]) -> str | None:
    alerts = [alert for alert in alerts if alert.name == expected.alert]
    wanted, got = _show(expected.firing), _show(alert.labels for alert in alerts)
    start = f"{expected.alert} at {expected.at:g}s"
    if wanted != got:
        return f"{start}: expected {wanted}, got {got}"
    if alerts and expected.action not in (None, alerts[0].action):
        return f"{start}: expected the action {expected.action}, got {alerts[0].action}"
    return None


def _show(firing: Iterable[Mapping[str, str]]) -> str:
    each = (", ".join(f"{k}={v!r}" for k, v in sorted(labels.items())) for labels in firing)
    return " ".join(f"{{{labels}}}" for labels in sorted(each)) or "nothing"
