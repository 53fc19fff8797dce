"""AMQP header tables, split into entries without being decoded, so that they stay exact."""

from collections.abc import Iterator
from struct import Struct
from typing import Any

_SIZE = Struct(">I")
_DOUBLE = Struct(">d")
_NUMBERS = {
    ord(kind): Struct(f">{layout}") for kind, layout in zip("tbBsuIilfd", "?bBhHiIqfd", strict=True)
}
_WIDTHS = {kind: layout.size for kind, layout in _NUMBERS.items()} | {
    ord("L"): 8,
    ord("T"): 8,
    ord("D"): 5,
    ord("V"): 0,
}


def _end(data: bytes, at: int) -> int:
    """Where the field whose type letter is at `at` ends."""
    width = _WIDTHS.get(data[at])
    return at + 1 + (4 + _SIZE.unpack_from(data, at + 1)[0] if width is None else width)


def entries(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each name and its field, which is a type letter and an encoded value."""
    at = 0
    while at < len(table):
        field_at = at + 1 + table[at]
        end = _end(table, field_at)
        yield table[at + 1 : field_at], table[field_at:end]
        at = end


def first(array: bytes) -> bytes:
    """The first field of an array field, or nothing."""
    return array[5 : _end(array, 5)] if array[:1] == b"A" and len(array) > 5 else b""


def nested(field: bytes) -> dict[bytes, bytes]:
    return dict(entries(field[5:])) if field[:1] == b"F" else {}


def text(raw: bytes | None) -> str | None:
    try:
        return None if raw is None else raw.decode()
    except UnicodeDecodeError:
        return None


def scalar(field: bytes | None) -> Any:
    """The value of a text, number or boolean field, and otherwise None."""
    if not field:
        return None
    if field[0] in _NUMBERS:
        return _NUMBERS[field[0]].unpack_from(field, 1)[0]
    return text(field[5:]) if field[:1] == b"S" else None


def field_of(value: str | float) -> bytes:
    if isinstance(value, str):
        raw = value.encode()
        return b"S" + _SIZE.pack(len(raw)) + raw
    if isinstance(value, bool):
        return b"t\x01" if value else b"t\x00"
    if isinstance(value, int):
        return b"l" + value.to_bytes(8, signed=True)
    return b"d" + _DOUBLE.pack(value)


def entry(name: bytes, field: bytes) -> bytes:
    return b"%c%b%b" % (len(name), name, field)
