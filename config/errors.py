"""What is wrong with a file, and where."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from pydantic import ValidationError

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    path: Path
    line: int | None
    keys: Keys
    message: str
    unreadable: Path | None = field(default=None, repr=False)  # a file that the value names

    def __str__(self) -> str:
        place = f"{self.path}:{self.line}" if self.line else str(self.path)
        key = "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in self.keys)
        return ": ".join(filter(None, [place, key.removeprefix("."), self.message]))


class ConfigError(Exception):
    """Every problem found, one a line, in the file's order. The text holds no secret."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda p: (p.path, p.line or 0))
        super().__init__("\n".join(map(str, self.problems)))


class Invalid(ValueError):
    """Raised by a validator to blame a key below the one that it is checking."""

    def __init__(self, message: str, *keys: str | int) -> None:
        super().__init__(message)
        self.keys = keys


class Unreadable(ValueError):
    """Raised by a validator whose value names a file that it cannot read."""

    def __init__(self, file: Path, why: str | None) -> None:
        # A key pasted in place of its file's name must not be shown.
        super().__init__(f"cannot read {'that file' if '-----' in str(file) else file}: {why}")
        self.file = file


def first_cause(error: ValidationError) -> str:
    """For one value that came from no file. Pydantic's whole text would quote the value."""
    return error.errors()[0]["msg"].removeprefix("Value error, ")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about a wrong name: the nearest right one, if any is near."""
    by_lower = {each.lower(): each for each in known}
    near = get_close_matches(name[:200].lower(), by_lower, n=1)
    return f"; did you mean '{by_lower[near[0]]}'?" if near else ""
