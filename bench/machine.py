"""Which cores the benchmark runs on. Importing this module must not import NumPy."""

import multiprocessing
import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")

THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
# These hold OpenBLAS to kernels for an older CPU, which would slow the peers.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

CAN_PIN = hasattr(os, "sched_setaffinity")
# Read before any pinning, so that a pinned process can still start a worker on more cores.
ALLOWED_CPUS = sorted(os.sched_getaffinity(0) if CAN_PIN else range(os.cpu_count() or 1))


def pin(cpus: Sequence[int], environment: Mapping[str, str] | None = None) -> None:
    """Keep this process to `cpus`. Libraries read these settings once, when they load."""
    if CAN_PIN:
        os.sched_setaffinity(0, cpus)
    for name in BLAS_OVERRIDES:
        os.environ.pop(name, None)
    os.environ.update(dict.fromkeys(THREAD_COUNTS, str(len(cpus))), JAX_PLATFORMS="cpu")
    os.environ.update(environment or {})


def cores() -> int:
    """The number of cores that `pin` chose."""
    return int(os.environ.get(THREAD_COUNTS[0], len(ALLOWED_CPUS)))


def worker(cores: int = 1, **environment: str) -> ProcessPoolExecutor:
    """A fresh interpreter, for settings that cannot change once a library has loaded."""
    return ProcessPoolExecutor(
        max_workers=1,
        mp_context=multiprocessing.get_context("spawn"),
        initializer=pin,
        initargs=(ALLOWED_CPUS[:cores], environment),
    )


def share_out(work: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Do `work`, which must release the GIL, on every item, with one thread for each core."""

    def work_through(share: Iterable[Item]) -> None:
        for item in share:
            work(item)

    threads = min(cores(), len(items))
    if threads == 1:
        work_through(items)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work_through, [items[first::threads] for first in range(threads)]))


def describe() -> str:
    name = system_field("/proc/cpuinfo", "model name") or platform.processor() or platform.machine()
    count = "1 core" if cores() == 1 else f"{cores()} cores"
    return f"{name}, {count}{'' if CAN_PIN else ' (not pinned)'}"


def system_field(path: str, name: str) -> str | None:
    """The value of the first `name: value` line in one of Linux's status files."""
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), None)
