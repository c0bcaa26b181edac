"""The check that a contender did the work: a fast wrong answer does not count."""

import math
from functools import lru_cache

import numpy as np

from bench import reference
from bench.entry import TOLERANCE, Entry
from bench.workload import Array, Problem

# Enough for an optimiser's state to matter, and too few for rounding to grow into chaos.
LEAST_UPDATES = 4
LEAST_ITERATIONS = 2
# Much stricter than for training, since nothing amplifies the rounding.
PREDICTION_TOLERANCE = 1e-5

EXPLANATION = (
    f"A time counts only if a short run from the same weights ends within {TOLERANCE:.0%} of the"
    f" RMS error of a float64 reference, or if predictions are within {PREDICTION_TOLERANCE:g}"
    " of its."
)

_expected_outputs = lru_cache(maxsize=4)(reference.outputs_after)


def find_fault(entry: Entry, problem: Problem) -> str | None:
    """Run the entry briefly, and say how it departs from the reference, if it does."""
    problem = entry.substitute or problem
    initial = _expected_outputs(problem, 0)
    iterations = entry.checked_iterations or max(
        LEAST_ITERATIONS, math.ceil(LEAST_UPDATES / len(problem.workload.batches))
    )
    run = entry.start()
    run.advance(iterations)
    outputs = np.reshape(run.outputs(), initial.shape)

    if problem.workload.method == "predict":
        gap = np.abs(outputs - initial).max() / max(1, np.abs(initial).max())
        tolerance = PREDICTION_TOLERANCE
    else:
        gap = _error_gap(outputs, _expected_outputs(problem, iterations), initial, problem.targets)
        tolerance = entry.tolerance
    return None if gap <= tolerance else f"off the reference by {gap:.2g} (allowed: {tolerance:g})"


def _error_gap(outputs: Array, expected: Array, initial: Array, targets: Array) -> float:
    """The difference in RMS error, as a share of that error.

    If training moved the outputs by less than the error, it is a share of that movement, so
    that doing nothing cannot pass where learning is slow.
    """
    errors = reference.rms(expected, targets)
    scale = min(np.linalg.norm(errors), np.linalg.norm(reference.rms(expected, initial)))
    return float(np.linalg.norm(reference.rms(outputs, targets) - errors) / scale)
