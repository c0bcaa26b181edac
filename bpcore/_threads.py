"""How many threads to use, and the pool that lends them to native calls."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

MAX_THREADS = 1024


def default_threads() -> int:
    """The cores that this process may use, capped by OMP_NUM_THREADS, which joblib sets."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores


@functools.cache
def _pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="bpcore")


def recruit(serve: Callable[[int], None], threads: int) -> None:
    """Ask for helpers 1 to `threads` - 1. The caller does all the work that they do not take."""
    # The pool refuses new work once the interpreter is shutting down.
    with contextlib.suppress(RuntimeError):
        for thread in range(1, threads):
            _pool().submit(serve, thread)


# A forked child inherits the pool, but none of its threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
