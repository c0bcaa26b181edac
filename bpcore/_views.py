"""The mappings behind `Network.weights` and `Network.biases`."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from bpcore._arrays import Array, as_floats

Key = TypeVar("Key")


def assign(name: str, view: Array, value: ArrayLike) -> None:
    """Copy one number, or an array of the view's shape, into the view."""
    array = as_floats(name, value)
    # Broadcasting would let a column fill a row, so only axes of length 1 may differ.
    if array.ndim and array.squeeze().shape != view.squeeze().shape:
        raise ValueError(f"{name} has shape {view.shape}, got a value of shape {array.shape}")
    if not (abs(array) <= np.finfo(view.dtype).max).all():
        raise ValueError(f"{name} must be finite in {view.dtype}, got NaN, infinity or too much")
    view[...] = array.reshape(view.shape) if array.ndim else array


class Views(Mapping[Key, Array]):
    """Writable views of a network's parameters. Assigning to a key copies in place."""

    def __init__(self, name: str, views: dict[Key, Array]) -> None:
        self._name, self._views = name, views

    def __getitem__(self, key: Key) -> Array:
        if key not in self._views:
            raise KeyError(f"{self._name} has no key {key!r}; its keys are {list(self._views)}")
        return self._views[key]

    def __setitem__(self, key: Key, value: ArrayLike) -> None:
        assign(f"{self._name}[{key!r}]", self[key], value)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)

    def __repr__(self) -> str:
        return repr(self._views)

    def replace_all(self, values: Mapping[Key, ArrayLike]) -> None:
        if not isinstance(values, Mapping):
            raise TypeError(f"{self._name} takes a mapping with keys from {list(self._views)}")
        staged = Views(self._name, {key: view.copy() for key, view in self._views.items()})
        for key, value in values.items():
            staged[key] = value
        for key, view in self._views.items():
            view[...] = staged[key]
