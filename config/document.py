"""A YAML file as plain data that remembers its lines.

Every scalar stays the text that was written, so `no` and `1.10` are names until a model says
otherwise. The one exception is a bare `null`, `~` or nothing, which is None.
"""

from collections.abc import Iterator
from pathlib import Path

import yaml

from config.errors import ConfigError, Keys, Problem

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # counted with aliases written out, which bounds what they can expand to

_NOTHING = {"", "~", "null", "Null", "NULL"}
_HINTS = {
    "cannot start any token": "indent with spaces, not tabs, and quote a value that starts "
    "with @, ` or %",
    "mapping values are not allowed": "check the indentation, and quote a value that holds ': '",
    "alphabetic or numeric": "quote a pattern that starts with *",
    "expected ',' or": "inside { } or [ ], quote a value that holds ${VAR}, brackets or commas",
    "expected key": "check the indentation",
}


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: list[Problem] = []  # those that still let the rest be checked
        self._lines: dict[Keys, int] = {}
        self._anchors: dict[str, tuple[object, int]] = {}
        self._values = 0
        content = self._bytes()
        try:
            self.data = self._read(yaml.parse(content, Loader=yaml.CSafeLoader))
        except yaml.MarkedYAMLError as error:
            # The parser's own text quotes the line, which may hold a password.
            hint = next((f"; {h}" for sign, h in _HINTS.items() if sign in str(error.problem)), "")
            if "\N{NO-BREAK SPACE}".encode() in content:
                hint = "; the file has no-break spaces, which YAML does not take for spaces"
            mark = error.problem_mark
            if "simple key" in str(error.context) or "quoted scalar" in str(error.context):
                mark = error.context_mark
            line = mark.line + 1 if mark else None
            raise self._fatal(line, f"not valid YAML: {error.problem}{hint}") from None
        except yaml.reader.ReaderError as error:
            message = f"not UTF-8 text at byte {error.position} ({error.reason}); save it as UTF-8"
            raise self._fatal(None, message) from None

    def line(self, *keys: str | int) -> int:
        """Where a key is written, or else the nearest key above it that is."""
        while keys and keys not in self._lines:
            keys = keys[:-1]
        return self._lines.get(keys, 1)

    def problem(self, message: str, *keys: str | int) -> Problem:
        return Problem(self.path, self.line(*keys), keys, message)

    def _fatal(self, line: int | None, message: str) -> ConfigError:
        return ConfigError([*self.problems, Problem(self.path, line, (), message)])

    def _bytes(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise self._fatal(None, f"cannot read it: {error.strerror}") from None
        if len(content) > MAX_BYTES:
            raise self._fatal(None, f"larger than the limit of {MAX_BYTES // 2**20} MiB")
        return content

    def _read(self, events: Iterator[yaml.Event]) -> object:
        data = None
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(events), events, ())
                if data is not None and value is not None:
                    raise self._fatal(_line(event), "a second document starts here; remove '---'")
                data = value if data is None else data
        return {} if data is None else data

    def _value(self, event: yaml.Event, events: Iterator[yaml.Event], keys: Keys) -> object:
        assert isinstance(event, yaml.NodeEvent)
        if len(keys) > MAX_DEPTH:
            raise self._fatal(_line(event), f"nested deeper than the limit of {MAX_DEPTH}")
        self._lines.setdefault(keys, _line(event))
        before = self._values
        value: object
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                message = "this alias has no anchor above it; quote a value that starts with *"
                raise self._fatal(_line(event), message)
            value, size = self._anchors[event.anchor]
            self._count(size, event)
            if len(keys) + _depth(value) > MAX_DEPTH:
                raise self._fatal(_line(event), f"nested deeper than the limit of {MAX_DEPTH}")
            return value
        self._count(1, event)
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            message = "YAML tags are not supported; quote a value that starts with !"
            self.problems.append(self.problem(message, *keys))
        if isinstance(event, yaml.ScalarEvent):
            self._count(len(event.value) // 100, event)
            value = None if event.implicit[0] and event.value in _NOTHING else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [
                self._value(item, events, (*keys, index))
                for index, item in enumerate(_until_end(events))
            ]
        else:
            value = self._mapping(events, keys)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _mapping(self, events: Iterator[yaml.Event], keys: Keys) -> dict[str, object]:
        mapping: dict[str, object] = {}
        merges = False
        for key in _until_end(events):
            if not isinstance(key, yaml.ScalarEvent):
                message = "a key must be a plain name; quote one that starts with *, [ or {"
                raise self._fatal(_line(key), message)
            here = (*keys, key.value)
            if key.value in mapping:
                message = f"already set on line {self._lines[here]}; remove one of them"
                self.problems.append(Problem(self.path, _line(key), here, message))
            merges |= key.value == "<<" and key.implicit[0]
            self._lines[here] = _line(key)
            mapping[key.value] = self._value(next(events), events, here)
        merged = mapping.pop("<<") if merges else []
        for other in merged if isinstance(merged, list) else [merged]:
            if isinstance(other, dict):
                mapping = other | mapping
            else:
                self.problems.append(self.problem("only mappings can be merged", *keys, "<<"))
        return mapping

    def _count(self, values: int, event: yaml.Event) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            message = f"more than the limit of {MAX_VALUES:,} values, with aliases written out"
            raise self._fatal(_line(event), message)


def _until_end(events: Iterator[yaml.Event]) -> Iterator[yaml.Event]:
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        yield event


def _depth(value: object) -> int:
    inside = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth, inside), default=0) if isinstance(inside, list) else 0


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
