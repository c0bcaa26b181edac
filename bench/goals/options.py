"""What each option costs: a row's time with it, over the time without."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from bench import timing
from bench.contenders import library
from bench.goals import Finding, at_most
from bench.rows import FIT_ROW, ROWS
from bench.workload import Workload, make_problem


def float64(rows: Sequence[int]) -> Iterator[Finding]:
    costs = {number: _cost(number, dtype="float64") for number in _among(rows, lambda _: True)}
    return at_most("Time in float64", costs, 2.2)


def shuffling(rows: Sequence[int]) -> Iterator[Finding]:
    numbers = _among(rows, lambda workload: workload.networks == 1 and len(workload.batches) > 1)
    costs = {number: _cost(number, shuffle=True) for number in numbers}
    return at_most("Time with shuffling", costs, 1.15)


def scaling(rows: Sequence[int]) -> Iterator[Finding]:
    numbers = _among(rows, lambda workload: workload.networks == 1)
    costs = {number: _cost(number, scaled=True) for number in numbers}
    return at_most("Time with scaling", costs, 1.15)


def momentum(rows: Sequence[int]) -> Iterator[Finding]:
    numbers = _among(rows, lambda workload: workload.networks == 1 and workload.method == "online")
    costs = {number: _cost(number, momentum=0.9) for number in numbers}
    return at_most("Time with momentum", costs, 1.6)


def _among(rows: Sequence[int], applies: Callable[[Workload], bool]) -> list[int]:
    return [number for number in rows if number != FIT_ROW and applies(ROWS[number].workload)]


def _cost(number: int, dtype: str = "float32", **options: Any) -> float:
    workload, _, least_iterations = ROWS[number]
    plain = library.entry(make_problem(workload))
    changed = library.entry(make_problem(replace(workload, dtype=dtype)), **options)
    before, after = timing.alternate(
        [plain.start, changed.start], least_iterations=least_iterations
    )
    return after / before
