"""Plain loops under Numba: the forms and their arrays. The loops are in `numba_kernels`."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numba
import numpy as np

from bench import machine
from bench.contenders.numba_kernels import Network, Tables, make_kernels
from bench.entry import Entry, Run, prediction
from bench.workload import ALIGNMENT, RPROP_FIRST_STEP, Array, Problem, aligned

VERSION = numba.__version__


def entries(problem: Problem) -> Iterator[Entry]:
    # An input-major link loops over its target's units. Any other link takes dot products over
    # its source's units, which suits a narrow target.
    forms = {0: "unit-major", 1: "first layer input-major"}
    forms.setdefault(len(problem.workload.layers) - 2, "hidden layers input-major")
    for input_major_layers, form in forms.items():
        yield _entry(problem, form, input_major_layers)


def _entry(problem: Problem, form: str, input_major_layers: int) -> Entry:
    workload = problem.workload
    kernels = make_kernels(workload, input_major_layers)
    make_network = partial(_make_network, problem, input_major_layers)

    def make_predictor(network: Network) -> Callable[[Array], Array]:
        outputs = np.empty_like(problem.targets)
        return lambda inputs: kernels.predict(network, inputs, outputs)

    def make_trainer(network: Network) -> Callable[[int], None]:
        if workload.method.startswith("online"):
            return partial(kernels.train_online, network, problem.inputs, problem.targets)
        slopes = _pack(network.parameters.weights, network.parameters.biases)
        state = aligned(np.zeros((2, len(slopes.flat)), workload.dtype))
        if workload.method == "rprop":
            state[1] = RPROP_FIRST_STEP
        return partial(
            kernels.train_in_batches, network, problem.inputs, problem.targets, slopes, state
        )

    def start() -> Run:
        networks = [make_network(index) for index in range(workload.networks)]
        trainers = [make_trainer(network) for network in networks]
        return Run(
            lambda iterations: machine.share_out(lambda train: train(iterations), trainers),
            lambda: [make_predictor(network)(problem.inputs) for network in networks],
        )

    if workload.method == "predict":
        return prediction(form, make_predictor(make_network(0)), problem.inputs)
    return Entry(form, start)


def _make_network(problem: Problem, input_major_layers: int, index: int) -> Network:
    workload = problem.workload
    weights, biases = workload.split(problem.parameters[index])
    parameters = _pack(
        [
            array if target <= input_major_layers else array.T
            for (_, target), array in weights.items()
        ],
        [np.empty(0), *biases.values()],  # the input layer has none
    )
    values, deltas = (
        tuple(aligned(np.zeros(units, workload.dtype)) for units in workload.layers)
        for _ in range(2)
    )
    return Network(parameters, values, deltas)


def _pack(weights: Sequence[Array], biases: Sequence[Array]) -> Tables:
    """Copy the arrays into one, each starting on a cache line."""
    arrays = [*weights, *biases]
    line = ALIGNMENT // weights[0].itemsize
    offsets = np.cumsum([0] + [line * math.ceil(array.size / line) for array in arrays])
    flat = aligned(np.zeros(offsets[-1], weights[0].dtype))
    views = []
    for array, offset in zip(arrays, offsets, strict=False):
        views.append(flat[offset : offset + array.size].reshape(array.shape))
        views[-1][...] = array
    return Tables(flat, tuple(views[: len(weights)]), tuple(views[len(weights) :]))
