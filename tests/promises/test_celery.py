"""Celery's own client at one site, and its only worker at another."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from celery import Celery

VALUES = [None, 2**70, 0.1, "žluť 😀", {"nested": [1, {"a": b"\x00\xff"}]}, "x" * 200_000]


@contextmanager
def worker(url, queue):
    command = [sys.executable, "-m", "celery", "-A", "celery_tasks", "-b", url, "worker"]
    options = ["-Q", queue, "--pool=solo", "--without-gossip", "--without-heartbeat"]
    with subprocess.Popen([*command, *options], cwd=Path(__file__).parent) as process:
        try:
            yield
        finally:
            process.kill()


def call(url, queue):
    with Celery(broker=url, backend="rpc://", set_as_current=False) as client:
        client.conf.task_default_queue = queue
        echoes = [client.send_task("echo", [v], expires=600, priority=3) for v in VALUES]
        echoes.append(client.send_task("echo", ["packed"], compression="zlib"))
        failed, retried = client.send_task("fail", ["no"]), client.send_task("second_try")
        assert [each.get(timeout=60) for each in echoes] == [
            {"value": value, "hops": 1} for value in [*VALUES, "packed"]
        ]
        with pytest.raises(ValueError, match="no"):
            failed.get(timeout=60)
        assert retried.get(timeout=60) == 1


async def test_tasks_run_at_the_helper_and_their_results_come_home(sites, rabbitmq_server):
    a, b = (sites.rabbit(site, rabbitmq_server) for site in "ab")
    with worker(b.access.url, sites.queue):
        await sites.run()
        await asyncio.to_thread(call, a.access.url, sites.queue)
