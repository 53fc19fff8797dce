"""Real `shedder run` processes, one for each site of a WAN."""

import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx
import psutil
import yaml

from simulations.servers.base import HOST, Server
from simulations.wan import Wan

SHEDDER = Path(sys.executable).with_name("shedder")


class AgentProcess(Server):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.program: Sequence[str | Path] = [SHEDDER]
        token = secrets.token_hex(16)
        self.http = httpx.Client(
            base_url=f"http://{HOST}:{self.port}",
            headers={"Authorization": f"Bearer {token}"},
            timeout=30,
            trust_env=False,
        )
        self._settings = {
            "state": "state",
            "http": {"listen": f"{HOST}:{self.port}", "token": token},
        }
        self.configure(**settings)

    def configure(self, **keys: Any) -> None:
        """Set top-level keys of site.yaml. A running agent must be told to reload."""
        self._settings |= keys
        (self.folder / "site.yaml").write_text(yaml.safe_dump(self._settings))

    def command(self) -> Sequence[str | Path]:
        return [*self.program, "run", "site.yaml"]

    def ready(self) -> bool:
        return super().ready() and self.http.get("/readyz").is_success

    def close(self) -> None:
        self.http.close()
        super().close()

    def call(self, method: str, path: str, body: object = None) -> Any:
        if self.process and self.process.poll() is not None:
            log = (self.folder / "output.log").read_text(errors="replace")
            raise RuntimeError(f"the agent ended by itself:\n{log[-2000:]}")
        response = self.http.request(method, f"/v1/{path}", json=body)
        if response.is_error:
            raise RuntimeError(f"{method} /v1/{path}: {response.status_code} {response.text}")
        return response.json()

    def lose_state(self) -> None:
        self.kill()
        shutil.rmtree(self.folder / "state")

    @property
    def usage(self) -> psutil.Process:
        assert self.process, "the agent is not running"
        return psutil.Process(self.process.pid)


def start_together(servers: Sequence[Server]) -> None:
    for server in servers:
        server.launch()
    for server in servers:
        server.start()


@contextmanager
def fleet(
    settings: Mapping[str, Mapping[str, Any]], logs: Path | None = None
) -> Iterator[dict[str, AgentProcess]]:
    """A ready agent for each site.yaml. With `logs`, their output is kept in that folder."""
    with ExitStack() as stack:
        agents = {site: AgentProcess(own) for site, own in settings.items()}
        for site, agent in agents.items():
            stack.callback(agent.close)
            if logs:
                logs.mkdir(parents=True, exist_ok=True)
                stack.callback(shutil.copy, agent.folder / "output.log", logs / f"{site}.log")
        start_together(list(agents.values()))
        yield agents


def alike(wan: Wan, **keys: object) -> dict[str, dict[str, Any]]:
    """A site.yaml for each site, all with the same further keys."""
    return {site: wan.site_yaml(site) | keys for site in wan.brokers}
