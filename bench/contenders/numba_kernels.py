"""Backpropagation as the plain loops that a Numba user would write, for any topology.

Looking the topology up at run time makes the smallest networks half as slow again as loops
written for one shape. So the two passes are spelled out as source text, a few lines a layer.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numba
import numpy as np

from bench import workload as constants
from bench.workload import LEAKY_SLOPE, Array, Workload

Function = Callable[..., Any]
# Nothing here allocates, so `_nrt=False` can drop the counting of references to arrays.
OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}
inlined: Callable[[Function], Function] = numba.njit(forceinline=True, **OPTIONS)
kernel: Callable[[Function], Function] = numba.njit(nogil=True, **OPTIONS)

# Each function of `net`, and its derivative in terms of `value`. A bare literal would make the
# arithmetic float64.
ACTIVATIONS = {
    "sigmoid": ("real(1) / (real(1) + np.exp(-net))", "value * (real(1) - value)"),
    "tanh": ("np.tanh(net)", "real(1) - value * value"),
    "relu": ("max(net, real(0))", "real(value > 0)"),
    "leaky_relu": (
        f"max(net, real({LEAKY_SLOPE}) * net)",
        f"real(1 if value > 0 else {LEAKY_SLOPE})",
    ),
    "softsign": ("net / (real(1) + abs(net))", "(real(1) - abs(value)) ** 2"),
    "linear": ("net", "real(1)"),
}
# A call to exp spills the vector registers, so wider layers activate in a loop of their own.
FEW_UNITS = 8


class Tables(NamedTuple):
    """Parameters, or their slopes."""

    flat: Array  # the memory behind the rest
    weights: tuple[Array, ...]  # for each link
    biases: tuple[Array, ...]  # for each layer


class Network(NamedTuple):
    parameters: Tables
    values: tuple[Array, ...]  # for each layer
    deltas: tuple[Array, ...]


class Kernels(NamedTuple):
    """Numba compiles each on its first call."""

    predict: Function
    train_online: Function
    train_in_batches: Function


def make_kernels(workload: Workload, input_major_layers: int) -> Kernels:
    """Links into the first `input_major_layers` layers have a row for each source unit."""
    forward = _define("network, pattern", _forward_lines(workload, input_major_layers), workload)
    backward = _define(
        "network, pattern, target, sums, rate",
        _backward_lines(workload, input_major_layers),
        workload,
    )
    move = {"adam": move_adam, "rprop": move_rprop}.get(workload.method, move_downhill)
    real = np.dtype(workload.dtype).type
    rate, batch_size = real(workload.learning_rate), workload.patterns_per_update

    def predict(network: Network, inputs: Array, outputs: Array) -> Array:
        for pattern in range(len(inputs)):
            forward(network, inputs[pattern])
            for unit in range(outputs.shape[1]):
                outputs[pattern, unit] = network.values[-1][unit]
        return outputs

    def train_online(network: Network, inputs: Array, targets: Array, iterations: int) -> None:
        for _ in range(iterations):
            for pattern in range(len(inputs)):
                forward(network, inputs[pattern])
                backward(network, inputs[pattern], targets[pattern], network.parameters, rate)

    def train_in_batches(
        network: Network,
        inputs: Array,
        targets: Array,
        slopes: Tables,
        state: Array,
        iterations: int,
    ) -> None:
        count = 0
        for _ in range(iterations):
            for first in range(0, len(inputs), batch_size):
                end = min(first + batch_size, len(inputs))
                slopes.flat[:] = 0
                for pattern in range(first, end):
                    forward(network, inputs[pattern])
                    backward(
                        network, inputs[pattern], targets[pattern], slopes, real(1 / (end - first))
                    )
                count += 1
                move(network.parameters.flat, slopes.flat, state, rate, count)

    return Kernels(kernel(predict), kernel(train_online), kernel(train_in_batches))


def _define(arguments: str, lines: Iterator[str], workload: Workload) -> Function:
    names = {**globals(), "real": np.dtype(workload.dtype).type}
    header = [f"def function({arguments}):", "(_, weights, biases), values, deltas = network"]
    exec("\n    ".join([*header, *lines]), names)
    return inlined(names["function"])


def _links_into(workload: Workload, layer: int) -> Iterator[tuple[int, int, str]]:
    """Each link's number, its source layer, and the name of that layer's values."""
    for source in workload.sources[layer]:
        yield (
            workload.links.index((source, layer)),
            source,
            f"values[{source}]" if source else "pattern",
        )


def _forward_lines(workload: Workload, input_major_layers: int) -> Iterator[str]:
    for layer in workload.sources:
        each_unit = f"for unit in range(len(values[{layer}])):"
        links = list(_links_into(workload, layer))
        input_major = layer <= input_major_layers
        yield each_unit
        yield f"    net = biases[{layer}][unit]"
        if not input_major:
            for link, _, below in links:
                yield f"    net += row_product(weights[{link}], unit, {below})"
        if input_major or workload.layers[layer] > FEW_UNITS:
            yield f"    values[{layer}][unit] = net"
            for link, _, below in links if input_major else ():
                yield f"add_weighted_rows(values[{layer}], weights[{link}], {below})"
            yield each_unit
            yield f"    net = values[{layer}][unit]"
        yield f"    values[{layer}][unit] = {ACTIVATIONS[workload.activation(layer)][0]}"


def _backward_lines(workload: Workload, input_major_layers: int) -> Iterator[str]:
    """Add `rate` times the downhill slope to `sums`. Online, those are the parameters."""
    for layer in reversed(workload.sources):
        is_output = layer == len(workload.layers) - 1
        signal = "rate * (target[unit] - value)" if is_output else f"deltas[{layer}][unit]"
        yield f"for unit in range(len(values[{layer}])):"
        yield f"    value = values[{layer}][unit]"
        yield f"    step = {signal} * ({ACTIVATIONS[workload.activation(layer)][1]})"
        yield f"    sums.biases[{layer}][unit] += step"
        # The layer's values have done their work, so its steps take their place.
        yield f"    values[{layer}][unit], deltas[{layer}][unit] = step, 0"
        steps = f"values[{layer}]"
        for link, source, below in _links_into(workload, layer):
            if layer <= input_major_layers:
                send, factors = "add_row_products", f"{below}, {steps}"
            else:
                send, factors = "add_weighted_rows", f"{steps}, {below}"
            lines = [f"{send}(deltas[{source}], weights[{link}], {steps})"] if source else []
            lines.append(f"add_outer_product(sums.weights[{link}], {factors})")
            yield from reversed(lines) if workload.method == "online-immediate" else lines


@inlined
def row_product(matrix: Array, row: int, vector: Array) -> Any:
    product = matrix.dtype.type(0)
    for column in range(len(vector)):
        product += matrix[row, column] * vector[column]
    return product


@inlined
def add_row_products(total: Array, matrix: Array, vector: Array) -> None:
    for row in range(len(total)):
        total[row] += row_product(matrix, row, vector)


@inlined
def add_weighted_rows(total: Array, matrix: Array, weights: Array) -> None:
    for row in range(len(weights)):
        weight = weights[row]
        for column in range(len(total)):
            total[column] += weight * matrix[row, column]


@inlined
def add_outer_product(matrix: Array, left: Array, right: Array) -> None:
    for row in range(len(left)):
        scale = left[row]
        for column in range(len(right)):
            matrix[row, column] += scale * right[column]


@inlined
def move_downhill(flat: Array, slopes: Array, state: Array, rate: float, count: int) -> None:
    for index in range(len(flat)):
        flat[index] += rate * slopes[index]


@inlined
def move_adam(flat: Array, slopes: Array, state: Array, rate: float, count: int) -> None:
    real, means, squares = flat.dtype.type, state[0], state[1]
    correction = np.sqrt(1 - constants.ADAM_SQUARE_DECAY**count)
    scale = real(rate * correction / (1 - constants.ADAM_MEAN_DECAY**count))
    epsilon = real(constants.ADAM_EPSILON * correction)
    for index in range(len(flat)):
        slope = slopes[index]
        means[index] += real(1 - constants.ADAM_MEAN_DECAY) * (slope - means[index])
        squares[index] += real(1 - constants.ADAM_SQUARE_DECAY) * (slope * slope - squares[index])
        flat[index] += scale * means[index] / (np.sqrt(squares[index]) + epsilon)


@inlined
def move_rprop(flat: Array, slopes: Array, state: Array, rate: float, count: int) -> None:
    previous, steps = state[0], state[1]
    for index in range(len(flat)):
        agreement = slopes[index] * previous[index]
        if agreement > 0:
            steps[index] = min(steps[index] * constants.RPROP_GROWTH, constants.RPROP_LARGEST_STEP)
        elif agreement < 0:
            steps[index] = max(
                steps[index] * constants.RPROP_SHRINKAGE, constants.RPROP_SMALLEST_STEP
            )
        previous[index] = 0 if agreement < 0 else slopes[index]
        flat[index] += np.sign(previous[index]) * steps[index]
