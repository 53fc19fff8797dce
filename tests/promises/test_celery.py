"""Celery's own client at one site, and its only worker at another."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent


@contextmanager
def worker(url, queue):
    command = [sys.executable, "-m", "celery", "-A", "celery_tasks", "-b", url, "worker"]
    options = ["-Q", queue, "--pool=solo", "--without-gossip", "--without-heartbeat"]
    with subprocess.Popen([*command, *options], cwd=HERE) as process:
        try:
            yield
        finally:
            process.kill()


async def test_tasks_run_at_the_helper_and_their_results_come_home(sites, rabbitmq_server):
    a, b = (sites.rabbit(site, rabbitmq_server) for site in "ab")
    with worker(b.access.url, sites.queue):
        await sites.run()
        client = [sys.executable, HERE / "celery_client.py", a.access.url, sites.queue]
        await asyncio.to_thread(subprocess.run, client, check=True, timeout=150)
