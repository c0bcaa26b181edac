"""A narrower instruction set and a second core. Both are fixed when bpcore loads."""

import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import bpcore as bp
from bench import contenders, machine
from bench.goals import Finding, at_least, at_most, not_measured
from bench.rows import race_row

ROUNDS = 2
REPEATS = 3
TWO_CORE_GOALS = {1.7: (11, 13, 14, 15), 1.4: (8, 9)}
# Two timings of the very same work differ by about this much.
NOISE = 0.05


def avx2(rows: Sequence[int]) -> Iterator[Finding]:
    subject = "Time with AVX2 forced, over AVX-512"
    with machine.worker() as widest, machine.worker(BPCORE_ISA="avx2") as forced:
        if widest.submit(_uses_avx512).result():
            yield from at_most(subject, _time_ratios(forced, widest, rows), 2.2)
        else:
            yield not_measured(subject, "AVX-512 is not in use")


def two_cores(rows: Sequence[int]) -> Iterator[Finding]:
    subject = "Speed on two cores, over one"
    if len(machine.ALLOWED_CPUS) < 2:
        yield not_measured(subject, "this process may use only one CPU")
        return
    with machine.worker(cores=1) as one, machine.worker(cores=2) as two:
        gains = _time_ratios(one, two, rows)
    for goal, numbers in TWO_CORE_GOALS.items():
        yield from at_least(subject, {row: gains[row] for row in numbers if row in gains}, goal)
    yield from at_least(f"No row is slower on two cores ({NOISE:.0%} is noise)", gains, 1 - NOISE)


def _time_ratios(first: Executor, second: Executor, rows: Sequence[int]) -> dict[int, float]:
    """Each row's time in the first worker over its time in the second. They take turns."""
    ratios = {}
    for number in rows:
        turns = [worker.submit(_seconds, number).result() for worker in (first, second) * ROUNDS]
        ratios[number] = min(turns[0::2]) / min(turns[1::2])
    return ratios


def _seconds(number: int) -> float:
    found, _ = contenders.load()
    outcome = race_row(number, found, REPEATS)
    if outcome.library is None:
        raise RuntimeError(f"row {number}: {outcome.faults}")
    return outcome.library.seconds


def _uses_avx512() -> bool:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        bp.show_config()
    return re.search("avx-?512", printed.getvalue(), re.IGNORECASE) is not None
