"""What is timed: a network, a method and a number of patterns, with data to match."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Link = tuple[int, int]  # (source layer, target layer); layer 0 is the input
Method = Literal["online", "online-immediate", "minibatch", "batch", "adam", "rprop", "predict"]

# The published constants, which are also bpcore's defaults.
LEAKY_SLOPE = 0.01
ADAM_RATE, ADAM_MEAN_DECAY, ADAM_SQUARE_DECAY, ADAM_EPSILON = 0.001, 0.9, 0.999, 1e-8
RPROP_GROWTH, RPROP_SHRINKAGE = 1.2, 0.5
RPROP_FIRST_STEP, RPROP_SMALLEST_STEP, RPROP_LARGEST_STEP = 0.1, 1e-6, 50.0

ALIGNMENT = 64


class Parameters(NamedTuple):
    weights: dict[Link, Any]  # (source units, target units)
    biases: dict[int, Any]


@dataclass(frozen=True)
class Workload:
    """Every method follows the mean gradient of the squared error, with no shuffling."""

    method: Method
    layers: tuple[int, ...]
    patterns: int
    hidden: str = "sigmoid"
    output: str = "sigmoid"
    batch_size: int | None = None
    shortcuts: str | None = None
    networks: int = 1
    dtype: str = "float32"

    @cached_property
    def links(self) -> list[Link]:
        """In the order of the forward pass."""
        last = len(self.layers) - 1
        return [
            (source, target)
            for target in range(1, last + 1)
            for source in range(target)
            if source == target - 1
            or self.shortcuts == "all"
            or (self.shortcuts == "input-output" and (source, target) == (0, last))
        ]

    @cached_property
    def sources(self) -> dict[int, list[int]]:
        """For each layer after the input, the layers that it reads."""
        return {
            layer: [source for source, target in self.links if target == layer]
            for layer in range(1, len(self.layers))
        }

    def activation(self, layer: int) -> str:
        return self.output if layer == len(self.layers) - 1 else self.hidden

    @property
    def patterns_per_update(self) -> int:
        if self.method.startswith("online"):
            return 1
        return min(self.batch_size or self.patterns, self.patterns)

    @cached_property
    def batches(self) -> list[slice]:
        size = self.patterns_per_update
        return [slice(first, first + size) for first in range(0, self.patterns, size)]

    @property
    def learning_rate(self) -> float:
        # Curvature grows with the number of units, so this is stable for any shape.
        return ADAM_RATE if self.method == "adam" else 1 / sum(self.layers)

    @property
    def weight_count(self) -> int:
        return sum(self.layers[source] * self.layers[target] for source, target in self.links)

    @property
    def parameter_count(self) -> int:
        return self.weight_count + sum(self.layers[1:])

    @property
    def operations_per_pattern(self) -> int:
        """Two for each multiply-add. No error signal goes back to the inputs."""
        if self.method == "predict":
            return 2 * self.weight_count
        return sum(
            (6 if source else 4) * self.layers[source] * self.layers[target]
            for source, target in self.links
        )

    def split(self, flat: Array) -> Parameters:
        """Views of flat parameters, whose last axis holds each link and then each bias."""
        parameters = Parameters({}, {})
        end = 0
        for source, target in self.links:
            shape = (self.layers[source], self.layers[target])
            first, end = end, end + shape[0] * shape[1]
            parameters.weights[source, target] = flat[..., first:end].reshape(
                flat.shape[:-1] + shape
            )
        for layer in self.sources:
            first, end = end, end + self.layers[layer]
            parameters.biases[layer] = flat[..., first:end]
        return parameters

    @property
    def work_label(self) -> str:
        name = {"adam": "Adam", "rprop": "Rprop"}.get(self.method, self.method)
        if self.batch_size:
            name += f" by {self.batch_size}"
        elif self.method == "adam":
            name = f"full-batch {name}"
        if self.networks > 1:
            name = f"{self.networks:,} networks, {name}"
        return f"{name}, {self.hidden}" + ("" if self.dtype == "float32" else f", {self.dtype}")

    @property
    def network_label(self) -> str:
        suffix = {None: "", "input-output": "-x", "all": ", all shortcuts"}[self.shortcuts]
        return "-".join(map(str, self.layers)) + suffix


@dataclass(frozen=True, eq=False)
class Problem:
    """A workload with the arrays that every contender starts from."""

    workload: Workload
    inputs: Array
    targets: Array
    parameters: Array  # (networks, parameters)


def make_problem(workload: Workload) -> Problem:
    generator = np.random.default_rng(0)
    input_count, output_count = workload.layers[0], workload.layers[-1]
    inputs = generator.uniform(-1, 1, (workload.patterns, input_count))
    # Learnable targets, so that a wrong update rule shows in the error.
    mixing = generator.normal(0, np.sqrt(3 / input_count), (input_count, output_count))
    targets = 0.5 + 0.4 * np.sin(inputs @ mixing)
    arrays = (inputs, targets, initial_parameters(workload, generator))
    return Problem(workload, *(aligned(array.astype(workload.dtype)) for array in arrays))


def initial_parameters(workload: Workload, generator: np.random.Generator) -> Array:
    """Glorot's weights, and biases that are not zero, so that losing them shows in the error."""
    flat = generator.uniform(-1, 1, (workload.networks, workload.parameter_count))
    weights, biases = workload.split(flat)
    for layer, sources in workload.sources.items():
        units = workload.layers[layer] + sum(workload.layers[source] for source in sources)
        for source in sources:
            weights[source, layer] *= np.sqrt(6 / units)
        biases[layer] *= 0.1
    return flat


def aligned(array: Array) -> Array:
    """A C-ordered copy that starts on a cache line: vector loops are slower across lines."""
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    first = -memory.ctypes.data % ALIGNMENT
    copy = memory[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
