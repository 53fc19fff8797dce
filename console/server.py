"""Serves an agent's API on the agent's own event loop."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from config.urls import Address
from console.api.app import build
from console.output import Failure
from shedder.agent import Agent


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the command: the API must outlive the agent's last receipts."""
        yield


@asynccontextmanager
async def serving(agent: Agent) -> AsyncIterator[str]:
    """Gives the URL. Enter it before the agent runs, so that the metrics miss nothing."""
    address = agent.settings.http.listen
    config = uvicorn.Config(
        build(agent),
        log_config=None,
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    with _listen(address) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield address.model_copy(update={"port": listener.getsockname()[1]}).url
        finally:
            server.should_exit = True
            await task


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Failure(
            f"cannot listen on {address.host}:{address.port}: {cause}. "
            "Is another agent running? Change http.listen."
        ) from None
    # Connections inherit this. Without it, each answer waits out a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
