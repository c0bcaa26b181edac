"""The learning rates that Backpropagation and Quickprop use when they are given none.

Gradient descent is stable while rate * curvature < 2. The curvature that one pattern adds is the
squared length of its gradient for an error of 1: over the layers, the sum of |deltas|^2 times
|values that feed them|^2. Both are estimated from the sizes of the inputs and of the weights, which
costs microseconds and no pass over the patterns.
"""

import math
from typing import Any, NamedTuple

from bpcore._network import Network
from bpcore._patterns import Patterns


class _Unit(NamedTuple):
    """Mean squares that are typical of a unit in training."""

    value: float
    slope: float
    bounded: bool  # if not, its value grows with its net input


_UNITS = {
    "sigmoid": _Unit(0.3, 0.04, True),
    "softmax": _Unit(0.3, 0.04, True),
    "tanh": _Unit(0.4, 0.5, True),
    "softsign": _Unit(0.25, 0.4, True),
    "relu": _Unit(0.25, 0.5, False),
    "leaky_relu": _Unit(0.25, 0.5, False),
    "linear": _Unit(0.5, 1.0, False),
}
# The loss's curvature in an output's net input, where that is well below 1.
_OUTPUT_GAINS = {
    ("sigmoid", "squared"): 0.02,
    ("softmax", "squared"): 0.05,
    ("sigmoid", "cross_entropy"): 0.125,
    ("softmax", "cross_entropy"): 0.125,
    ("tanh", "squared"): 0.5,
    ("softsign", "squared"): 0.4,
}
# Each of these is the rate times the curvature that it names.
_UPDATE_SHARE = 1.25
_PATTERN_SHARE = 0.2  # small, since one pattern's noise does not average out
_OUTLIER_SHARE = 1.5
_DRIFT_SHARE = 0.25
# Narrow sigmoid layers start flat, but large steps on lone patterns throw them into local minima.
_FLATTEST_LAYER = 0.15
# Momentum carries a step 1 / (1 - momentum) times as far. Beyond this, units saturate or die.
_LONGEST_CARRY = 4.0
_SMALLEST_RATE = 1e-30


def _curvature(network: Network, input_energy: float, settings: dict[str, Any]) -> float:
    """For a pattern whose inputs have this sum of squares."""
    topology, parameters = network._topology, network._parameters
    sizes, top = topology.sizes, len(topology.sizes) - 1
    units = [_UNITS["linear"], *(_UNITS[name] for name in topology.activations)]
    # The mean square of each link's weights. Small ones will grow as they learn.
    spreads = {}
    for (source, target), span in topology.weight_spans.items():
        weights = parameters[span]
        spread = network._kernels.inner(weights, weights) / len(weights)
        spreads[source, target] = max(spread, 2 / topology.fan_in(target))

    energies = [input_energy]
    for layer in range(1, top):
        value, slope, bounded = units[layer]
        if not bounded:
            net = sum(energies[i] * spreads[i, layer] for i in topology.sources(layer))
            value = max(value, slope * net)
        energies.append(sizes[layer] * value)

    # A layer's gain is its |deltas|^2.
    gains = [0.0] * top + [_OUTPUT_GAINS.get((network.output, settings["loss"]), 1.0)]
    total: float = settings["l2"]
    for (source, target), spread in reversed(spreads.items()):
        total += gains[target] * (energies[source] + (source == target - 1))
        gains[source] += gains[target] * units[source].slope * sizes[source] * spread
    return total


def _suffers_from_drift(hidden: tuple[str, ...]) -> bool:
    """Deltas sent through moved weights inflate the hidden values, by patterns * rate^2 a pass.

    Unbounded units then grow without end, and a stack of bounded ones saturates before it learns.
    """
    return len(hidden) > 1 or not all(_UNITS[name].bounded for name in hidden)


def size_of_update(patterns: Patterns, settings: dict[str, Any]) -> tuple[int, float]:
    """The patterns in an update, and the largest sample weight."""
    count, weights = patterns.count, patterns.weights
    online = settings["update"].startswith("online")
    summed = 1 if online else min(count, settings["batch_size"] or count)
    return summed, 1.0 if weights is None else float(weights.max())


def default_rate(network: Network, patterns: Patterns, settings: dict[str, Any]) -> float:
    """The rate for a Backpropagation with these settings, to two digits."""
    count, update, momentum = patterns.count, settings["update"], settings["momentum"]
    online = update.startswith("online")
    summed, heaviest = size_of_update(patterns, settings)
    noisy = online or summed < count
    average = settings["average"] and not online
    mean_weight = patterns.total_weight / count

    inputs = patterns.input_survey.scaled(network.input_scaling)
    energy = sum(mean * mean for mean in inputs.mean) + sum(inputs.variance)
    curvature = outlier = _curvature(network, energy, settings)
    # A bounded output cannot run away from an outlier, and a full batch dilutes one.
    if not _UNITS[network.output].bounded and noisy:
        extremes = zip(inputs.lowest, inputs.highest, strict=True)
        energy = sum(max(low * low, high * high) for low, high in extremes)
        outlier = _curvature(network, energy, settings)

    # The rate is the inverse of a load: the curvature of an update, plus its noise.
    carry = 1 / (1 - momentum)
    load = summed * mean_weight * curvature / _UPDATE_SHARE
    load *= max(1 + momentum, carry / _LONGEST_CARRY)
    if noisy:
        # Each pattern of a short last group counts for more in its average.
        boost = summed / (count % summed or summed) if average else 1
        flattest = _FLATTEST_LAYER * len(network.hidden)
        noise = max(
            math.sqrt(mean_weight * heaviest) * max(curvature, flattest) / _PATTERN_SHARE,
            max(heaviest, mean_weight * boost) * (curvature + outlier / _OUTLIER_SHARE),
        )
        if update == "online-immediate" and _suffers_from_drift(network.hidden):
            noise = max(noise, mean_weight * math.sqrt(count / carry) * curvature / _DRIFT_SHARE)
        load += noise * carry
    rate = (summed * mean_weight if average else 1) / load
    return float(f"{rate:.2g}") if rate > _SMALLEST_RATE else _SMALLEST_RATE
