"""`shedder run` as a process of its own."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import pytest

from simulations.servers.base import free_port
from tests.console.fleet import shedder
from tests.waiting import until

SETTINGS = """
site: london
broker: amqp://shedder:hunter2@127.0.0.1:{broker}
fleet_key: hunter2-hunter2-hunter2-hunter2-hunter2
http: {{listen: {port}}}
log: {{format: json, level: debug}}
services: {{orders: {{sla: 3s}}}}
"""


@pytest.fixture
def port(tmp_path):
    """Writes the settings of a site whose broker refuses connections."""
    with socket.socket() as broker:
        broker.bind(("127.0.0.1", 0))
        port = free_port()
        text = SETTINGS.format(broker=broker.getsockname()[1], port=port)
        (tmp_path / "site.yaml").write_text(text)
        yield port


@contextmanager
def agent_process(log):
    with log.open("w") as file:
        process = subprocess.Popen([sys.executable, "-m", "console", "run"], stderr=file)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


async def test_without_its_broker_it_stays_up_reloads_and_stops_cleanly(port, tmp_path):
    def get(path):
        with suppress(httpx.ConnectError):
            return httpx.get(f"http://127.0.0.1:{port}{path}", verify=False)

    log = tmp_path / "log"
    assert "Start it with `shedder run`" in (await shedder("status")).err
    with agent_process(log) as process:
        await until(lambda: (answer := get("/v1/fleet")) and answer.json()["problems"], 60)
        assert (get("/healthz").status_code, get("/readyz").status_code) == (200, 503)

        second = await asyncio.to_thread(
            subprocess.run, process.args, capture_output=True, text=True
        )
        assert (second.returncode, "Traceback" in second.stderr) == (1, False)
        assert "Is another agent running?" in second.stderr

        process.send_signal(signal.SIGHUP)
        await until(lambda: "SIGHUP" in get("/v1/changes").text)
        shown = get("/metrics").text + get("/v1/fleet").text
        assert 'shedder_ready{site="london"} 0.0' in shown
        process.terminate()
        assert process.wait(60) == 0
    assert {json.loads(line)["site"] for line in log.read_text().splitlines()} == {"london"}
    assert "hunter2" not in shown + log.read_text()
