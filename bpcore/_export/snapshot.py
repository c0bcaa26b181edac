"""What both exporters start from: a checked copy of a model's numbers, in one precision."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bpcore._arrays import Array, Names
from bpcore._ensemble import Ensemble
from bpcore._network import Network, precision_of
from bpcore._scaling import Scaling, float32_resolves

LEAKY_SLOPE = 0.01
# Softsign is exactly +-1 long before this. Clamping here keeps an overflowed sum from giving NaN.
SOFTSIGN_LIMIT = 1e30


class Layer(NamedTuple):
    """`links` maps each layer that feeds this one to a matrix (its units, this layer's units)."""

    links: dict[int, Array]
    biases: Array
    activation: str


class Member(NamedTuple):
    """One network. `layers` is keyed by layer number, from 1."""

    layers: dict[int, Layer]
    input_scaling: Scaling | None
    target_scaling: Scaling | None


class Snapshot(NamedTuple):
    """The mean of its members. `flat` is true if `predict` gives shape (n,)."""

    members: list[Member]
    precision: str
    inputs: int
    outputs: int
    input_names: Names
    target_names: Names
    flat: bool


def take_snapshot(model: Network | Ensemble, dtype: DTypeLike | None) -> Snapshot:
    if isinstance(model, Network):
        networks = {"model": model}
    elif isinstance(model, Ensemble):
        networks = {f"model.networks[{k}]": network for k, network in enumerate(model.networks)}
    else:
        hint = ": pass its model_" if hasattr(model, "model_") else ""
        raise TypeError(f"model must be a Network or an Ensemble, got {type(model).__name__}{hint}")
    precision = _default_precision(networks) if dtype is None else precision_of(dtype)
    first = next(iter(networks.values()))
    return Snapshot(
        members=[_member(label, network, precision) for label, network in networks.items()],
        precision=precision,
        inputs=first.layers[0],
        outputs=first.layers[-1],
        input_names=next(filter(None, (each.input_names for each in networks.values())), None),
        target_names=next(filter(None, (each.target_names for each in networks.values())), None),
        flat=first._flat,
    )


def _default_precision(networks: dict[str, Network]) -> str:
    if any(network.dtype == np.float64 for network in networks.values()):
        return "float64"
    for label, network in networks.items():
        _check_columns(f"{label}'s input", network.input_scaling, network.input_names)
        _check_columns(f"{label}'s target", network.target_scaling, network.target_names)
    return "float32"


def _check_columns(label: str, scaling: Scaling | None, names: Names) -> None:
    """`predict` takes and gives float64 where it must, but an export has one type at its door."""
    if scaling is None or float32_resolves(scaling):
        return
    for column in range(len(scaling.mean)):
        mean, scale = (values[column : column + 1] for values in scaling)
        if not float32_resolves(Scaling(mean, scale)):
            name = f" ({names[column]!r})" if names else ""
            raise ValueError(
                f"{label} column {column}{name} has mean {mean[0]:g} and scale {scale[0]:g}, which "
                "float32 cannot resolve: export with dtype='float64', or with dtype='float32' to "
                "accept the rounding"
            )


def _member(label: str, network: Network, precision: str) -> Member:
    with np.errstate(over="ignore"):
        parameters = network.parameters.astype(precision)
    for place in np.flatnonzero(~np.isfinite(parameters))[:1]:
        value = network.parameters[place]
        expected = (
            "fit in float32: export with dtype='float64'" if np.isfinite(value) else "be finite"
        )
        raise ValueError(f"{label}.parameters[{place}] is {value:g}, but must {expected}")
    topology = network._topology
    weights, biases = topology.split(parameters)
    layers = {
        target: Layer(
            {source: weights[source, target] for source in topology.sources(target)},
            biases[target],
            activation,
        )
        for target, activation in enumerate(topology.activations, start=1)
    }
    return Member(layers, network.input_scaling, network.target_scaling)
