"""The part of site.yaml that leads a client to its agent. It needs none of the brokers' secrets."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field, PlainValidator, SecretStr, ValidationInfo

from config.fields import Name, Section, at_least, beside_file
from config.reader import read_document
from config.urls import Address


class _Part(Section):
    model_config = ConfigDict(extra="ignore")


class _Listen(_Part):
    listen: Address = Address()


class _Where(_Part):
    http: _Listen = _Listen()


class Http(Section):
    listen: Address = Address()
    token: Annotated[SecretStr, at_least(16)] | None = None


def _state(value: object, info: ValidationInfo) -> Path | SecretStr:
    if isinstance(value, SecretStr):
        return value
    if isinstance(value, str) and value.startswith(("redis://", "rediss://")):
        return SecretStr(value)
    if not isinstance(value, str | Path) or "://" in str(value):
        raise ValueError("expected a folder, or a redis:// or rediss:// URL")
    return beside_file(Path(value), info)


class Contact(_Part):
    site: Name
    agent: Name = "main"
    state: Annotated[Path | SecretStr, PlainValidator(_state)] = Field(
        default=Path("state"), validate_default=True
    )
    http: Http = Http()


def listen_url(path: Path) -> str:
    return read_document(path, _Where, os.environ)[0].http.listen.url


def load_contact(path: Path) -> Contact:
    return read_document(path, Contact, os.environ)[0]
