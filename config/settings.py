"""The shape of site.yaml. Durations are seconds, rates are per second, sizes are bytes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from config.contact import Contact
from config.errors import Invalid
from config.fields import ONE_OR_MORE, File, Name, Section, at_least
from config.reader import read_document
from config.services import Defaults, Service, is_pattern, resolve
from config.units import ABOVE_ZERO, Bandwidth, Duration, Size
from config.urls import Endpoint, Endpoints, HttpUrl, is_loopback
from model.names import PREFIX

__all__ = [
    "BrokerSettings",
    "Endpoint",
    "Identity",
    "Peer",
    "Section",
    "Service",
    "Settings",
    "Store",
    "Tls",
    "load_settings",
]


class Tls(Section):
    ca: File | None = None
    cert: File | None = None
    key: File | None = None

    @model_validator(mode="after")
    def _key_has_cert(self) -> Self:
        if self.key and not self.cert:
            raise Invalid("needs 'cert' beside it", "key")
        return self


class Login(Section):
    user: str | None = None
    password: SecretStr | None = None
    tls: Tls = Tls()


class BrokerSettings(Login):
    """After validation each endpoint holds its login, wherever that was written."""

    url: Endpoints
    management: Annotated[tuple[HttpUrl, ...], ONE_OR_MORE] = ()

    @model_validator(mode="before")
    @classmethod
    def _url_alone(cls, data: object) -> object:
        return {"url": data} if isinstance(data, str | list) else data

    @field_validator("url")
    @classmethod
    def _share_login(cls, url: Endpoints, info: ValidationInfo) -> Endpoints:
        return tuple(
            each.model_copy(
                update={
                    "user": each.user or info.data.get("user"),
                    "password": each.password or info.data.get("password"),
                }
            )
            for each in url
        )

    @model_validator(mode="after")
    def _tls_is_used(self) -> Self:
        https = any(url.startswith("https:") for url in self.management)
        # On loopback nothing is exposed by the mistake, so there `doctor` only warns of it.
        exposed = any(not (url.encrypted or is_loopback(url.host)) for url in self.url)
        if self.tls != Tls() and exposed and not https:
            raise Invalid(
                "has no effect on a plain URL; use amqps://, stomp+ssl:// or ssl://", "tls"
            )
        return self


class Route(Section):
    cost: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    max_bandwidth: Annotated[Bandwidth, ABOVE_ZERO] | None = None  # bytes a second


class Peer(BrokerSettings, Route):
    pass


class Discovered(Login, Route):
    """The login for sites that announce themselves at an address that matches `url`."""

    url: str
    site: str = "*"

    @field_validator("url")
    @classmethod
    def _scheme_and_host(cls, url: str) -> str:
        if "://" not in url or "@" in url or "/" in url.partition("://")[2]:
            raise ValueError("expected a pattern for scheme and host, such as amqps://*.example")
        return url

    def covers(self, site: str, endpoint: Endpoint) -> bool:
        place = f"{endpoint.scheme}://{endpoint.host.lower()}"
        return fnmatchcase(site, self.site) and any(
            fnmatchcase(each, self.url.lower()) for each in (place, f"{place}:{endpoint.port}")
        )


class Identity(Section):
    cert: File
    key: File
    ca: File
    allow: Annotated[tuple[str, ...], ONE_OR_MORE]


class Store(Section):
    url: HttpUrl
    bucket: str = Field(min_length=1)
    access_key: SecretStr
    secret_key: SecretStr
    region: str = "us-east-1"
    threshold: Size = 8 * 2**20


class Log(Section):
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"


class Settings(Contact):
    model_config = ConfigDict(extra="forbid")

    broker: BrokerSettings
    peers: dict[Name, Peer] = {}
    identity: Identity | None = None
    # The first key seals, and any of them opens.
    fleet_key: Annotated[tuple[Annotated[SecretStr, at_least(32)], ...], ONE_OR_MORE]
    rules: File | None = None
    defaults: Defaults = Defaults()
    services: dict[str, Service]  # as written, patterns too: see `resolve`
    history: Annotated[Duration, ABOVE_ZERO] = 14 * 86400.0
    advertise: Endpoints | None = None
    discovered: Annotated[tuple[Discovered, ...], ONE_OR_MORE] = ()
    store: Store | None = None
    log: Log = Log()

    @field_validator("peers")
    @classmethod
    def _others_only(cls, peers: dict[str, Peer], info: ValidationInfo) -> dict[str, Peer]:
        """So that one list of peers can serve the whole fleet."""
        return {name: peer for name, peer in peers.items() if name != info.data.get("site")}

    @field_validator("fleet_key")
    @classmethod
    def _some_key(cls, keys: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        if not keys:
            raise ValueError("needs at least one key")
        return keys

    @field_validator("advertise")
    @classmethod
    def _no_login(cls, url: Endpoints | None) -> Endpoints | None:
        if any(each.user or each.password for each in url or ()):
            raise ValueError("leave the login out: this address is announced to the whole fleet")
        return url

    @field_validator("services", mode="before")
    @classmethod
    def _apply_defaults(cls, services: object, info: ValidationInfo) -> object:
        if not isinstance(services, Mapping):
            return services
        # Where `defaults` is itself wrong, do not also blame each service for having no SLA.
        defaults = info.data.get("defaults", Defaults(sla=1)).model_dump(exclude_unset=True)
        merged = {}
        for name, own in services.items():
            own = own.model_dump(exclude_unset=True) if isinstance(own, Service) else own
            merged[name] = defaults | (own or {}) if isinstance(own, dict | None) else own
        return merged

    @field_validator("services")
    @classmethod
    def _distinct_queues(cls, services: dict[str, Service]) -> dict[str, Service]:
        for name, service in services.items():
            if is_pattern(name) and service.queue:
                raise Invalid("a pattern matches queues by their own names", name, "queue")
        named = resolve(services, ())
        dead_letters = {service.dead_letters for service in named.values()}
        owners: dict[str, str] = {}
        for name, service in named.items():
            if not service.queue or is_pattern(service.queue):
                raise Invalid("expected one queue's name; a pattern goes in the key", name, "queue")
            if any(q and q.startswith(PREFIX) for q in (service.queue, service.dead_letters)):
                raise Invalid(f"queues that start with '{PREFIX}' are Shedder's own", name)
            if service.queue in dead_letters:
                raise Invalid("this queue is also named in 'dead_letters'", name, "queue")
            if owners.setdefault(service.queue, name) != name:
                raise Invalid(f"'{owners[service.queue]}' already has this queue", name, "queue")
        return services

    @property
    def has_patterns(self) -> bool:
        return any(map(is_pattern, self.services))

    def resolve(self, queues: Iterable[str] = ()) -> dict[str, Service]:
        """The services, given the broker's queues, each with `queue` filled in."""
        return resolve(self.services, queues)

    def peer_for(self, site: str, announced: Sequence[Endpoint]) -> Peer:
        """How to reach a discovered site. It gets a login only if one entry covers every URL."""
        bare = [each.model_copy(update={"user": None, "password": None}) for each in announced]
        for entry in self.discovered:
            if all(entry.covers(site, each) for each in bare):
                unused = {"url", "site"} if bare[0].encrypted else {"url", "site", "tls"}
                return Peer.model_validate(entry.model_dump(exclude=unused) | {"url": bare})
        return Peer(url=tuple(bare))


def load_settings(path: Path | str, environ: Mapping[str, str] = os.environ) -> Settings:
    return read_document(path, Settings, environ)[0]
