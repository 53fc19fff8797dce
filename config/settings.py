"""The shape of site.yaml. Durations are seconds, rates are per second, sizes are bytes."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, SecretStr


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Tls(Section):
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None


class Endpoint(Section):
    scheme: Literal["amqp", "amqps", "stomp", "stomp+ssl", "tcp", "ssl", "memory"]
    host: str
    port: int = 0
    user: str | None = None
    password: SecretStr | None = None
    vhost: str = "/"


class BrokerSettings(Section):
    url: tuple[Endpoint, ...]
    management: tuple[str, ...] = ()
    tls: Tls = Tls()


class Peer(BrokerSettings):
    cost: float = 1.0
    max_bandwidth: float | None = None


class Service(Section):
    sla: float
    queue: str = ""
    mode: Literal["act", "observe"] = "act"
    max_hops: int = 2
    max_rate: float | None = None
    sites: tuple[str, ...] | None = None
    stay_if: dict[str, str] = {}
    when_late: Literal["serve", "defer"] = "serve"
    dead_letters: str | None = None
    replies: Literal["relay", "stay", "ignore"] = "relay"
    echo: bool = False
    exact_waits: bool = False
    priority_boost: int = 0
    rescue_after: float = 30.0
