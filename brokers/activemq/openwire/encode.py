"""Writes the commands that we send. Each is a type and fields, until `frame` numbers it."""

import itertools
import struct
from collections.abc import Mapping
from typing import NamedTuple

from brokers.activemq import addresses
from brokers.activemq.openwire.kinds import DESTINATIONS, MAGIC, VERSION, Kind
from brokers.activemq.openwire.primitives import (
    INT,
    LONG,
    NULL,
    blob,
    entry,
    raw_string,
    string,
    utf,
)

OUR_IDS = "ID:shedder-"
BEGIN, COMMIT, ROLL_BACK = 0, 2, 4
_ACK_RANGE, _ACK_ONE = 2, 4
_NOW = -1
_NONE_DELIVERED = -1  # so that what a consumer held returns with its delivery count unchanged

_HEAD = struct.Struct(">iBi?")
_PAIR = struct.Struct(">qq")
_DESTINATION_KINDS = {name: kind for kind, name in DESTINATIONS.items()}


class Command(NamedTuple):
    kind: int
    fields: bytes = b""


def frame(command: Command, number: int = 0) -> bytes:
    """A command with a number asks for a response."""
    size = _HEAD.size - INT.size + len(command.fields)
    return _HEAD.pack(size, command.kind, number, number > 0) + command.fields


def hello(silence_ms: int) -> bytes:
    off = ("TightEncodingEnabled", "CacheEnabled", "SizePrefixDisabled", "StackTraceEnabled")
    options = [entry(name, False) for name in off] + [entry("TcpNoDelayEnabled", True)]
    for name in ("MaxInactivityDuration", "MaxInactivityDurationInitalDelay"):  # sic
        options.append(utf(name.encode()) + b"\x06" + LONG.pack(silence_ms))
    fields = MAGIC + INT.pack(VERSION) + blob(INT.pack(len(options)) + b"".join(options))
    return INT.pack(1 + len(fields)) + bytes([Kind.WIRE_FORMAT]) + fields


def nested(kind: int, fields: bytes) -> bytes:
    return bytes((1, kind)) + fields


def destination(address: str | None) -> bytes:
    if address is None:
        return NULL
    kind, name = addresses.split(address)
    return nested(_DESTINATION_KINDS[kind], string(name))


def connection_id(name: str) -> bytes:
    return nested(Kind.CONNECTION_ID, string(name))


def consumer_id(name: str, session: int, value: int) -> bytes:
    return nested(Kind.CONSUMER_ID, string(name) + _PAIR.pack(session, value))


def producer_id(name: bytes, session: int) -> bytes:
    return nested(Kind.PRODUCER_ID, raw_string(name) + _PAIR.pack(1, session))


def transaction_id(name: str, value: int) -> bytes:
    return nested(Kind.LOCAL_TRANSACTION, LONG.pack(value) + connection_id(name))


def connection(name: str, user: str | None, password: str | None) -> Command:
    login = string(name) + string(password) + string(user)
    # No broker path; of five flags only "client master"; no address.
    return Command(Kind.CONNECTION, connection_id(name) + login + b"\0\0\0\1\0\0\0")


def session(name: str, value: int) -> Command:
    return Command(Kind.SESSION, nested(Kind.SESSION_ID, string(name) + LONG.pack(value)))


def producer(producer: bytes) -> Command:
    """It names no destination, since that would create one."""
    return Command(Kind.PRODUCER, producer + NULL + NULL + b"\0" + INT.pack(0))


def consumer(
    consumer: bytes, address: str, prefetch: int, selector: str | None, browser: bool, priority: int
) -> Command:
    window = struct.pack(">ii?", prefetch, 0, True)
    # No client id or durable name; not local-only, exclusive or retroactive.
    plain = NULL * 2 + b"\0\0\0"
    fields = consumer + bytes([browser]) + destination(address) + window + string(selector) + plain
    return Command(Kind.CONSUMER, fields + struct.pack(">b", priority) + NULL * 6)


def pull(consumer: bytes, address: str) -> Command:
    return Command(Kind.PULL, consumer + destination(address) + LONG.pack(_NOW) + NULL * 2)


def ack(consumer: bytes, address: str, message_id: bytes) -> Command:
    fields = destination(address) + NULL + consumer + bytes([_ACK_ONE])
    return Command(Kind.ACK, fields + message_id * 2 + INT.pack(1) + NULL)


def ack_runs(
    consumer: bytes, address: str, transaction: bytes, ids: Mapping[int, bytes]
) -> list[Command]:
    """One for each unbroken run. `ids` are keyed by their places in the order of dispatch.

    The broker refuses one whose ends do not match what it dispatched.
    """
    fields = destination(address) + transaction + consumer + bytes([_ACK_RANGE])
    acks = []
    for _, places in itertools.groupby(enumerate(sorted(ids)), lambda at: at[1] - at[0]):
        run = [ids[place] for _, place in places]
        acks.append(Command(Kind.ACK, fields + run[0] + run[-1] + INT.pack(len(run)) + NULL))
    return acks


def transaction(name: str, transaction: bytes, step: int) -> Command:
    return Command(Kind.TRANSACTION, connection_id(name) + transaction + bytes([step]))


def add_destination(name: str, address: str) -> Command:
    return _destination_command(name, address, b"\0")


def remove_destination(name: str, address: str) -> Command:
    return _destination_command(name, address, b"\1")


def _destination_command(name: str, address: str, operation: bytes) -> Command:
    fields = connection_id(name) + destination(address) + operation + LONG.pack(0) + NULL
    return Command(Kind.DESTINATION, fields)


def remove(what: bytes) -> Command:
    return Command(Kind.REMOVE, what + LONG.pack(_NONE_DELIVERED))
