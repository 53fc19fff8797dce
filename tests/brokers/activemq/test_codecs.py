"""The parsers, on frames as a broker sends them and on damaged ones."""

import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from stomp.utils import parse_frame

from brokers import wires
from brokers.activemq.openwire import decode, encode, primitives, wire
from brokers.activemq.openwire.kinds import Kind
from brokers.activemq.openwire.primitives import INT, NULL
from brokers.activemq.stomp import wire as stomp_wire
from brokers.activemq.stomp.connection import Splitter
from brokers.activemq.tally import Tally
from brokers.wires import Plain

NOW = 1_800_000_000_000
PLAIN = Plain(
    text=True,
    headers={"n": 1, "big": 2**40, "x": 0.5, "on": True, "s": "žluť"},
    correlation_id="c",
    type="t",
    timestamp_ms=NOW,
)
REQUEST = replace(
    wires.build(b"body", PLAIN, "openwire"),
    marks={"shed": True, "shed_hops": 1},
    priority=6,
    life_ms=500,
    reply_to="temp-queue://ID:x:1",
)


def dispatch(request):
    route = encode.destination("orders") + NULL
    message = encode.frame(wire.Writer(encode.OUR_IDS).message(request, route, NOW))[INT.size :]
    fields = encode.consumer_id("ID:test", 1, 7) + encode.destination("orders") + b"\1" + message
    return encode.frame(encode.Command(Kind.DISPATCH, fields + INT.pack(0)))


def use(stream):
    """All that the adapter does with what a broker sends."""
    for frame in decode.frames(bytearray(stream)):
        if isinstance(frame, decode.Dispatch) and frame.message:
            request = wire.read(frame.message, NOW)
            wires.describe(request)
            for target in ("plain", "amqp", "stomp", "openwire"):
                wires.obstacle(request, target)


def test_a_frame_is_read_the_same_a_byte_at_a_time():
    buffer, frames = bytearray(), []
    for byte in dispatch(REQUEST) * 2:
        buffer.append(byte)
        frames += decode.frames(buffer)
    assert [wire.read(frame.message, NOW) for frame in frames] == [REQUEST] * 2
    assert not buffer


def test_marks_that_python_calls_equal_keep_their_types():
    for value in (1, True, 1):
        (frame,) = decode.frames(bytearray(dispatch(replace(REQUEST, marks={"shed": value}))))
        assert primitives.values(frame.message.properties)["shed"] is value


@settings(max_examples=600)
@given(st.lists(st.tuples(st.integers(4, 2**16), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_message_is_read_or_is_a_value_error(damage):
    stream = bytearray(dispatch(REQUEST))
    for at, value in damage:
        stream[at % len(stream)] = value
    with suppress(ValueError):
        use(stream)


@given(st.sampled_from(Kind), st.binary(max_size=200))
def test_noise_is_read_or_is_a_value_error(kind, noise):
    with suppress(ValueError):
        use(encode.frame(encode.Command(kind, noise)))
    with suppress(ValueError):
        primitives.values(noise)
    with suppress(ValueError):
        for frame in Splitter().frames(bytearray(b"MESSAGE\n" + noise + b"\n\n\0\n")):
            stomp_wire.read(frame.headers, frame.body, NOW)


def test_a_message_cut_short_is_never_mistaken_for_a_whole_one():
    data = dispatch(REQUEST)[INT.size : -INT.size]
    for size in range(len(data)):
        with suppress(ValueError):
            assert isinstance(decode.frame(data[:size]), decode.Unreadable)


@pytest.mark.parametrize(
    "read",
    [
        lambda: list(decode.frames(bytearray(INT.pack(2**31 - 1)))),
        lambda: list(decode.frames(bytearray(INT.pack(-1)))),
        lambda: list(Splitter().frames(bytearray(b"MESSAGE\ncontent-length:9999999999\n\n"))),
        lambda: primitives.values(INT.pack(1) + b"\0\1a\x0a" + INT.pack(2**31 - 1)),
        lambda: primitives.values(INT.pack(1) + b"\0\1a\x0c" + INT.pack(2**31 - 1)),
        lambda: primitives.values(INT.pack(1) + b"\0\1a" + (b"\x0c" + INT.pack(1)) * 5000),
    ],
    ids=["frame", "negative frame", "stomp frame", "bytes", "list", "nesting"],
)
def test_an_oversized_claim_is_refused_before_any_memory_is_spent(read):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"over the limit|past the end|nested"):
            read()
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@given(st.lists(st.binary(max_size=30), max_size=5), st.integers(1, 40))
def test_stomp_frames_are_cut_the_same_however_they_arrive(bodies, step):
    sized = b"".join(b"\nMESSAGE\ncontent-length:%d\n\n%s\0\n" % (len(b), b) for b in bodies)
    stream = sized + b"MESSAGE\n\ntext\n\nand\0more\0\n"
    splitter, buffer, found = Splitter(), bytearray(), []
    for at in range(0, len(stream), step):
        buffer += stream[at : at + step]
        found += [frame.body for frame in splitter.frames(buffer)]
    assert found == [*bodies, b"text\n\nand\0more"]


@given(st.lists(st.tuples(st.text("a\\cnr", min_size=1, max_size=3), st.text("é :\\cnr"))))
def test_stomp_headers_are_read_as_the_library_reads_them(headers):
    head = "\n".join(["MESSAGE", *map(":".join, headers)]).encode()
    (frame,) = Splitter().frames(bytearray(head + b"\n\n\0\n"))
    assert list(frame.headers.items()) == list(parse_frame(head).headers.items())


@given(st.text())
def test_javas_utf8_is_undone(text):
    raw = primitives.java_bytes(text)
    assert primitives.java_text(raw) == text
    assert all(0 < byte < 0xF0 for byte in raw)


FIGURES = {"size": 5, "inflightCount": 2, "consumerCount": 1, "dequeueCount": 9, "expiredCount": 0}


@pytest.mark.parametrize("bad", [None, -1, "<html>", "NaN"])
def test_a_bad_figure_is_unknown_and_named(bad):
    sample = Tally().sample(FIGURES | {"inflightCount": bad}, (0, 0), NOW)
    assert (sample.depth, sample.in_flight, sample.consumers) == (None, None, 1)
    assert "inflightCount" in sample.problem


def test_served_ignores_takes_and_expiry_and_starts_again_after_a_reset():
    tally = Tally()

    def served(dequeued, expired, ours=(0, 0)):
        figures = FIGURES | {"dequeueCount": dequeued, "expiredCount": expired}
        return tally.sample(figures, ours, NOW).served

    assert served(100, 0) == 0
    assert served(115, 0, ours=None) is None
    tally.took(10)
    assert [served(115, 2), served(115, 3), served(117, 3)] == [3, 3, 4]
    assert [served(1, 0), served(3, 0)] == [0, 2]
