"""Using a machine's other cores from one process, by forking workers that share its models and data.

Models this small gain little from a second thread, but two one-thread processes do twice the work.
A worker computes exactly what its parent would, so no result depends on the number of cores.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

import torch

from demogen.datasets_scripts.runtime.processes import WORKER, is_worker, processes
from modeling_demogen.records import DemoGenError, InputError

CORES = "DEMOGEN_CORES"  # the most to use. The `demogen` command sets it; a program must ask.

Item = TypeVar("Item")
Result = TypeVar("Result")

_work: Callable[[Any], Any]  # set in each worker, which inherits it and so need not unpickle it


def usable_cores() -> int:
    """1 where forking is unsafe: off Linux, with threads or an accelerator, or among launched processes."""
    asked = os.environ.get(CORES) or "1"
    if not asked.isdecimal() or int(asked) < 1:
        raise InputError(f"{CORES} is {asked!r}; it must be a whole number, at least 1")
    if sys.platform != "linux" or torch.get_num_threads() > 1 or torch.accelerator.is_available():
        return 1
    if processes().num_processes > 1 or is_worker():
        return 1
    return min(int(asked), len(os.sched_getaffinity(0)))


@contextmanager
def mapping(work: Callable[[Item], Result], items: Iterable[Item], cores: int) -> Iterator[Iterator[Result]]:
    """Yield the results in order. On one core, each is computed when it is asked for.

    If reading `items` raises an `InputError`, the results of those before it come first.
    """
    if (cores := min(cores, len(items)) if isinstance(items, Sized) else cores) <= 1:
        yield map(work, items)
        return

    def results(submit: Callable[[Item], Future[Result]]) -> Iterator[Result]:
        started, unread = deque[Future[Result]](), map(submit, items)
        while True:
            try:
                # Only a few at a time, so that finished results cannot fill the memory.
                started.extend(islice(unread, 2 * cores - len(started)))
            except InputError:
                yield from (future.result() for future in started)
                raise
            if not started:
                return
            yield started.popleft().result()

    with _workers(work, cores) as submit:
        yield results(submit)


@contextmanager
def meanwhile(work: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Start `work` on another core, and yield the function that waits for its result."""
    with _workers(lambda _: work(), 1) as submit:
        yield submit(None).result


@contextmanager
def _workers(work: Callable[[Any], Result], count: int) -> Iterator[Callable[[Any], Future[Result]]]:
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (work,)) as pool:
        try:
            yield lambda item: pool.submit(_do, item)
        except BrokenProcessPool:
            raise DemoGenError(
                f"a worker process was killed, perhaps for lack of memory; repeat the command with {CORES}=1"
            ) from None
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work, multiprocessing.current_process().name = work, WORKER
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports it, and stops its workers
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker that outlived a killed parent would keep holding the lock of its folder."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _do(item: Any) -> Any:
    return _work(item)
