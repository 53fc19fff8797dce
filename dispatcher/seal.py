"""The seal on everything that passes between sites.

A frame is: version (1 byte), header length (2), header, nonce (12), AES-256-GCM ciphertext.
The first three are readable, and authenticated with the rest.
"""

import itertools
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from msgspec import Meta, Struct
from pydantic import SecretStr

from config.settings import Identity
from dispatcher.identity import Notary, Proof
from dispatcher.packing import decode, encode
from dispatcher.refusals import Rejected
from model import Member

VERSION = 1
NONCE_BYTES = 12
SALT_BYTES = 16

Kind = Literal["report", "note", "parcel", "query", "receipt", "stored"]
# With per-site identity, only the run that they are meant for can read these.
PRIVATE: tuple[Kind, ...] = ("parcel", "stored")


class Recipient(Struct, frozen=True, array_like=True, gc=False):
    site: str
    agent: str | None = None  # None: every agent there
    run: str | None = None


class Header(Struct, frozen=True, array_like=True, gc=False):
    kind: Kind
    sender: Member
    recipient: Recipient
    key_id: bytes
    salt: Annotated[bytes, Meta(max_length=SALT_BYTES)]


class Contents(Struct, frozen=True, array_like=True, gc=False):
    body: bytes
    proof: Proof | None = None


def _derive(secret: bytes, purpose: bytes, size: int, salt: bytes | None = None) -> bytes:
    return HKDF(SHA256(), size, salt, b"shedder " + purpose).derive(secret)


@lru_cache(maxsize=2048)
def _cipher(secret: bytes, salt: bytes) -> AESGCM:
    return AESGCM(_derive(secret, b"seal", 32, salt))


def read_header(frame: bytes) -> tuple[Header, int]:
    """What a frame claims, not yet believed, and where that claim ends."""
    if frame and frame[0] != VERSION:
        raise Rejected("unknown_version", f"format {frame[0]} is not known to this version")
    end = 3 + int.from_bytes(frame[1:3])
    return decode(frame[3:end], Header), end


class Sealer:
    """Safe to use from several threads."""

    def __init__(self, me: Member, keys: Sequence[SecretStr], identity: Identity | None) -> None:
        self._me = me
        # Each sealer has a key of its own, so a counter can never repeat a nonce.
        self._salt = os.urandom(SALT_BYTES)
        self._nonces = itertools.count()
        self._notary: Notary | None = None
        self.rekey(keys, identity)

    def rekey(self, keys: Sequence[SecretStr], identity: Identity | None) -> None:
        """All or nothing. The first key seals, and any of them opens."""
        self._notary = Notary(self._me.site, identity, self._notary) if identity else None
        secrets = [key.get_secret_value().encode() for key in keys]
        self._secrets = {_derive(secret, b"key id", 4): secret for secret in secrets}

    def seal(self, kind: Kind, recipient: Recipient, body: bytes) -> bytes:
        key_id, secret = next(iter(self._secrets.items()))
        header = encode(Header(kind, self._me, recipient, key_id, self._salt))
        front = bytes([VERSION]) + len(header).to_bytes(2) + header
        proof = None
        if notary := self._notary:
            if kind in PRIVATE:
                reader = Member(recipient.site, recipient.agent or "", recipient.run or "")
                body = notary.encrypt(reader, front, body)
            proof = notary.sign(front, body)
        nonce = next(self._nonces).to_bytes(NONCE_BYTES)
        sealed = _cipher(secret, self._salt).encrypt(nonce, encode(Contents(body, proof)), front)
        return b"".join((front, nonce, sealed))

    def open(self, frame: bytes) -> tuple[Header, bytes]:
        header, end = read_header(frame)
        try:
            return header, self._open(header, frame[:end], memoryview(frame)[end:])
        except Rejected as error:
            error.site = header.sender.site
            raise

    def _open(self, header: Header, front: bytes, rest: memoryview) -> bytes:
        secret = self._secrets.get(header.key_id)
        if secret is None:
            raise Rejected("wrong_key", "sealed with a fleet_key that this site does not have")
        try:
            cipher = _cipher(secret, header.salt)
            opened = cipher.decrypt(rest[:NONCE_BYTES], rest[NONCE_BYTES:], front)
        except (InvalidTag, ValueError):
            raise Rejected("forged", "the seal is broken: forged, changed or cut short") from None
        to = header.recipient
        if to.site != self._me.site or to.agent not in (None, self._me.agent):
            raise Rejected("misaddressed", f"meant for {to.site}; check the sender's `peers`")
        if to.run not in (None, self._me.run):
            raise Rejected("late", "meant for another run")
        contents = decode(opened, Contents)
        notary = self._notary
        if notary is None:
            return contents.body
        notary.verify(header.sender, front, contents.body, contents.proof)
        return notary.decrypt(front, contents.body) if header.kind in PRIVATE else contents.body
