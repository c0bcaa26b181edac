"""NumPy, for prediction."""

from collections.abc import Iterator

import numpy as np

from bench.entry import Entry, prediction, row_or_table
from bench.reference import forward
from bench.workload import Array, Problem

VERSION = np.__version__
BLOCK = 1024  # patterns: few enough that a block's values stay in cache from layer to layer


def entries(problem: Problem) -> Iterator[Entry]:
    workload = problem.workload
    if workload.method != "predict":
        return
    parameters = workload.split(problem.parameters[0])

    def predict(inputs: Array) -> Array:
        return forward(workload, parameters, inputs)[-1]

    def predict_in_blocks(inputs: Array) -> Array:
        blocks = range(0, len(inputs), BLOCK)
        return np.concatenate([predict(inputs[first : first + BLOCK]) for first in blocks])

    if workload.patterns > BLOCK:
        yield prediction(f"blocks of {BLOCK:,}", predict_in_blocks, problem.inputs)
    else:
        yield prediction("", predict, row_or_table(problem))
