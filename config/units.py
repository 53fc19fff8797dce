"""Quantities as people write them, held in seconds, per second, bytes and bytes a second."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

_NUMBER = r"(\d{1,15}(?:\.\d+)?|\.\d+)"
_SECONDS = {
    name: seconds
    for names, seconds in {
        "ms": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 7 * 86400,
    }.items()
    for name in names.split()
}
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_PREFIX = r"((?i:[kmg]i?)?)"
_SPAN = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")
_TEN_YEARS = 3650 * 86400


def parse_duration(text: str) -> float:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if len(text) < 100 and re.fullmatch(f"(?:{_SPAN.pattern})+", text):
        spans = _SPAN.findall(text)
        if all(unit in _SECONDS for _, unit in spans):
            return sum(float(number) * _SECONDS[unit] for number, unit in spans)
    raise ValueError("expected a duration, such as 500ms, 30s, 1m30s, 2h or 7d")


def parse_rate(text: str) -> float:
    found = re.fullmatch(rf"{_NUMBER}(?:\s*/\s*([a-z]+))?", text)
    if not found or (found[2] or "s") not in _SECONDS:
        raise ValueError("expected a rate, such as 500/s, 90/m or 1000/h")
    return float(found[1]) / _SECONDS[found[2] or "s"]


def parse_size(text: str) -> int:
    found = re.fullmatch(rf"{_NUMBER}(?:\s*{_PREFIX}B)?", text)
    if not found:
        raise ValueError("expected a size, such as 512kB, 8MB or 1GiB")
    return round(float(found[1]) * _PREFIXES[(found[2] or "").lower()])


def parse_bandwidth(text: str) -> float:
    found = re.fullmatch(rf"{_NUMBER}\s*{_PREFIX}(bit/s|bps|B/s)", text)
    if not found:
        raise ValueError("expected a bandwidth with its unit, such as 20Mbit/s or 2.5MB/s")
    return float(found[1]) * _PREFIXES[found[2].lower()] / (1 if found[3] == "B/s" else 8)


def show_duration(seconds: float) -> str:
    """To two or three figures, for people."""
    for unit in "dhm":
        if abs(seconds) >= 2 * _SECONDS[unit]:
            return f"{round(seconds / _SECONDS[unit], 1):g}{unit}"
    return f"{round(seconds * 1000)}ms" if 0 < abs(seconds) < 1 else f"{round(seconds, 1):g}s"


def _written_as(parse: Callable[[str], float]) -> BeforeValidator:
    def read(value: object) -> object:
        if isinstance(value, int | float) and not isinstance(value, bool):
            return value
        return parse(value.strip() if isinstance(value, str) else "")

    return BeforeValidator(read)


_TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "number"]}, mode="validation")
_FINITE = Field(ge=0, allow_inf_nan=False)

Duration = Annotated[
    float, _FINITE, Field(le=_TEN_YEARS), _written_as(parse_duration), _TEXT_OR_NUMBER
]
Rate = Annotated[float, _FINITE, _written_as(parse_rate), _TEXT_OR_NUMBER]
Bandwidth = Annotated[float, _FINITE, _written_as(parse_bandwidth)]
Size = Annotated[int, Field(ge=0), _written_as(parse_size)]


def _above_zero(value: float) -> float:
    if value <= 0:
        raise ValueError("must be above 0")
    return value


ABOVE_ZERO = AfterValidator(_above_zero)
