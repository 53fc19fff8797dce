"""The one reader for every YAML file that users write."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from config.document import Document
from config.errors import ConfigError, Invalid, Keys, Problem, Unreadable, did_you_mean
from config.variables import expand

Model = TypeVar("Model", bound=BaseModel)

_MAPPING = "expected keys and values, such as 'name: value' on indented lines"
_LIST = "expected a list, such as [a, b]"
_PLAINER = {
    "missing": "is required",
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "list_type": _LIST,
    "tuple_type": _LIST,
    "string_type": "expected one value; quote it if it starts with [ or {",
    "bool_parsing": "expected true or false",
    "int_parsing": "expected a whole number",
    "float_parsing": "expected a number, such as 1.5",
}
_MOST_HINTS = 200  # finding the nearest name is slow, and nobody reads further


def read_yaml(path: Path | str, model: type[Model]) -> Model:
    return read_document(path, model)[0]


def read_document(
    path: Path | str, model: type[Model], environ: Mapping[str, str] | None = None
) -> tuple[Model, Document]:
    """Also gives the document, with which a caller can place problems of its own."""
    document = Document(Path(path))
    problems, data = list(document.problems), _wanted(document.data, model)
    if environ is not None:
        secrets = document.path.with_suffix(".env")
        hint = f"; to load {secrets.name}: set -a; . {secrets.absolute()}" * os.path.isfile(secrets)
        data = expand(
            data, environ, lambda why, at: problems.append(document.problem(why + hint, *at))
        )
    try:
        value = model.model_validate(data, context={"folder": document.path.absolute().parent})
    except ValidationError as error:
        blamed = {problem.keys for problem in problems}
        found = _explain(error.errors(include_url=False), model, document)
        problems += [problem for problem in found if problem.keys not in blamed]
    if problems:
        raise ConfigError(problems)
    return value, document


def _wanted(data: object, model: object) -> object:
    """Without the keys that the model ignores, whose variables then need not be set."""
    if not (isinstance(data, dict) and isinstance(model, type) and issubclass(model, BaseModel)):
        return data
    if model.model_config.get("extra") != "ignore":
        return data
    fields = model.model_fields
    return {k: _wanted(v, fields[k].annotation) for k, v in data.items() if k in fields}


def _explain(
    errors: list[ErrorDetails], model: type[BaseModel], document: Document
) -> Iterator[Problem]:
    """Pydantic's errors in an operator's words, never quoting a value: it may be a secret."""
    misspelt: set[Keys] = set()
    for count, error in enumerate(sorted(errors, key=lambda e: e["type"] == "missing")):
        kind, where = error["type"], error["loc"]
        cause = error.get("ctx", {}).get("error")
        message = _PLAINER.get(kind) or error["msg"].replace("Input should be", "expected")
        if kind == "extra_forbidden" and count < _MOST_HINTS:
            known = sorted(_keys_at(model, where[:-1]))
            hint = did_you_mean(str(where[-1]), known)
            misspelt.update((*where[:-1], key) for key in known if f"'{key}'" in hint)
            message = "unknown key" + (hint or _elsewhere(known))
        elif kind == "missing" and where in misspelt:
            continue
        elif error["input"] is None:
            message = "needs a value"
        elif cause is not None:
            message = str(cause)
        keys = _written(
            document.data, (*where, *(cause.keys if isinstance(cause, Invalid) else ()))
        )
        if kind == "missing":
            keys = (*_written(document.data, where[:-1]), where[-1])
        problem = document.problem(message, *keys)
        yield replace(problem, unreadable=cause.file) if isinstance(cause, Unreadable) else problem


def _elsewhere(known: list[str]) -> str:
    return f"; check its indentation. The keys here are {', '.join(known)}" if known else ""


def _written(data: object, where: Keys) -> Keys:
    """The part of an error's location that is in the file, without the names of union members."""
    keys: list[str | int] = []
    for key in where:
        below = dict(enumerate(data)) if isinstance(data, list) else data
        if isinstance(below, dict) and key in below:
            data = below[key]
            keys.append(key)
    return tuple(keys)


def _keys_at(model: type[BaseModel], where: Keys) -> set[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for index, key in enumerate(where):
        if key in fields:
            rest = where[index + 1 :]
            inner = _models_in(fields[str(key)].annotation, rest)
            return {name for each, left in inner for name in _keys_at(each, left)}
    return set(fields)


def _models_in(annotation: object, where: Keys) -> Iterator[tuple[type[BaseModel], Keys]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, where
    container = getattr(annotation, "__origin__", None) in (dict, list, tuple)
    for argument in get_args(annotation):
        yield from _models_in(argument, where[1:] if container else where)
