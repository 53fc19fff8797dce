"""What the benchmarks that start servers share: options, worker processes, output."""

import argparse
import multiprocessing
import signal
import sys
from collections.abc import Callable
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


def workers(count: int) -> Pool:
    """They leave Ctrl-C to this process."""
    context = multiprocessing.get_context("spawn")
    return context.Pool(count, signal.signal, (signal.SIGINT, signal.SIG_IGN))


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
