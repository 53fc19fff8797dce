"""What version 1 wrote must stay readable: parcels wait in outboxes across upgrades."""

from pathlib import Path

from dispatcher.packing import decode, expand
from dispatcher.parcel import Parcel, Place, Receipt, Shipment
from dispatcher.post import Note, StampedReport
from dispatcher.seal import Sealer
from model import Death, Member, Report, Request, Stamp
from tests.dispatcher.fleet import KEY

SAMPLES = Path(__file__).parent / "format-1"
A, B = Member("a", "main", "run-a"), Member("b", "main", "run-b")
REQUEST = Request(
    b"\x00\xff body",
    "amqp",
    b"native",
    {"shed_hops": 1},
    False,
    3,
    5000,
    "answers",
    1_700_000,
    Death("q", "expired", 9),
)
PLACE = Place("id", "orders", 4, 2, 1)


def opened(kind, shape):
    header, body = Sealer(B, [KEY], None).open((SAMPLES / f"{kind}.bin").read_bytes())
    assert (header.kind, header.sender) == (kind, A)
    return decode(body, shape)


async def test_a_parcel_in_the_outbox():
    parcel = Parcel.load((SAMPLES / "outbox.bin").read_bytes())
    assert await parcel.unpack() == [REQUEST]
    assert (parcel.label.helper, parcel.label.queue, parcel.label.sites) == (B, "q", ("a", "b"))


async def test_a_parcel_on_its_way():
    shipment = opened("parcel", Shipment)
    assert (shipment.place, shipment.taken, shipment.deadline) == (PLACE, 10.0, 35.0)
    assert await shipment.parcel.unpack() == [REQUEST]
    assert opened("query", Place) == PLACE
    assert opened("receipt", Receipt) == Receipt("id", "refused", "full", frozenset({0}))


def test_a_report_and_a_note():
    stamped = opened("report", StampedReport)
    report = decode(expand(stamped.packed, 1000), Report)
    assert stamped.stamps == (Stamp(7, 1.0, 2.0),)
    assert (report.member, report.seq, report.services[0].depth) == (A, 7, 12)
    note = opened("note", Note)
    assert (note.topic, expand(note.packed, 1000)) == ("hello", b"there")
