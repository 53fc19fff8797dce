"""What the benchmarks that start servers share: options, worker processes, output."""

import argparse
import multiprocessing
import signal
import sys
from collections.abc import Callable
from importlib import import_module
from multiprocessing.pool import Pool
from pathlib import Path

import msgspec

from benchmarks.estate import KINDS
from config import ConfigError
from simulations.interrupts import treat_signals_as_ctrl_c
from simulations.servers import MissingServer


def parser(name: str, about: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=about)
    options.add_argument(
        "--broker", choices=KINDS, default="rabbitmq", help="activemq is ActiveMQ over STOMP"
    )
    options.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    options.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the agents' logs there")
    return options


def workers(count: int, module: str) -> Pool:
    """They import `module` now, rather than while they are timed."""
    return multiprocessing.get_context("spawn").Pool(count, _prepare_worker, (module,))


def _prepare_worker(module: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends them
    import_module(module)


def save(results: object, path: Path | None) -> None:
    if path:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(results)))


def run(main: Callable[[], str | None]) -> None:
    """`main` returns what went wrong, if anything did."""
    treat_signals_as_ctrl_c()
    try:
        sys.exit(main())
    except (ConfigError, MissingServer) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
