"""The learning rate that Backpropagation uses when it is given none.

Gradient descent is stable while rate * curvature < 2. This estimates the curvature that one pattern
adds from the sizes of the values and deltas in a network whose weights have their usual scale.
"""

from typing import Any

from bpcore._network import Network
from bpcore._patterns import Patterns

# For each activation: a unit's typical squared value, and its typical squared derivative.
_TYPICAL = {
    "sigmoid": (0.3, 0.05),
    "tanh": (0.4, 0.6),
    "softsign": (0.2, 0.4),
    "relu": (1.0, 1.0),
    "leaky_relu": (1.0, 1.0),
    "linear": (1.0, 1.0),
    "softmax": (0.0, 0.1),
}
_CROSS_ENTROPY_CURVATURE = 0.25
# Shares of the inverse curvature. A lone pattern's is small, since its noise does not average out.
_ONE_PATTERN = 0.2
_MANY_PATTERNS = 1.5


def _curvature(network: Network, patterns: Patterns, loss: str) -> float:
    topology, inputs = network._topology, patterns.input_survey.scaled(network.input_scaling)
    energies = [sum(mean * mean for mean in inputs.mean) + sum(inputs.variance)]
    for units, activation in zip(topology.sizes[1:-1], network.hidden, strict=True):
        energies.append(units * _TYPICAL[activation][0])
    total = 0.0
    gain = _CROSS_ENTROPY_CURVATURE if loss == "cross_entropy" else _TYPICAL[network.output][1]
    for layer in range(len(topology.sizes) - 1, 0, -1):
        total += gain * (1 + sum(energies[source] for source in topology.sources(layer)))
        if layer > 1:
            # Weights grow as they learn, hence the 2.
            gain *= min(1.0, 2 * _TYPICAL[topology.activations[layer - 2]][1])
    return total


def default_rate(network: Network, patterns: Patterns, settings: dict[str, Any]) -> float:
    """(1 - momentum) / (curvature * (1 / 0.2 + (patterns in an update - 1) / 1.5))."""
    summed = 1 if settings["update"].startswith("online") else patterns.count
    summed = min(summed, settings["batch_size"] or summed)
    mean_weight = heaviest = patterns.total_weight / patterns.count
    if patterns.weights is not None:
        heaviest = float(patterns.weights.max())
    load = heaviest / _ONE_PATTERN + mean_weight * (summed - 1) / _MANY_PATTERNS
    curvature = _curvature(network, patterns, settings["loss"]) + settings["l2"]
    rate: float = (1 - settings["momentum"]) / (curvature * load)
    if settings["average"] and not settings["update"].startswith("online"):
        rate *= summed * mean_weight
    return max(rate, 1e-300)
