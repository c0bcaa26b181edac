"""The average of several networks."""

from collections.abc import Iterable
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from bpcore import _checks, _files
from bpcore._arrays import Array, as_floats, check_names
from bpcore._network import Network


class Ensemble:
    """Averages the predictions of networks that have the same inputs and outputs.

    Their hidden layers, scalings and dtypes may differ. The ensemble holds the networks themselves,
    so training one of them further changes it.
    """

    def __init__(self, networks: Iterable[Network]) -> None:
        self._networks = tuple(_checks.list_of("networks", networks, Network))
        if not self._networks:
            raise ValueError("networks is empty, but an ensemble needs at least one")
        found: dict[str, set[Any]] = {
            "numbers of inputs": {network.layers[0] for network in self._networks},
            "numbers of outputs": {network.layers[-1] for network in self._networks},
            "input columns": {network.input_names for network in self._networks} - {None},
            "target columns": {network.target_names for network in self._networks} - {None},
        }
        for role, kinds in found.items():
            if len(kinds) > 1:
                raise ValueError(f"networks have different {role}, but must agree: {list(kinds)}")

    @property
    def networks(self) -> tuple[Network, ...]:
        return self._networks

    @overload
    def predict(self, X: ArrayLike, return_std: Literal[False] = False) -> Array: ...
    @overload
    def predict(self, X: ArrayLike, return_std: Literal[True]) -> tuple[Array, Array]: ...
    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Return the mean prediction, shaped like the first network's, and if asked its spread.

        The spread is the standard deviation over the networks. It measures how much they disagree,
        and is no prediction interval: it leaves out the noise, and any error that they share.
        """
        _checks.flag("return_std", return_std)
        for names in {network.input_names for network in self._networks}:
            check_names("X", X, names)
        inputs = as_floats("X", X)
        first = self._networks[0].predict(inputs)
        # Sums of differences from one member keep their precision, in memory for one prediction.
        dtype, total, squares = first.dtype, np.zeros(first.shape), np.zeros(first.shape)
        for network in self._networks[1:]:
            prediction = network.predict(inputs).reshape(first.shape)
            dtype = np.promote_types(dtype, prediction.dtype)
            difference = np.subtract(prediction, first, dtype=np.float64)
            total += difference
            if return_std:
                squares += difference * difference
        shift = total / len(self._networks)
        mean: Array = (first + shift).astype(dtype)
        if not return_std:
            return mean
        variance = np.maximum(squares / len(self._networks) - shift * shift, 0)
        return mean, np.sqrt(variance).astype(dtype)

    def save(self, path: _files.Path) -> None:
        """Write the ensemble to exactly this path, for `bpcore.load`."""
        _files.write(path, {"ensemble": [network.__getstate__() for network in self._networks]})

    def __len__(self) -> int:
        return len(self._networks)

    def __repr__(self) -> str:
        shapes = dict.fromkeys(str(network._topology) for network in self._networks)
        return f"Ensemble({len(self):,} networks: {', '.join(shapes)})"
