import asyncio

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from config.settings import Peer
from dispatcher import packing
from dispatcher.parcel import Parcel, Place, Receipt, Shipment
from dispatcher.post import Note, StampedReport
from dispatcher.refusals import Rejected
from dispatcher.seal import Recipient, Sealer
from model import Member, Report
from tests.dispatcher.fleet import KEY
from tests.waiting import until

OTHER_KEY = SecretStr("another key, also of 32 characters")
A, B = Member("a", "main", "1"), Member("b", "main", "2")
TO_B = Recipient("b", "main", "2")


def cause(sealer, frame):
    with pytest.raises(Rejected) as caught:
        sealer.open(frame)
    return caught.value.cause


def test_no_byte_of_a_frame_can_be_changed_or_cut():
    frame = Sealer(A, [KEY], None).seal("parcel", TO_B, b"a secret request")
    opener = Sealer(B, [KEY], None)
    assert opener.open(frame)[1] == b"a secret request" and b"secret" not in frame
    for at in range(len(frame)):
        cause(opener, frame[:at])
        cause(opener, frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :])
    assert cause(opener, frame[:-1]) == "forged"
    assert cause(opener, b"\x02" + frame[1:]) == "unknown_version"


@pytest.mark.parametrize(
    ("opener", "expected"),
    [
        (("c", "main", "2"), "misaddressed"),
        (("b", "x", "2"), "misaddressed"),
        (("b", "main", "3"), "late"),
    ],
)
def test_a_frame_opens_only_for_its_recipient(opener, expected):
    frame = Sealer(A, [KEY], None).seal("parcel", TO_B, b"")
    assert cause(Sealer(Member(*opener), [KEY], None), frame) == expected


def test_a_forger_cannot_fill_the_cache_of_ciphers_with_long_salts():
    sealer = Sealer(A, [KEY], None)
    sealer._salt = bytes(60_000)
    assert cause(Sealer(B, [KEY], None), sealer.seal("note", TO_B, b"")) == "malformed"


def test_keys_rotate_one_site_at_a_time():
    stages = [[KEY], [KEY, OTHER_KEY], [OTHER_KEY, KEY], [OTHER_KEY]]
    for n, keys in enumerate(stages):
        frame = Sealer(A, keys, None).seal("note", TO_B, b"hello")
        for neighbour in stages[max(n - 1, 0) : n + 2]:
            assert Sealer(B, neighbour, None).open(frame)[1] == b"hello"
    assert cause(Sealer(B, [KEY], None), frame) == "wrong_key"


def test_a_small_message_cannot_unpack_to_a_large_one():
    bomb = packing.compress(bytes(2**21))
    unsized = zstandard.ZstdCompressor(write_content_size=False).compress(bytes(2**21))
    for data in (bomb, unsized):
        with pytest.raises(Rejected):
            packing.expand(data, 2**20)


@given(st.binary(), st.sampled_from([b"", b"\x01", b"\x01\x00\x05", b"\x28\xb5\x2f\xfd"]))
def test_parsers_refuse_noise_in_one_way(noise, prefix):
    shapes = (Shipment, Place, Receipt, StampedReport, Note, Report)
    parsers = [lambda data, shape=shape: packing.decode(data, shape) for shape in shapes]
    for parse in (*parsers, Sealer(B, [KEY], None).open, Parcel.load):
        with pytest.raises(Rejected):
            parse(prefix + noise + b"\xc1")
    with pytest.raises(Rejected):
        packing.expand(prefix + noise + b"\xc1", 1000)


async def test_reports_reach_every_peer_but_not_their_sender(sites):
    a, b, c = sites
    a.report()
    await until(lambda: b.reports and c.reports and a.frames)
    assert b.reports == c.reports and not a.reports


async def test_a_note_is_accepted_from_a_member_that_is_not_yet_a_peer(sites):
    a, b, _ = sites
    b.post.remove_peer("a")
    a.post.note("b", None, "hello", b"from a")
    assert await until(lambda: b.notes) == [(a.me, "hello", b"from a")]


async def test_a_wrong_key_is_named_and_has_no_effect(sites):
    a, b, _ = sites
    a.post.rekey([OTHER_KEY])
    a.report()
    assert "fleet_key" in await until(lambda: b.post.refusals.problem("a"))
    assert b.post.refusals.counts == {("a", "wrong_key"): 1} and not b.reports


async def test_made_up_senders_share_one_label(sites):
    _, b, _ = sites
    for n in range(500):
        stranger = Sealer(Member(f"site{n}", "main", "1"), [OTHER_KEY], None)
        b.receive(stranger.seal("report", Recipient("b"), b""))
    assert b.post.refusals.counts == {("unknown", "wrong_key"): 500}


async def test_a_report_in_another_sites_name_is_refused(sites):
    a, b, c = sites
    a.post.report(Report(member=c.me, seq=1, clock=0, every=1, services=()), lambda site: [])
    await until(lambda: b.post.refusals.counts["a", "forged"])
    assert not b.reports


async def test_a_receipt_counts_only_from_the_helper(sites):
    a, b, c = sites
    b.loses = lambda header: True
    await a.fill(1)
    await a.order(b)
    c.post.send("receipt", Recipient("a"), Receipt(a.told("taken")[0].parcel, "admitted"))
    await until(lambda: a.post.refusals.counts["c", "forged"])
    assert a.dispatcher.outbox() == {"orders": 1}


async def test_a_blocked_peer_does_not_hold_up_another(sites):
    a, b, c = sites
    a.post.peers["b"].link.broker.broadcast = lambda *_: asyncio.Event().wait()
    for _ in range(300):
        a.report()
        await asyncio.sleep(0)
    await until(lambda: len(c.reports) == 300)
    assert not b.reports


async def test_max_bandwidth_holds_back_parcels_and_not_reports(sites):
    a, b, _ = sites
    a.post.add_peer("b", Peer.model_validate(b.access.section() | {"max_bandwidth": 1}))
    await until(lambda: a.post.peers["b"].connected)
    await a.fill(2)
    await a.order(b, 1)
    await a.order(b, 1)
    await until(lambda: a.count("delivered"))
    await a.greet(b)
    assert await b.depth() == 1
