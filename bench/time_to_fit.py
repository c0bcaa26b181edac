"""The race to a given test error on Friedman's first function, by any method."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np

from bench import reference, timing
from bench.contenders import LIBRARY, Contenders
from bench.entry import Predict
from bench.race import Outcome, Time
from bench.workload import Problem, Workload, initial_parameters

# Each contender's `fit` picks its own method; this only says that it sees all patterns at once.
WORKLOAD = Workload("batch", (5, 20, 1), 2_000, hidden="tanh", output="linear")
TARGET_ERROR = 0.005
# A peer that stops by itself below this has come close enough for its time to count.
PEER_ERROR = 2 * TARGET_ERROR
SEEDS = range(5)
DTYPES = ("float32", "float64")
MOST_ITERATIONS = 4096
SEARCH_RESOLUTION = 0.04

Fit = Callable[[Problem, int], Predict]


def race_to_fit(contenders: Contenders, repeats: int) -> Outcome:
    """Median seconds over the seeds, for each contender that has a `fit`, in both precisions."""
    fits: dict[str, Fit] = {
        name: contender.fit for name, contender in contenders.items() if hasattr(contender, "fit")
    }
    seconds: dict[tuple[str, str], list[float]] = {key: [] for key in product(fits, DTYPES)}
    for seed in SEEDS:
        starts = {}
        for name, dtype in seconds:
            training, test = _make_problems(seed, dtype)
            # Found beforehand, so that nobody is charged for watching the test error.
            iterations, error = _iterations_needed(fits[name], training, test)
            if error <= (TARGET_ERROR if name == LIBRARY else PEER_ERROR):
                starts[name, dtype] = timing.looped(partial(fits[name], training, iterations))
        timed = timing.alternate(list(starts.values()), math.ceil(repeats / len(SEEDS)))
        reached = dict(zip(starts, timed, strict=True))
        for key, times in seconds.items():
            times.append(reached.get(key, math.inf))

    medians = [Time(*key, statistics.median(times)) for key, times in seconds.items()]
    finishers = [time for time in medians if math.isfinite(time.seconds)]
    # Either precision will do, so only a contender that fails in both is at fault.
    failures = set(fits) - {time.contender for time in finishers}
    fault = f"did not reach test RMS {TARGET_ERROR} on most seeds"
    return Outcome(finishers + [Time(name, "", math.inf, fault) for name in failures])


def _iterations_needed(fit: Fit, training: Problem, test: Problem) -> tuple[int, float]:
    """The fewest iterations that reach the target, or enough for the fit to stop by itself."""

    @cache
    def error_after(iterations: int) -> float:
        outputs = fit(training, iterations)(test.inputs)
        return float(reference.rms(outputs.reshape(test.targets.shape), test.targets))

    too_few, enough = 0, 1
    while error_after(enough) > TARGET_ERROR:
        if enough >= MOST_ITERATIONS or (too_few and error_after(enough) == error_after(too_few)):
            return enough, error_after(enough)
        too_few, enough = enough, 2 * enough
    while enough - too_few > max(1, SEARCH_RESOLUTION * enough):
        middle = (too_few + enough) // 2
        if error_after(middle) > TARGET_ERROR:
            too_few = middle
        else:
            enough = middle
    return enough, error_after(enough)


def _make_problems(seed: int, dtype: str) -> tuple[Problem, Problem]:
    """Training and test patterns without noise, standardised by the training set."""
    generator = np.random.default_rng(seed)
    count = WORKLOAD.patterns
    inputs = generator.random((2 * count, WORKLOAD.layers[0]))
    first, second, third, fourth, fifth = inputs.T
    targets = (
        10 * np.sin(np.pi * first * second) + 20 * (third - 0.5) ** 2 + 10 * fourth + 5 * fifth
    )
    inputs, targets = (
        ((table - table[:count].mean(axis=0)) / table[:count].std(axis=0)).astype(dtype)
        for table in (inputs, targets[:, None])
    )
    workload = replace(WORKLOAD, dtype=dtype)
    parameters = initial_parameters(workload, generator).astype(dtype)
    return (
        Problem(workload, inputs[:count], targets[:count], parameters),
        Problem(workload, inputs[count:], targets[count:], parameters),
    )
