"""What a contender hands to a race."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from bench.timing import Advance
from bench.workload import Array, Problem

# How far an error may lie from the reference's: see `bench.agreement`.
TOLERANCE = 0.01

Predict = Callable[[Any], Any]


@dataclass(frozen=True)
class Run:
    """One contender's networks, set to the problem's initial weights."""

    advance: Advance
    outputs: Callable[[], Any]  # on every pattern, in the order (networks, patterns, outputs)

    def __call__(self, iterations: int) -> None:
        self.advance(iterations)


@dataclass(frozen=True)
class Entry:
    """One form in which a contender can do a problem."""

    form: str
    start: Callable[[], Run]
    tolerance: float = TOLERANCE
    checked_iterations: int | None = None  # if it follows the reference only so far
    substitute: Problem | None = None  # the nearest problem, if the real one is out of reach


def prediction(form: str, predict: Predict, inputs: Any) -> Entry:
    """An entry whose iteration is one call from Python."""

    def advance(iterations: int) -> None:
        for _ in repeat(None, iterations):
            predict(inputs)

    return Entry(form, lambda: Run(advance, lambda: predict(inputs)))


def row_or_table(problem: Problem) -> Array:
    """The inputs as a caller would hold them: one pattern is a one-dimensional array."""
    return np.asarray(problem.inputs[0]) if len(problem.inputs) == 1 else problem.inputs
