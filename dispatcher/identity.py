"""Per-site identity: X.509 signatures, an allow-list, and parcels that only one run can read."""

import hashlib
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, x25519
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509 import verification
from msgspec import Struct

from config.settings import Identity
from dispatcher.refusals import Rejected
from model import Member

T = TypeVar("T")

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
RUNS_KEPT = 4096
UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion)


class IdentityError(Exception):
    """The files under `identity` cannot be used."""


class Proof(Struct, frozen=True, array_like=True, gc=False):
    chain: tuple[bytes, ...]  # DER, the sender's own certificate first
    run_key: bytes  # what parcels for the sender's run are encrypted to
    signature: bytes


def _read(path: Path, parse: Callable[[bytes], T], expected: str) -> T:
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise IdentityError(f"identity: cannot read {path}: {error.strerror}") from None
    except UNREADABLE:
        raise IdentityError(f"identity: {path} does not hold {expected}") from None


def _scheme(public_key: object) -> tuple[Any, ...]:
    """The arguments that `sign` and `verify` take after the data."""
    if isinstance(public_key, ec.EllipticCurvePublicKey):
        return (ec.ECDSA(SHA256()),)
    if isinstance(public_key, rsa.RSAPublicKey):
        return (padding.PSS(padding.MGF1(SHA256()), padding.PSS.DIGEST_LENGTH), SHA256())
    if isinstance(public_key, ed25519.Ed25519PublicKey):
        return ()
    raise Rejected("untrusted", "its key is not EC, RSA or Ed25519")


def _signed(front: bytes, run_key: bytes, body: bytes) -> bytes:
    return b"shedder proof" + hashlib.sha256(body).digest() + front + run_key


class Notary:
    """Signs for this site and checks the others. A reload makes a new one."""

    def __init__(self, site: str, settings: Identity, before: "Notary | None" = None) -> None:
        pem = x509.load_pem_x509_certificates
        self._authorities = verification.Store(_read(settings.ca, pem, "PEM certificates"))
        chain = _read(settings.cert, pem, "PEM certificates")
        self._chain = tuple(each.public_bytes(Encoding.DER) for each in chain)
        self._key: Any = _read(
            settings.key, lambda data: load_pem_private_key(data, None), "an unencrypted PEM key"
        )
        self._site, self._allow = site, frozenset(settings.allow)
        self._trusted = lru_cache(maxsize=1024)(self._validate)
        # Never stored, so a stolen certificate key opens no recorded parcel.
        self._run_key: x25519.X25519PrivateKey = (
            before._run_key if before else x25519.X25519PrivateKey.generate()
        )
        self._readers: dict[Member, bytes] = {}
        if self._key.public_key() != chain[0].public_key():
            raise IdentityError(f"identity: {settings.key} is not the key of {settings.cert}")
        try:
            self._scheme = _scheme(self._trusted(self._chain, site)[0])
        except Rejected as error:
            raise IdentityError(f"identity: {settings.cert}: {error}") from None

    def sign(self, front: bytes, body: bytes) -> Proof:
        run_key = self._run_key.public_key().public_bytes_raw()
        signature = self._key.sign(_signed(front, run_key, body), *self._scheme)
        return Proof(self._chain, run_key, signature)

    def verify(self, sender: Member, front: bytes, body: bytes, proof: Proof | None) -> None:
        if proof is None or not proof.chain:
            raise Rejected("untrusted", "not signed, and this site has `identity` set")
        key, valid_until = self._trusted(proof.chain, sender.site)
        if datetime.now(UTC) > valid_until:
            raise Rejected("untrusted", f"its certificate expired on {valid_until:%Y-%m-%d}")
        try:
            key.verify(proof.signature, _signed(front, proof.run_key, body), *_scheme(key))
        except InvalidSignature:
            raise Rejected("forged", "the signature does not match its certificate") from None
        if sender not in self._readers and len(self._readers) >= RUNS_KEPT:
            self._readers = {}  # the live runs are back with their next reports
        self._readers[sender] = proof.run_key

    def encrypt(self, reader: Member, front: bytes, body: bytes) -> bytes:
        if reader not in self._readers:
            raise Rejected("untrusted", f"{reader.site} has not proved who it is")
        key = x25519.X25519PublicKey.from_public_bytes(self._readers[reader])
        return SUITE.encrypt(body, key, info=front)

    def decrypt(self, front: bytes, body: bytes) -> bytes:
        try:
            return SUITE.decrypt(body, self._run_key, info=front)
        except (InvalidTag, ValueError):
            raise Rejected("forged", "not encrypted to this run") from None

    def _validate(self, chain: tuple[bytes, ...], site: str) -> tuple[Any, datetime]:
        """The public key of a site that may speak, and when that ends."""
        # Private authorities seldom add the extensions that the web demands.
        anything = verification.ExtensionPolicy.permit_all()
        authority = anything.require_present(
            x509.BasicConstraints, verification.Criticality.AGNOSTIC, None
        )
        verifier = (
            verification.PolicyBuilder()
            .store(self._authorities)
            .extension_policies(ca_policy=authority, ee_policy=anything)
            .build_client_verifier()
        )
        try:
            own, *between = map(x509.load_der_x509_certificate, chain)
            path = verifier.verify(own, between).chain
        except (verification.VerificationError, *UNREADABLE) as error:
            raise Rejected("untrusted", f"the CA does not vouch for it: {error}") from None
        subject = own.subject.rfc4514_string()
        names = own.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        if [name.value for name in names] != [site]:
            raise Rejected("forged", f"the certificate is for {subject}, not for CN={site}")
        if site != self._site and self._allow.isdisjoint((site, subject)):
            raise Rejected("not_allowed", f"{subject} is not in `identity.allow`")
        return own.public_key(), min(each.not_valid_after_utc for each in path)
