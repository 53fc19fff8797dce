"""`shedder demo`, in a process of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def demo(*arguments, **environment):
    with subprocess.Popen(
        [sys.executable, "-m", "console", "demo", *arguments],
        env=os.environ | {"TTY_COMPATIBLE": "0", "COLUMNS": "100"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def dashboard_of(process):
    return next(line for line in process.stdout if "Dashboard" in line).split()[-1]
