"""Calls the tasks and checks their results. A process of its own, as Celery keeps its sockets."""

import sys

import pytest
from celery import Celery

VALUES = [None, 2**70, 0.1, "žluť 😀", {"nested": [1, {"a": b"\x00\xff"}]}, "x" * 200_000]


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


if __name__ == "__main__":
    call(*sys.argv[1:])
