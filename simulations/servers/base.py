"""What all private servers share: a temporary folder, loopback ports and one process group."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from config.settings import BrokerSettings

HOST = "127.0.0.1"
START_TIMEOUT = 120.0
# Where `make brokers` puts the servers that Debian does not have.
PREFIXES = (Path(__file__).parents[2] / ".servers", Path("/opt/shedder-servers"))

_promised: deque[int] = deque(maxlen=256)


class MissingServer(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is not installed: run `make brokers`")


def program(name: str) -> Path:
    folders = [*(str(prefix / "bin") for prefix in PREFIXES), *os.get_exec_path()]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return Path(found)
    raise MissingServer(name)


def free_port() -> int:
    """Never one of the last few again: their servers may not be listening yet."""
    while True:
        with socket.create_server((HOST, 0)) as probe:
            port = int(probe.getsockname()[1])
        if port not in _promised:
            _promised.append(port)
            return port


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@dataclass(frozen=True)
class Access:
    """How to reach one site's broker."""

    scheme: str
    port: int
    host: str = HOST
    login: str = ""  # user:password@
    path: str = ""
    management: str | None = None
    server: "Server | None" = None

    @property
    def url(self) -> str:
        port = f":{self.port}" if self.port else ""
        return f"{self.scheme}://{self.login}{self.host}{port}{self.path}"

    def via(self, port: int) -> Self:
        """The same broker, behind a proxy."""
        return replace(self, port=port)

    def section(self) -> dict[str, Any]:
        """As written under `broker` in site.yaml."""
        return {"url": self.url} | ({"management": self.management} if self.management else {})

    def settings(self) -> BrokerSettings:
        return BrokerSettings.model_validate(self.section())


class Server:
    """Use as a context manager. `kill` and `start` keep the folder and the ports."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="shedder-"))
        self.port = free_port()
        self.process: subprocess.Popen[bytes] | None = None

    def command(self) -> Sequence[str | Path]:
        """Write any settings into the folder, and give the command line."""
        raise NotImplementedError

    def environment(self) -> dict[str, str]:
        return {}

    def ready(self) -> bool:
        return listening(self.port)

    def launch(self) -> None:
        """Start without waiting, so that several servers can start together."""
        with (self.folder / "output.log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.folder,
                env=os.environ | self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def start(self) -> None:
        if self.process is None:
            self.launch()
        assert self.process
        deadline = time.monotonic() + START_TIMEOUT
        while not self.ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                output = (self.folder / "output.log").read_text(errors="replace")[-2000:]
                raise RuntimeError(f"{type(self).__name__} did not start:\n{output}")
            time.sleep(0.05)

    def kill(self) -> None:
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
