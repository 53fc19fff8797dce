from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.hashes import SHA256

from config.settings import Identity
from dispatcher import IdentityError, identity
from dispatcher.refusals import Rejected
from dispatcher.seal import Recipient, Sealer
from model import Member
from tests.dispatcher.fleet import KEY, running
from tests.waiting import until

pytestmark = pytest.mark.fleet

PEM = serialization.Encoding.PEM
A, B, C = (Member(site, "main", "run") for site in "abc")
TO_B = Recipient("b", "main", "run")


def curve():
    return ec.generate_private_key(ec.SECP256R1())


class Authority:
    def __init__(self, folder):
        self.folder, self.key = folder, curve()
        folder.mkdir(exist_ok=True)
        (folder / "ca.pem").write_bytes(self.certify("fleet CA", self.key, 9))

    def certify(self, name, key, days):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=fleet CA,O=Example"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name},O=Example"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=9),
            not_valid_after=now + timedelta(days=days),
        )
        if key is self.key:
            builder = builder.add_extension(x509.BasicConstraints(True, None), critical=True)
        return builder.sign(self.key, SHA256()).public_bytes(PEM)

    def issue(self, site, allow=("a", "b", "c"), key=None, days=1):
        key = key or curve()
        cert, key_file = self.folder / f"{site}.pem", self.folder / f"{site}.key"
        cert.write_bytes(self.certify(site, key, days))
        key_file.write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return Identity(cert=cert, key=key_file, ca=self.folder / "ca.pem", allow=allow)


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path)


def refusal(opener, sealer):
    with pytest.raises(Rejected) as caught:
        opener.open(sealer.seal("report", TO_B, b""))
    return caught.value.cause


@pytest.mark.parametrize(
    "key",
    [curve, ed25519.Ed25519PrivateKey.generate, lambda: rsa.generate_private_key(65537, 2048)],
)
def test_a_parcel_can_be_read_by_its_recipient_alone(ca, key):
    a = Sealer(A, [KEY], ca.issue("a", key=key()))
    b = Sealer(B, [KEY], ca.issue("b", allow=["CN=a,O=Example"]))
    a.open(b.seal("report", Recipient("a"), b""))
    frame = a.seal("parcel", TO_B, b"for b only")
    b.rekey([KEY], ca.issue("b"))
    assert b.open(frame)[1] == b"for b only"
    holder_of_the_fleet_key = Sealer(B, [KEY], None)
    assert b"for b only" not in holder_of_the_fleet_key.open(frame)[1]


def test_one_member_cannot_pose_as_another(ca):
    b = Sealer(B, [KEY], ca.issue("b"))
    poser = Sealer(C, [KEY], ca.issue("c"))
    poser._me = A
    assert refusal(b, poser) == "forged"
    poser._notary._chain = Sealer(A, [KEY], ca.issue("a"))._notary._chain
    assert refusal(b, poser) == "forged"


def test_unsigned_foreign_and_expired_senders_are_refused(ca, tmp_path, monkeypatch):
    b = Sealer(B, [KEY], ca.issue("b"))
    assert refusal(b, Sealer(A, [KEY], None)) == "untrusted"
    assert refusal(b, Sealer(A, [KEY], Authority(tmp_path / "other").issue("a"))) == "untrusted"
    a = Sealer(A, [KEY], ca.issue("a"))
    b.open(a.seal("report", TO_B, b""))

    class Later(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(days=2)

    monkeypatch.setattr(identity, "datetime", Later)
    assert refusal(b, a) == "untrusted"


def test_bad_files_are_named(ca):
    good, other = ca.issue("a"), ca.issue("b")
    for settings, problem in [
        (other, "not for CN=a"),
        (good.model_copy(update={"key": other.key}), "is not the key of"),
        (good.model_copy(update={"ca": good.key}), "a.key does not hold PEM certificates"),
    ]:
        with pytest.raises(IdentityError, match=problem):
            Sealer(A, [KEY], settings)
    with pytest.raises(IdentityError, match="does not vouch"):
        Sealer(A, [KEY], ca.issue("a", days=-1))


async def test_a_site_taken_off_the_list_can_neither_deliver_nor_grant(ca, in_memory):
    def identify(node):
        node.identity = ca.issue(node.site)

    async with running(in_memory, identify) as (a, b, c):
        await b.greet(a)
        await a.fill(2)
        await a.shed(b, 1)
        b.post.rekey([KEY], b.identity.model_copy(update={"allow": ("c",)}))
        a.configure(rescue_after=0.5)
        await a.shed(b, 1)
        before = b.post.refusals.counts["a", "not_allowed"]
        a.report()
        await until(lambda: b.post.refusals.counts["a", "not_allowed"] > before)
        await c.greet(b)
        assert (await a.depth(), await b.depth()) == (1, 1)
        assert {report.member for report in b.reports} == {c.me}
        kept = b.post.refusals.recent[-1]
        assert (kept.sender, kept.detail) == ("a", "CN=a,O=Example is not in `identity.allow`")
