"""Private RabbitMQ nodes, with the management plugin and stock statistics settings."""

import secrets
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx

from simulations.servers.base import HOST, START_TIMEOUT, Access, Server, free_port, program

ADMINISTRATOR = "admin"
AGENT = "shedder"
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


class PortMapper(Server):
    """Erlang's epmd. Left to itself, a node would start one that outlives it."""

    def __init__(self) -> None:
        self._program = program("epmd")
        super().__init__()
        self.cookie = secrets.token_hex(16)

    def command(self) -> Sequence[str | Path]:
        return [self._program, "-address", HOST, "-port", str(self.port)]


class RabbitMQ(Server):
    """`tls` is a folder with ca.pem, server.pem and server.key. Clients need a certificate."""

    def __init__(
        self,
        plugins: Sequence[str] = (),
        config: Mapping[str, object] = {},
        tls: Path | None = None,
        beside: "RabbitMQ | None" = None,
    ) -> None:
        self._program = program("rabbitmq-server")
        self._mapper: PortMapper = beside._mapper if beside else PortMapper()
        self._owns_mapper = beside is None
        super().__init__()
        self.name = f"rabbit{self.port}@localhost"
        self.password: str = beside.password if beside else secrets.token_hex(8)
        self.management_port, self.tls_port, self._erlang_port = (free_port() for _ in range(3))
        self.management = f"http://{HOST}:{self.management_port}"
        self.plugins = ["rabbitmq_management", *plugins]
        self.config: dict[str, object] = {
            "listeners.tcp.1": f"{HOST}:{self.port}",
            "management.tcp.ip": HOST,
            "management.tcp.port": self.management_port,
            "default_user": ADMINISTRATOR,
            "default_pass": self.password,
            "log.console": "true",
            "log.file": "false",
            **config,
        }
        if tls:
            self.config |= {
                "listeners.ssl.1": f"{HOST}:{self.tls_port}",
                "ssl_options.cacertfile": tls / "ca.pem",
                "ssl_options.certfile": tls / "server.pem",
                "ssl_options.keyfile": tls / "server.key",
                "ssl_options.verify": "verify_peer",
                "ssl_options.fail_if_no_peer_cert": "true",
            }
        self._http = httpx.Client(
            base_url=f"{self.management}/api/",
            auth=(ADMINISTRATOR, self.password),
            timeout=START_TIMEOUT,
            trust_env=False,
        )

    def command(self) -> Sequence[str | Path]:
        if self._owns_mapper:
            self._mapper.start()
        lines = (f"{key} = {value}\n" for key, value in self.config.items())
        (self.folder / "rabbitmq.conf").write_text("".join(lines))
        (self.folder / "enabled_plugins").write_text(f"[{','.join(self.plugins)}].")
        cookie = self.folder / ".erlang.cookie"
        cookie.touch(0o600)
        cookie.write_text(self._mapper.cookie)
        return [self._program]

    def environment(self) -> dict[str, str]:
        return {
            "PATH": f"{self._program.parent}:/usr/bin:/bin",
            "HOME": str(self.folder),
            "LC_ALL": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self._mapper.port),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "ERL_CRASH_DUMP_SECONDS": "0",
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(self._erlang_port),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "rabbitmq-env.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder / "log"),
            # Several nodes must not all pin their schedulers to the first cores.
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
        }

    def ready(self) -> bool:
        # The AMQP port opens last. Asking it at once would fill the log with dropped clients.
        try:
            return self._http.get("whoami").is_success and super().ready()
        except httpx.TransportError:
            return False

    def close(self) -> None:
        super().close()
        self._http.close()
        if self._owns_mapper:
            self._mapper.close()

    def api(self, method: str, path: str, body: object = None) -> Any:
        """Call the management API as the administrator. `path` is what follows /api/."""
        response = self._http.request(method, path, json=body).raise_for_status()
        return response.json() if response.content else None

    def ctl(self, *arguments: str) -> str:
        command = [str(self._program.with_name("rabbitmqctl")), *arguments]
        return subprocess.check_output(
            command, env=self.environment(), text=True, timeout=START_TIMEOUT
        )

    def alarm(self, on: bool) -> None:
        """Raise or clear a memory alarm, which blocks publishers in every virtual host."""
        self.ctl("set_vm_memory_high_watermark", "0" if on else "0.6")

    def site(
        self,
        vhost: str,
        user: str = AGENT,
        tags: str = "monitoring",
        permissions: Mapping[str, str] = EVERYTHING,
    ) -> Access:
        """Make sure of a virtual host, and of a user there who is not an administrator."""
        self.api("PUT", f"vhosts/{vhost}", {})
        self.api("PUT", f"users/{user}", {"password": self.password, "tags": tags})
        self.api("PUT", f"permissions/{vhost}/{ADMINISTRATOR}", EVERYTHING)
        self.api("PUT", f"permissions/{vhost}/{user}", dict(permissions))
        return Access(
            "amqp", self.port, HOST, f"{user}:{self.password}@", f"/{vhost}", self.management, self
        )


@contextmanager
def cluster(size: int = 3) -> Iterator[list[RabbitMQ]]:
    with ExitStack() as stack:
        nodes: list[RabbitMQ] = []
        for _ in range(size):
            nodes.append(RabbitMQ(beside=nodes[0] if nodes else None))
            stack.callback(nodes[-1].close)
        members = {f"cluster_formation.classic_config.nodes.{n.port}": n.name for n in nodes}
        for node in nodes:
            node.config |= {"cluster_formation.peer_discovery_backend": "classic_config", **members}
            node.launch()
        for node in nodes:
            node.start()
        yield nodes
