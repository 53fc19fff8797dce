"""Writing as confirms come, against a broker that the test plays."""

import pytest

from brokers.port import BrokerError
from brokers.rabbitmq import lane as lanes
from brokers.rabbitmq.channel import Channel
from brokers.rabbitmq.lane import WINDOW, Lane
from tests.waiting import until

MESSAGES = [b"%04d" % number for number in range(3 * WINDOW)]


@pytest.fixture
def written():
    return bytearray()


@pytest.fixture
async def lane(written):
    lane = Lane(Channel(1, written.extend, lambda: None))
    written.clear()
    return lane


async def test_messages_are_written_in_order_as_confirms_come(lane, written):
    calls = [lane.send(part, range(len(part))) for part in (MESSAGES[:250], MESSAGES[250:])]
    for tag in (WINDOW, 2 * WINDOW, 3 * WINDOW):
        assert written == b"".join(MESSAGES[:tag])
        lane.channel.on_confirm(tag, True, True)
    assert [(call.done.result(), len(call.stored)) for call in calls] == [
        ("sent", 250),
        ("sent", len(MESSAGES) - 250),
    ]


async def test_slow_confirms_hold_nothing_back(lane, written, monkeypatch):
    monkeypatch.setattr(lanes, "SLOW_CONFIRM", 0.001)
    lane.send(MESSAGES, range(len(MESSAGES)))
    await until(lambda: written == b"".join(MESSAGES))


async def test_a_channel_that_ends_fails_its_calls_and_writes_no_more(lane, written):
    call = lane.send(MESSAGES, range(len(MESSAGES)))
    lane.channel.end(BrokerError("reset"))
    lane.flush()
    assert written == b"".join(MESSAGES[:WINDOW])
    with pytest.raises(BrokerError, match="reset"):
        await lane.channel.answer(call.done)
