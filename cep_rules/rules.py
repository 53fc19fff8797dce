"""Rules files: reading one, checking it, and laying it over the built-in rules."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from cep_rules.language import Compiler, substitute, variable
from cep_rules.series import SERIES
from config import (
    ConfigError,
    Document,
    Name,
    Problem,
    Section,
    did_you_mean,
    parse_duration,
    read_document,
)
from model.alert import Action

BUILTIN = Path(__file__).with_name("builtin.yaml")
EXAMPLES = BUILTIN.with_name("examples")
MAX_RULES = 500
_PLANNER_SHARES = ("keep", "fill", "refill", "late")  # read by the planner, not only by rules
T = TypeVar("T")


@dataclass(frozen=True)
class Rule:
    """With its vars written out. Equal rules behave alike, so a reload keeps their state."""

    name: str
    steps: tuple[str, ...]  # one expression, or those of a sequence
    within: float | None = None
    delay: float = 0.0  # `for`
    clear: str | None = None
    action: Action = "notify"
    share: float | None = None
    keep: float | None = None
    stretch: float = 0.0
    builtin: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Rules:
    rules: tuple[Rule, ...]
    vars: dict[str, float]
    events: tuple[str, ...]  # the names that may be pushed

    def check_event(self, name: str) -> None:
        if name not in self.events:
            hint = did_you_mean(name, self.events)
            raise ValueError(f"'{name}' is not declared under `events` in the rules file{hint}")


def _number(text: object) -> object:
    if not isinstance(text, str):
        return text
    with suppress(ValueError):
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    with suppress(ValueError):
        return parse_duration(text)
    raise ValueError("expected a number or a duration, such as 0.8, 80% or 30s")


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,62}", name, re.ASCII):
        raise ValueError("expected a name of letters, digits and underscores, a letter first")
    return name


def _new_series(name: str) -> str:
    if name in SERIES:
        raise ValueError(f"'{name}' is already a series; choose another name")
    return name


Identifier = Annotated[str, AfterValidator(_identifier)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]


class Entry(Section):
    alert: Name
    expr: str | None = None
    sequence: tuple[str, ...] | None = Field(default=None, min_length=2, max_length=10)
    within: str | None = None
    delay: str | None = Field(default=None, alias="for")
    clear: str | None = None
    action: str = "notify"
    keep: str | None = None
    stretch: str | None = None


class RulesFile(Section):
    vars: dict[Identifier, Number] = {}
    events: tuple[Annotated[Identifier, AfterValidator(_new_series)], ...] = ()
    disable: tuple[str, ...] = ()
    rules: list[Entry] = Field(default=[], max_length=MAX_RULES)


class _Source:
    """One file, and what is wrong with it so far."""

    def __init__(self, path: Path) -> None:
        self.problems: list[Problem] = []
        try:
            self.file, self.document = read_document(path, RulesFile)
            self.entries = dict(enumerate(self.file.rules))
        except ConfigError as error:
            self._salvage(Document(path), error)

    def _salvage(self, document: Document, error: ConfigError) -> None:
        """Go on with the rules that are well formed, so that every problem is told at once."""
        data, blamed = document.data, {problem.keys[:2] for problem in error.problems}
        if not isinstance(data, dict) or any(len(at) < 2 or at[0] != "rules" for at in blamed):
            raise error
        try:
            self.file = RulesFile.model_validate(data | {"rules": []})
            self.entries = {
                index: Entry.model_validate(entry)
                for index, entry in enumerate(data["rules"])
                if ("rules", index) not in blamed
            }
        except ValueError:
            raise error from None
        self.document = document
        for problem in error.problems:
            entry = data["rules"][problem.keys[1]]
            name = entry.get("alert") if isinstance(entry, dict) else None
            message = f"rule {name}: {problem.message}" if name else problem.message
            self.problems.append(replace(problem, message=message))

    def blame(self, message: str, *keys: str | int) -> None:
        self.problems.append(self.document.problem(message, *keys))

    def resolve(
        self, variables: Mapping[str, float], compiler: Compiler, skip: set[str]
    ) -> list[Rule]:
        rules: dict[str, Rule] = {}
        for index, entry in self.entries.items():
            resolver = _Resolver(self, index, variables, compiler)
            if entry.alert in rules:
                resolver.blame("another rule has this name", "alert")
            if entry.alert not in skip:
                rules[entry.alert] = resolver.rule()
        return list(rules.values())


class _Resolver:
    """Makes a Rule of an Entry."""

    def __init__(
        self, source: _Source, index: int, variables: Mapping[str, float], compiler: Compiler
    ) -> None:
        self._source, self._index, self._entry = source, index, source.entries[index]
        self._variables, self._compiler = variables, compiler

    def blame(self, message: str, *keys: str | int) -> None:
        self._source.blame(f"rule {self._entry.alert}: {message}", "rules", self._index, *keys)

    def rule(self) -> Rule:
        entry = self._entry
        if (entry.expr is None) == (entry.sequence is None):
            self.blame("needs either `expr` or `sequence`")
        if (entry.sequence is None) != (entry.within is None):
            self.blame("`sequence` and `within` go together")
        steps = [self._read(self._expression, entry.expr, "expr")]
        for at, step in enumerate(entry.sequence or ()):
            steps.append(self._read(self._expression, step, "sequence", at))
        action, share = self._read(_action, entry.action, "action") or ("shed", None)
        if entry.keep is not None and action != "shed":
            self.blame("`keep` needs `action: shed`", "keep")
        if entry.stretch is not None and entry.keep is None:
            self.blame("`stretch` needs `keep`", "stretch")
        return Rule(
            name=entry.alert,
            steps=tuple(filter(None, steps)),
            within=self._read(self._duration, entry.within, "within"),
            delay=self._read(self._duration, entry.delay, "for") or 0.0,
            clear=self._read(self._expression, entry.clear, "clear"),
            action=action,
            share=share,
            keep=self._read(self._share, entry.keep, "keep"),
            stretch=self._read(self._share, entry.stretch, "stretch") or 0.0,
            builtin=self._source.document.path == BUILTIN,
        )

    def _read(self, read: Callable[[str], T], text: str | None, *keys: str | int) -> T | None:
        try:
            return None if text is None else read(text.strip())
        except ValueError as error:
            self.blame(str(error), *keys)
            return None

    def _expression(self, text: str) -> str:
        text = substitute(text, self._variables)
        self._compiler.build(text)
        return text

    def _duration(self, text: str) -> float:
        seconds = variable(text[1:], self._variables) if text[:1] == "$" else parse_duration(text)
        if seconds < 0:
            raise ValueError("a duration cannot be negative")
        return seconds

    def _share(self, text: str) -> float:
        share = variable(text[1:], self._variables) if text[:1] == "$" else _number(text)
        if not (isinstance(share, float) and 0 <= share <= 1):
            raise ValueError(f"{text} must be a share of the SLA, from 0 to 1")
        return share


def _action(text: str) -> tuple[Action, float | None]:
    actions: tuple[Action, ...] = get_args(Action)
    for action in actions:
        if text == action:
            return action, None
    if found := re.fullmatch(r"shed\s+(\d+(?:\.\d+)?)\s*%", text):
        if not 0 < float(found[1]) <= 100:
            raise ValueError("the share to shed is above 0% and at most 100%")
        return "shed", float(found[1]) / 100
    raise ValueError(
        f"expected shed, shed 20%, hold, refuse or notify{did_you_mean(text, actions)}"
    )


def load_rules(path: Path | str | None = None, overrides: Mapping[str, float] = {}) -> Rules:
    """The built-in rules under those of `path`. `overrides` sets vars above both.

    Raises ConfigError with every problem found.
    """
    builtin = _Source(BUILTIN)
    own = None if path is None else _Source(Path(path))
    file = own.file if own else RulesFile()
    variables = builtin.file.vars | file.vars
    for name, value in overrides.items():
        if name not in variables:
            hint = did_you_mean(name, variables)
            raise ConfigError([Problem(Path(path or BUILTIN), None, (), f"no var '{name}'{hint}")])
        variables[name] = float(value)

    compiler, replaced = Compiler(file.events), set(file.disable)
    rules: list[Rule] = []
    if own:
        rules = own.resolve(variables, compiler, skip=set())
        replaced |= {rule.name for rule in rules}
    rules = builtin.resolve(variables, compiler, skip=replaced) + rules
    if own:
        _check_names(own, builtin)
        _check_vars(own, builtin)
    if problems := builtin.problems + (own.problems if own else []):
        raise ConfigError(problems)
    kept = tuple(rule for rule in rules if rule.name not in file.disable)
    return Rules(kept, variables, file.events)


def _check_names(own: _Source, builtin: _Source) -> None:
    spelling = {entry.alert.lower(): entry.alert for entry in builtin.entries.values()}
    for index, entry in own.entries.items():
        if (name := spelling.get(entry.alert.lower(), entry.alert)) != entry.alert:
            message = f"rule {entry.alert}: to replace the built-in rule, write '{name}'"
            own.blame(message, "rules", index, "alert")
    names = {entry.alert for source in (own, builtin) for entry in source.entries.values()}
    for index, name in enumerate(own.file.disable):
        if name not in names:
            own.blame(f"no rule is called '{name}'{did_you_mean(name, names)}", "disable", index)


def _check_vars(own: _Source, builtin: _Source) -> None:
    used = _vars_in(own.document.data)
    for name, value in own.file.vars.items():
        if name not in builtin.file.vars:
            # A misspelt override would leave the built-in value in force, unnoticed.
            if name not in used and (hint := did_you_mean(name, builtin.file.vars)):
                own.blame(f"no rule uses this var{hint}", "vars", name)
        elif value < 0:
            own.blame("cannot be negative", "vars", name)
        elif value > 1 and name in _PLANNER_SHARES:
            own.blame("must be a share of the SLA, from 0 to 1", "vars", name)
    # The operator can only put right their own file.
    for problem in list(builtin.problems):
        written = reduce(getitem, problem.keys, cast(Any, builtin.document.data))
        if names := _vars_in(written) & own.file.vars.keys():
            builtin.problems.remove(problem)
            for name in names:
                own.blame(f"in the built-in {problem.message}", "vars", name)


def _vars_in(data: object) -> set[str]:
    return set(re.findall(r"\$(\w+)", str(data)))
