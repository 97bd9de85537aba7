"""The few things that work shared between processes needs, on one process or many."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, parse_flag_from_env
from filelock import FileLock, Timeout
from tqdm import tqdm

from demogen.datasets_scripts.runtime.files import exclusive

# Processes wait for whole stages, and NCCL would give up after ten minutes.
# If one dies, the launcher stops all.
LONGEST_WAIT = timedelta(days=7)
WORKER = "demogen-worker"

Answer = TypeVar("Answer")


def on_cpu() -> bool:
    """Accelerate must be told so, or each launched CPU process takes itself for the only one."""
    # `accelerate launch --cpu` sets the variable, which PartialState itself does not read.
    return parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.accelerator.is_available()


def processes() -> PartialState:
    return PartialState(cpu=on_cpu(), timeout=LONGEST_WAIT)


def is_worker() -> bool:
    """Whether `workers` forked this process."""
    return multiprocessing.current_process().name == WORKER


def agreed(question: Callable[[], Answer]) -> Answer:
    """The main process's answer, on all. Use it for any look at the disk that decides what all do next.

    A network file system may show each node another state, and remembers that a file was absent.
    """
    return broadcast_object_list([question() if processes().is_main_process else None])[0]


@contextmanager
def main_first() -> Iterator[bool]:
    """Yield whether this is the main process. All enter together, and none leaves before the main one."""
    state = processes()
    state.wait_for_everyone()
    yield state.is_main_process
    state.wait_for_everyone()


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Hold `folder` for this group of processes, and refuse any other."""
    with ExitStack() as stack:
        with main_first() as is_main:
            if is_main:
                stack.enter_context(exclusive(folder))
        yield


@contextmanager
def in_turn(path: Path) -> Iterator[None]:
    """Wait for the lock at `path`. Without `flock` a killed job leaves it, so the wait is never silent."""
    lock = FileLock(path)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        say(f"waiting for another process. If there is none, a killed job left its lock: delete {path}")
        held = lock.acquire()
    with held:
        yield


def progress(name: str, **options: Any) -> tqdm:
    """A bar on the main process's standard error, which in a log file updates only now and then."""
    interval = 0.2 if sys.stderr.isatty() else 20
    is_shown = processes().is_main_process and not is_worker()
    return tqdm(desc=name, mininterval=interval, maxinterval=60, disable=not is_shown, **options)


def say(message: str) -> None:
    if processes().is_main_process:
        tqdm.write(message, file=sys.stderr)
