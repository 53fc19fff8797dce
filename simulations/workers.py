"""Independent simulations, side by side on this host's cores."""

import gc
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context, parent_process
from threading import Thread
from typing import TypeVar

Task = TypeVar("Task")
Answer = TypeVar("Answer")

MOST_WORKERS = 4  # each is a whole interpreter, and the host may be a broker's


def side_by_side(work: Callable[[Task], Answer], tasks: Sequence[Task]) -> Iterator[Answer]:
    """Like `map`. The function, its tasks and its answers must be fit to pickle."""
    workers = min(len(tasks), os.cpu_count() or 1, MOST_WORKERS)
    if workers < 2:
        yield from map(work, tasks)
        return
    # Forking is unsafe beside the progress bar's thread.
    pool = ProcessPoolExecutor(workers, get_context("spawn"), _start_worker)
    try:
        # Not `pool.map`: on Python 3.11, its cancelling prints a traceback after Ctrl-C.
        for future in [pool.submit(work, task) for task in tasks]:
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback
    gc.set_threshold(100_000)  # every request is a tuple, and none of them is in a cycle
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's workers would otherwise wait for ever, once their parent was killed."""
    if parent := parent_process():
        parent.join()
        os._exit(1)
