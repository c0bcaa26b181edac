"""Everything about an estimator's networks except their parameters."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import RandomState
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from bpcore import Network, Scaling
from bpcore._arrays import Array, Names
from bpcore._scaling import frozen_scaling, varying_range
from bpcore._topology import Topology, describe
from bpcore.sklearn._data import Data

# scikit-learn's names, where they are not the core's. "exp" is applied outside the network.
_ACTIVATIONS = {"identity": "linear", "logistic": "sigmoid", "exp": "linear"}

# The kernels have no Poisson loss, but it is the limit of the cross-entropy for rare events:
# sigmoid(net + log(u)) is u * exp(net), to a relative error of its own size. So a sigmoid output is
# trained on u * y, and its loss and gradient are u times Poisson's.
POISSON_UNIT = 2.0**-50

_RARE = 0.1  # the share of values that are not zero


@dataclass(frozen=True)
class Design:
    """`activation` and `output` have scikit-learn's names. Parameters travel as flat arrays."""

    layers: tuple[int, ...]
    activation: str
    output: str
    shortcuts: str | None
    input_scaling: Scaling | None = None
    target_scaling: Scaling | None = None

    @property
    def topology(self) -> Topology:
        hidden, output = (_ACTIVATIONS.get(name, name) for name in (self.activation, self.output))
        return describe(self.layers, hidden, output, self.shortcuts)

    @property
    def classifies(self) -> bool:
        return self.output in ("logistic", "softmax")

    @property
    def unit(self) -> float:
        """The factor on the outputs, the targets and the loss of a network in training."""
        return POISSON_UNIT if self.output == "exp" else 1.0

    def standardized(self, data: Data) -> "Design":
        inputs, present = StandardScaler(), np.zeros(self.layers[0])
        extremes = MinMaxScaler()
        for block in data.blocks():
            inputs.partial_fit(block.X, sample_weight=block.weights)
            extremes.partial_fit(block.X)
            present += np.count_nonzero(block.X, axis=0) / data.patterns
        ranges = list(map(varying_range, extremes.data_min_.tolist(), extremes.data_max_.tolist()))
        scale = np.where(ranges, inputs.scale_, 1)
        if present.mean() < _RARE:
            # Unit variance would make the rarest words the loudest. Give their values size 1.
            rare = (present > 0) & (present < _RARE)
            scale[rare] /= np.sqrt(present[rare])
        design = replace(self, input_scaling=frozen_scaling(inputs.mean_, scale))
        if self.output != "identity":
            return design
        targets = StandardScaler().fit(data.Y, sample_weight=data.weights)
        return replace(design, target_scaling=frozen_scaling(targets.mean_, targets.scale_))

    def initial_parameters(self, random: RandomState) -> Array:
        """The very numbers that scikit-learn draws from the same state."""
        topology, parts = self.topology, []
        factor = 2 if self.activation == "logistic" else 6
        for layer, units in enumerate(self.layers[1:], 1):
            fan_in = topology.fan_in(layer)
            radius = math.sqrt(factor / (fan_in + units))
            parts.append(random.uniform(-radius, radius, (fan_in + 1) * units))
        return np.concatenate(parts)

    def network(self, parameters: Array, dtype: str, names: Names = None) -> Network:
        """The network that predicts."""
        network = self._build(parameters, dtype, self.topology.activations[-1])
        network._input_names = names
        return network

    def trainee(self, parameters: Array, dtype: str) -> Network:
        """The network that a trainer gets."""
        if self.output != "exp":
            return self.network(parameters, dtype)
        network = self._build(parameters, "float64", "sigmoid")
        network.parameters[-self.layers[-1] :] += math.log(self.unit)
        return network

    def learned_by(self, trainee: Network) -> Array:
        parameters = trainee.parameters.astype(np.float64)
        parameters[-self.layers[-1] :] -= math.log(self.unit)
        return parameters

    def _build(self, parameters: Array, dtype: str, output: str) -> Network:
        network = Network(
            self.layers,
            hidden=_ACTIVATIONS.get(self.activation, self.activation),
            output=output,
            shortcuts=self.shortcuts,
            init="zeros",
            auto_scale=False,
            dtype=dtype,
            seed=0,
        )
        network.parameters = parameters
        network._rebuild(self.input_scaling, self.target_scaling, flat=self.layers[-1] == 1)
        network._had_trainer = True
        return network

    def in_user_units(self, parameters: Array) -> Array:
        """The parameters of an equal network that has no scaling."""
        folded = parameters.astype(np.float64)
        matrices, biases = self.topology.split(folded)
        last = len(self.layers) - 1
        for (source, target), matrix in matrices.items():
            if self.input_scaling and source == 0:
                matrix /= self.input_scaling.scale[:, None]
                biases[target] -= self.input_scaling.mean @ matrix
            if self.target_scaling and target == last:
                matrix *= self.target_scaling.scale
        if self.target_scaling:
            biases[last][:] = biases[last] * self.target_scaling.scale + self.target_scaling.mean
        return folded

    def from_user_units(self, folded: Array) -> Array:
        parameters = folded.astype(np.float64)
        matrices, biases = self.topology.split(parameters)
        last = len(self.layers) - 1
        if self.target_scaling:
            biases[last][:] = (biases[last] - self.target_scaling.mean) / self.target_scaling.scale
        for (source, target), matrix in matrices.items():
            if self.target_scaling and target == last:
                matrix /= self.target_scaling.scale
            if self.input_scaling and source == 0:
                biases[target] += self.input_scaling.mean @ matrix
                matrix *= self.input_scaling.scale[:, None]
        return parameters
