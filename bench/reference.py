"""The mathematics in plain NumPy: the answers that every contender is held to."""

from collections.abc import Callable
from itertools import count

import numpy as np

from bench import workload as constants
from bench.workload import LEAKY_SLOPE, Array, Parameters, Problem, Workload

Move = Callable[[Array], Array]  # from a gradient to the change in the parameters


def _sigmoid(net: Array) -> None:
    np.exp(np.negative(net, out=net), out=net)
    net += 1
    np.reciprocal(net, out=net)


# In place, because the NumPy peer is timed on these.
ACTIVATIONS: dict[str, Callable[[Array], object]] = {
    "sigmoid": _sigmoid,
    "tanh": lambda net: np.tanh(net, out=net),
    "relu": lambda net: np.maximum(net, 0, out=net),
    "leaky_relu": lambda net: np.maximum(net, LEAKY_SLOPE * net, out=net),
    "softsign": lambda net: np.divide(net, 1 + np.abs(net), out=net),
    "linear": lambda net: None,
}
# In terms of the unit's value, not its net input.
DERIVATIVES: dict[str, Callable[[Array], Array | float]] = {
    "sigmoid": lambda value: value * (1 - value),
    "tanh": lambda value: 1 - value**2,
    "relu": lambda value: value > 0,
    "leaky_relu": lambda value: np.where(value > 0, 1, LEAKY_SLOPE),
    "softsign": lambda value: (1 - np.abs(value)) ** 2,
    "linear": lambda value: 1.0,
}


def forward(workload: Workload, parameters: Parameters, inputs: Array) -> list[Array]:
    """Every layer's values. Parameters may have a leading axis of networks."""
    values = [inputs]
    for layer, (first_source, *other_sources) in workload.sources.items():
        net = values[first_source] @ parameters.weights[first_source, layer]
        for source in other_sources:
            net += values[source] @ parameters.weights[source, layer]
        bias = parameters.biases[layer]
        net += bias if bias.ndim == 1 else bias[:, None]
        ACTIVATIONS[workload.activation(layer)](net)
        values.append(net)
    return values


def rms(outputs: Array, targets: Array) -> Array:
    """The RMS error of each network."""
    squares = np.square(outputs - targets, dtype=np.float64)
    return np.asarray(np.sqrt(squares.mean(axis=(-2, -1))))


def outputs_after(problem: Problem, iterations: int) -> Array:
    """Train in float64, and return outputs of shape (networks, patterns, outputs)."""
    workload = problem.workload
    flat, inputs = problem.parameters.astype(np.float64), problem.inputs.astype(np.float64)
    gradient = np.empty_like(flat)
    parameters, slopes = workload.split(flat), workload.split(gradient)
    move = {"adam": _adam, "rprop": _rprop}.get(workload.method, _descent)(workload)
    with np.errstate(over="ignore"):  # a saturated sigmoid rightly gives 1 / infinity
        for batch in workload.batches * iterations:
            _backward(workload, parameters, inputs[batch], problem.targets[batch], slopes)
            flat += move(gradient)
        return forward(workload, parameters, inputs)[-1]


def _backward(
    workload: Workload, parameters: Parameters, inputs: Array, targets: Array, slopes: Parameters
) -> None:
    """Write the mean gradient into `slopes`."""
    values = forward(workload, parameters, inputs)
    signals = [np.zeros_like(value) for value in values[:-1]]
    signals.append((values[-1] - targets) / len(inputs))
    for layer, sources in reversed(workload.sources.items()):
        signal = signals[layer] * DERIVATIVES[workload.activation(layer)](values[layer])
        slopes.biases[layer][...] = signal.sum(axis=-2)
        for source in sources:
            slope, weights = slopes.weights[source, layer], parameters.weights[source, layer]
            np.matmul(values[source].swapaxes(-1, -2), signal, out=slope)
            if source:
                if workload.method == "online-immediate":
                    weights = weights - workload.learning_rate * slope
                signals[source] += signal @ weights.swapaxes(-1, -2)


def _descent(workload: Workload) -> Move:
    return lambda gradient: -workload.learning_rate * gradient


def _adam(workload: Workload) -> Move:
    mean, square = np.zeros((2, workload.networks, workload.parameter_count))
    updates = count(1)

    def move(gradient: Array) -> Array:
        update = next(updates)
        mean[...] += (1 - constants.ADAM_MEAN_DECAY) * (gradient - mean)
        square[...] += (1 - constants.ADAM_SQUARE_DECAY) * (gradient**2 - square)
        rate = workload.learning_rate / (1 - constants.ADAM_MEAN_DECAY**update)
        spread = np.sqrt(square / (1 - constants.ADAM_SQUARE_DECAY**update))
        return np.asarray(-rate * mean / (spread + constants.ADAM_EPSILON))

    return move


def _rprop(workload: Workload) -> Move:
    previous = np.zeros((workload.networks, workload.parameter_count))
    steps = np.full_like(previous, constants.RPROP_FIRST_STEP)

    def move(gradient: Array) -> Array:
        agreement = gradient * previous
        steps[agreement > 0] *= constants.RPROP_GROWTH
        steps[agreement < 0] *= constants.RPROP_SHRINKAGE
        steps.clip(constants.RPROP_SMALLEST_STEP, constants.RPROP_LARGEST_STEP, out=steps)
        previous[...] = np.where(agreement < 0, 0, gradient)
        return np.asarray(-np.sign(previous) * steps)

    return move
