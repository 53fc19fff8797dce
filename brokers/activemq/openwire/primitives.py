"""OpenWire's loose encoding of numbers, strings and typed maps. Bad input is a ValueError."""

import re
import struct
from collections.abc import Iterator
from typing import Any

from brokers.plain import Scalar

SHORT, INT, LONG = struct.Struct(">H"), struct.Struct(">i"), struct.Struct(">q")
NULL = b"\0"
MAX_STRING = 0xFFFF
MAX_NESTING = 32

# The type tags of a map's values.
T_NULL, T_BOOL, T_BYTE, T_CHAR, T_SHORT, T_INT, T_LONG, T_DOUBLE, T_FLOAT = range(9)
T_STRING, T_BYTES, T_MAP, T_LIST, T_BIG_STRING = range(9, 14)
_FIXED = {
    tag: struct.Struct(f">{code}")
    for tag, code in zip(range(T_BOOL, T_STRING), "?bHhiqdf", strict=True)
}
_LONGEST_SMALL_STRING = 8190
_CUT_SHORT = "a field runs past the end of its frame"

_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


def java_bytes(text: str) -> bytes:
    """Java's modified UTF-8: NUL takes two bytes, and each half of a surrogate pair three."""
    if not text.isascii():
        text = _ASTRAL.sub(_surrogates, text)
    return text.encode("utf-8", "surrogatepass").replace(b"\0", b"\xc0\x80")


def java_text(raw: bytes) -> str:
    if raw.isascii():
        return raw.decode()
    halves = raw.replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
    return halves.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def _surrogates(found: re.Match[str]) -> str:
    high, low = divmod(ord(found[0]) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)


def utf(raw: bytes) -> bytes:
    if len(raw) > MAX_STRING:
        raise ValueError(f"a name or id is longer than {MAX_STRING} bytes")
    return SHORT.pack(len(raw)) + raw


def raw_string(raw: bytes | None) -> bytes:
    return NULL if raw is None else b"\1" + utf(raw)


def string(text: str | None) -> bytes:
    return NULL if text is None else b"\1" + utf(java_bytes(text))


def blob(data: bytes | None) -> bytes:
    return NULL if data is None else b"\1" + INT.pack(len(data)) + data


def typed(value: Scalar) -> bytes:
    if isinstance(value, str):
        raw = java_bytes(value)
        if len(raw) > _LONGEST_SMALL_STRING:
            return bytes([T_BIG_STRING]) + INT.pack(len(raw)) + raw
        return b"\x09" + utf(raw)
    if isinstance(value, bool):
        tag = T_BOOL
    elif isinstance(value, float):
        tag = T_DOUBLE
    elif not -(2**63) <= value < 2**63:
        raise ValueError(f"{value} does not fit in a Java long")
    else:
        tag = T_INT if -(2**31) <= value < 2**31 else T_LONG
    return bytes([tag]) + _FIXED[tag].pack(value)


def entry(name: str, value: Scalar) -> bytes:
    return utf(java_bytes(name)) + typed(value)


class Reader:
    __slots__ = ("at", "data")

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, size: int) -> bytes:
        start = self.at
        self.at = end = start + size
        if size < 0 or end > len(self.data):
            raise ValueError(_CUT_SHORT)
        return self.data[start:end]

    def byte(self) -> int:
        try:
            value = self.data[self.at]
        except IndexError:
            raise ValueError(_CUT_SHORT) from None
        self.at += 1
        return value

    def number(self, shape: struct.Struct) -> int:
        value: int = self.numbers(shape)[0]
        return value

    def numbers(self, shape: struct.Struct) -> tuple[Any, ...]:
        try:
            values = shape.unpack_from(self.data, self.at)
        except struct.error:
            raise ValueError(_CUT_SHORT) from None
        self.at += shape.size
        return values

    def utf(self) -> bytes:
        return self.take(self.numbers(SHORT)[0])

    def raw_string(self) -> bytes | None:
        """Written out in full, as reading a message is mostly this."""
        data, at = self.data, self.at
        try:
            if not data[at]:
                self.at = at + 1
                return None
            self.at = end = at + 3 + (data[at + 1] << 8 | data[at + 2])
        except IndexError:
            raise ValueError(_CUT_SHORT) from None
        if end > len(data):
            raise ValueError(_CUT_SHORT)
        return data[at + 3 : end]

    def string(self) -> str | None:
        return java_text(self.utf()) if self.byte() else None

    def blob(self) -> bytes | None:
        return self.take(self.number(INT)) if self.byte() else None

    def value(self, depth: int = 0) -> Any:
        """A string that is not valid text stays bytes. Java objects never appear here."""
        tag = self.byte()
        if tag in (T_STRING, T_BIG_STRING):
            raw = self.utf() if tag == T_STRING else self.take(self.number(INT))
            try:
                return java_text(raw)
            except UnicodeError:
                return raw
        if tag in _FIXED:
            return self.number(_FIXED[tag])
        if tag == T_NULL:
            return None
        if tag == T_BYTES:
            return self.take(self.number(INT))
        if depth >= MAX_NESTING:
            raise ValueError(f"maps and lists are nested more than {MAX_NESTING} deep")
        if tag == T_MAP:
            return {self.utf(): self.value(depth + 1) for _ in range(self.number(INT))}
        if tag == T_LIST:
            return [self.value(depth + 1) for _ in range(self.number(INT))]
        raise ValueError(f"a value has the unknown type {tag}")


def entries(data: bytes | None) -> Iterator[tuple[str, int, Any, bytes]]:
    """A map's entries: name, type tag, value, and the bytes of the whole entry."""
    if data:
        reader = Reader(data)
        for _ in range(reader.number(INT)):
            start = reader.at
            name, tag_at = java_text(reader.utf()), reader.at
            value = reader.value()
            yield name, data[tag_at], value, data[start : reader.at]


def values(data: bytes | None) -> dict[str, Any]:
    return {name: value for name, _, value, _ in entries(data)}


def extended(data: bytes | None, more: list[bytes]) -> bytes | None:
    """A map with more entries. Of two with one name, the later wins."""
    if not more:
        return data
    count = max(0, Reader(data).number(INT)) if data else 0
    return b"".join((INT.pack(count + len(more)), (data or b"")[4:], *more))
