"""What an ordinary consumer has been sent and has not yet acknowledged."""

import itertools
from collections.abc import Callable

from brokers.activemq.openwire import encode
from brokers.activemq.openwire.connection import Subscription
from brokers.activemq.openwire.decode import Dispatch, Message, Unreadable
from brokers.activemq.openwire.primitives import NULL
from brokers.activemq.session import NOT_HELD
from brokers.port import BrokerError


class Held:
    """Acknowledgements made together go as ranges, which cost the broker less."""

    def __init__(self, consumer: Subscription, handler: Callable[[Message, int], None]) -> None:
        """The handler gets each message and its place, by which it is acknowledged."""
        self._consumer, self._handler = consumer, handler
        self._places = itertools.count()
        self._ids: dict[int, bytes] = {}
        self._done: dict[int, bytes] = {}

    def receive(self, frame: Dispatch | Unreadable) -> None:
        place = next(self._places)  # an unreadable one has a place too, so that no range covers it
        if isinstance(frame, Dispatch) and (message := frame.message):
            self._ids[place] = message.id.raw
            self._handler(message, place)

    def acknowledge(self, place: int) -> None:
        if not self._consumer.active or place not in self._ids:
            raise BrokerError(NOT_HELD)
        self._consumer.connection.tell_soon(self._ranges)
        self._done[place] = self._ids.pop(place)

    def _ranges(self) -> list[encode.Command]:
        done, self._done = self._done, {}
        return encode.ack_runs(self._consumer.id, self._consumer.address, NULL, done)
