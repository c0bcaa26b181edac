"""Timing that fixed costs and drift do not decide."""

import gc
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat

import numpy as np

LEAST_SECONDS = 0.1
REPEATS = 5

# Does the work that many times. Only this is timed.
Advance = Callable[[int], object]
# Sets up afresh, so that every timing starts from the same weights.
Start = Callable[[], Advance]


def looped(call: Callable[[], object]) -> Start:
    """For a call that needs no setting up."""

    def advance(iterations: int) -> None:
        for _ in repeat(None, iterations):
            call()

    return lambda: advance


def seconds_of(call: Callable[[], object]) -> float:
    # With the peers imported, one full collection takes as long as a timed call.
    gc.disable()
    try:
        began = time.perf_counter()
        call()
        return time.perf_counter() - began
    finally:
        gc.enable()


def calibrate(start: Start) -> tuple[int, float]:
    """A number of iterations that lasts long enough, and the seconds that each took."""
    iterations = 1
    while (seconds := seconds_of(partial(start(), iterations))) < LEAST_SECONDS:
        iterations = math.ceil(iterations * min(1.3 * LEAST_SECONDS / seconds, 1000))
    return iterations, seconds / iterations


def alternate(
    starts: Sequence[Start], repeats: int = REPEATS, least_iterations: int = 1
) -> list[float]:
    """Warm up and calibrate each start, then have them take turns."""
    for start in starts:
        start()(1)  # a slow first call would pass for a long enough one
    counts = [max(calibrate(start)[0], least_iterations) for start in starts]
    return take_turns(starts, counts, repeats)


def take_turns(starts: Sequence[Start], counts: Sequence[int], repeats: int) -> list[float]:
    """Seconds an iteration for each start, in runs of its count of iterations.

    With turns, drift falls on all alike. The best turn counts, since whatever else the machine
    does can only add time.
    """
    rounds = [
        [
            seconds_of(partial(start(), count)) / count
            for start, count in zip(starts, counts, strict=True)
        ]
        for _ in range(repeats)
    ]
    return [min(turns) for turns in zip(*rounds, strict=True)]


def matrix_product_gigaflops(size: int = 2048) -> float:
    """The rate of NumPy's large float32 product: the practical limit of these cores."""
    left, right, product = np.random.default_rng(0).random((3, size, size), np.float32)
    (seconds,) = alternate([looped(lambda: np.matmul(left, right, out=product))], repeats=3)
    return 2 * size**3 / seconds / 1e9
