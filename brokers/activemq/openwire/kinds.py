"""The numbers that OpenWire gives to the types that we use."""

from enum import IntEnum

MAGIC = b"ActiveMQ"
VERSION = 12
# The session number that the broker gives to STOMP clients.
NOT_JMS = -1


class Kind(IntEnum):
    WIRE_FORMAT = 1
    CONNECTION = 3
    SESSION = 4
    CONSUMER = 5
    PRODUCER = 6
    TRANSACTION = 7
    DESTINATION = 8
    KEEP_ALIVE = 10
    SHUTDOWN = 11
    REMOVE = 12
    FLUSH = 15
    CONNECTION_ERROR = 16
    PULL = 20
    DISPATCH = 21
    ACK = 22
    MESSAGE = 23
    BYTES_MESSAGE = 24
    MAP_MESSAGE = 25
    OBJECT_MESSAGE = 26
    STREAM_MESSAGE = 27
    TEXT_MESSAGE = 28
    BLOB_MESSAGE = 29
    RESPONSE = 30
    EXCEPTION = 31
    MESSAGE_ID = 110
    LOCAL_TRANSACTION = 111
    CONNECTION_ID = 120
    SESSION_ID = 121
    CONSUMER_ID = 122
    PRODUCER_ID = 123
    BROKER_ID = 124


MESSAGES = range(Kind.MESSAGE, Kind.BLOB_MESSAGE + 1)
DESTINATIONS = {100: "queue", 101: "topic", 102: "temp-queue", 103: "temp-topic"}
