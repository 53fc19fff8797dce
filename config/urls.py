"""Addresses of brokers and of HTTP servers. No error repeats a URL, which may hold a password."""

import re
from ipaddress import ip_address
from typing import Annotated, Literal
from urllib.parse import quote, unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr, model_validator

from config.errors import Invalid, did_you_mean
from config.fields import Section, as_list

PORTS = {
    "amqp": 5672,
    "amqps": 5671,
    "stomp": 61613,
    "stomp+ssl": 61614,
    "tcp": 61616,
    "ssl": 61617,
    "memory": 0,
}
_HOST = r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]+))"
# The login runs to the last @, so a password may hold any of / ? # : @ as it is.
_AFTER_SCHEME = re.compile(
    rf"(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?{_HOST}(?::(?P<port>\d{{1,5}}))?"
    r"(?:/(?P<vhost>[^?@]*))?(?P<options>\?[^@]*)?"
)
# ActiveMQ's options tune its own client. Shedder tries the addresses in order.
_FAILOVER = re.compile(r"failover:(?://)?(?:\((.*)\)(?:\?[^()]*)?|([^(].*))")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Endpoint(Section):
    scheme: Literal["amqp", "amqps", "stomp", "stomp+ssl", "tcp", "ssl", "memory"]
    host: str
    port: int = 0
    user: str | None = None
    password: SecretStr | None = None
    vhost: str = "/"

    @property
    def encrypted(self) -> bool:
        return self.scheme in ("amqps", "stomp+ssl", "ssl")

    @property
    def is_rabbitmq(self) -> bool:
        return self.scheme in ("amqp", "amqps")

    def __str__(self) -> str:
        """The URL without its login, fit for logs and announcements."""
        address = _host_port(self.host, self.port) if self.port else self.host
        path = "" if self.vhost == "/" else "/" + quote(self.vhost, safe="")
        return f"{self.scheme}://{address}{path}"


def parse_url(text: str) -> tuple[Endpoint, ...]:
    """One URL, or several inside `failover:(...)`."""
    if len(text) > 4096:
        raise ValueError("a URL may have up to 4,096 characters")
    if failover := _FAILOVER.fullmatch(text.strip()):
        inside = failover[1] or failover[2] or ""
        return tuple(map(_endpoint, re.split(r",(?=\s*[a-z+]+://)", inside)))
    return (_endpoint(text),)


def _endpoint(text: str) -> Endpoint:
    scheme, separator, rest = text.strip().partition("://")
    scheme = scheme.lower()
    if scheme not in PORTS:
        hint = did_you_mean(f"{scheme}://", (f"{s}://" for s in PORTS)) if separator else ""
        raise ValueError(f"expected a URL that starts with one of {'://, '.join(PORTS)}://{hint}")
    found = _AFTER_SCHEME.fullmatch(rest)
    if not found or int(found["port"] or 0) > 65535:
        raise ValueError(f"expected {scheme}://USER:PASSWORD@HOST:PORT, with a port up to 65535")
    if found["options"]:
        raise ValueError("options after ? are not supported; certificates go under 'tls'")
    return Endpoint.model_validate(
        {
            "scheme": scheme,
            "host": found["v6"] or found["host"],
            "port": found["port"] or PORTS[scheme],
            "user": found["user"] and unquote(found["user"]),
            "password": found["password"] and unquote(found["password"]),
            "vhost": unquote(found["vhost"] or "/"),
        }
    )


def _endpoints(value: object) -> list[object]:
    endpoints: list[object] = []
    for index, each in enumerate(as_list(value)):
        try:
            endpoints += parse_url(each) if isinstance(each, str) else [each]
        except ValueError as error:
            raise Invalid(str(error), index) from None
    return endpoints


def _alike(endpoints: tuple[Endpoint, ...]) -> tuple[Endpoint, ...]:
    if len({endpoint.scheme for endpoint in endpoints}) != 1:
        raise ValueError("expected one URL, or several that all have the same scheme")
    return endpoints


def _http_url(text: str) -> str:
    if "@" in text:
        raise ValueError("leave the login out of this URL")
    if not re.fullmatch(rf"https?://{_HOST}(:\d{{1,5}})?(/[^?#\s]*)?", text):
        raise ValueError("expected a URL such as http://localhost:15672")
    _ = urlsplit(text).port  # raises if it is out of range
    return text.rstrip("/")


class Address(Section):
    """Where to listen. Port 0 is any free one."""

    host: str = "127.0.0.1"
    port: int = 8480

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: object) -> object:
        if not isinstance(data, str | int):
            return data
        found = re.fullmatch(rf"(?:{_HOST}:)?(?P<port>\d{{1,5}})", str(data))
        if not found or int(found["port"]) > 65535:
            raise ValueError("expected HOST:PORT, such as 127.0.0.1:8480 or 0.0.0.0:8480")
        return {"host": found["v6"] or found["host"], "port": found["port"]}

    @property
    def url(self) -> str:
        """Where a client on the same host finds it."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{_host_port(host, self.port)}"


Endpoints = Annotated[tuple[Endpoint, ...], BeforeValidator(_endpoints), AfterValidator(_alike)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
