"""MessagePack and zstd, with a bound on what a few bytes may unpack to."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import msgspec
import zstandard

from dispatcher.refusals import Rejected

T = TypeVar("T")

MIB = 2**20
# Below this, handing work to a thread costs more than doing it.
HEAVY_BYTES = MIB // 4

encode = msgspec.msgpack.encode


def decode(data: bytes | memoryview, shape: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Rejected("malformed", f"cannot be read: {error}") from None


def compress(data: bytes) -> bytes:
    return zstandard.ZstdCompressor(level=3, write_checksum=True).compress(data)


def unpacked_size(data: bytes) -> int:
    try:
        return zstandard.frame_content_size(data)
    except zstandard.ZstdError as error:
        raise Rejected("malformed", f"cannot be unpacked: {error}") from None


def expand(data: bytes, limit: int) -> bytes:
    if unpacked_size(data) > limit:
        raise Rejected("too_big", f"would unpack to more than {limit // MIB} MiB")
    try:
        # A frame that does not state its size is refused here, and one that lies stops at it.
        return zstandard.ZstdDecompressor().decompress(data)
    except zstandard.ZstdError as error:
        raise Rejected("malformed", f"cannot be unpacked: {error}") from None


async def aside(size: int, work: Callable[[], T]) -> T:
    """Do work on `size` bytes, off the event loop if it is heavy."""
    return await asyncio.to_thread(work) if size > HEAVY_BYTES else work()
