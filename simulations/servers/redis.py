"""A private Redis that keeps nothing on disk, so that a restart loses its state."""

from collections.abc import Sequence
from pathlib import Path

from simulations.servers.base import HOST, Server, program


class Redis(Server):
    def __init__(self) -> None:
        self._program = program("redis-server")
        super().__init__()
        self.url = f"redis://{HOST}:{self.port}"

    def command(self) -> Sequence[str | Path]:
        return [self._program, "--bind", HOST, "--port", str(self.port), "--save", ""]
