"""A new message id that spells out the first one, so that a reply can be matched with no state.

A broker drops a message whose id it has seen. One can show its first id in place of its own, but
then a STOMP client cannot acknowledge it. An alias is an ordinary id, which suits every client.
"""

import re
import zlib

from brokers.activemq.openwire.encode import OUR_IDS
from brokers.activemq.openwire.primitives import java_bytes

_ALIAS = re.compile(
    re.escape(OUR_IDS.encode()) + rb"[^~]*~([0-9a-f]{8})~(.+):-?[0-9]+:[0-9]+:[0-9]+", re.DOTALL
)


def _digest(requester: str) -> bytes:
    return b"%08x" % zlib.crc32(java_bytes(requester))


def producer_name(connection: str, first_id: bytes, requester: str) -> bytes:
    """An id is this and three numbers. `requester` is the reply address as it was first written."""
    return b"~".join((connection.encode(), _digest(requester), first_id))


def first_id(alias: bytes | None, requester: str | None = None) -> bytes | None:
    """None unless it is an alias, and one made for `requester` if that is given."""
    found = _ALIAS.fullmatch(alias or b"")
    return found[2] if found and (requester is None or found[1] == _digest(requester)) else None
