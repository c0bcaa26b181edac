"""Backpropagation as Tveter and Heaton describe it."""

from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bpcore import _checks
from bpcore._arrays import as_floats, check_names
from bpcore._network import Network
from bpcore._reports import Trace
from bpcore._trainers.base import Common, RateTrainer
from bpcore._trainers.default_rate import default_rate, size_of_update

UPDATES = ("online", "online-immediate", "minibatch", "batch")


class Backpropagation(RateTrainer):
    """Gradient descent with momentum.

        step = learning_rate * sum(delta * value) + momentum * previous step

    The sum runs over the patterns of one update, and the weight moves by `step`. Nesterov's variant
    moves it by learning_rate * sum(delta * value) + momentum * step.

    Args:
        learning_rate: None chooses one from the network and the patterns summed in an update,
            and chooses again if `set_data` changes their number or the largest sample weight. A
            rate that is given or set is never rescaled.
        momentum: From 0 up to, but not including, 1.
        nesterov: Use Nesterov's variant.
        update: "online" moves the weights after each pattern. "online-immediate" does so top layer
            first, and sends the deltas through the moved weights. "minibatch" moves them after each
            `batch_size` patterns, and "batch" once an iteration.
        batch_size: For "minibatch" only. By default 32.
        average: Divide a batch's sum by its number of patterns, or by their summed sample weights.
        shuffle: Visit the patterns in a new order in each iteration.

    See `Trainer` for the keywords that every method takes.
    """

    _method = "backpropagation"
    _advice = "lower learning_rate or momentum, or standardise the data"

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        learning_rate: float | None = None,
        momentum: float = 0.0,
        nesterov: bool = False,
        update: str = "online",
        batch_size: int | None = None,
        average: bool = False,
        shuffle: bool = True,
        **common: Unpack[Common],
    ) -> None:
        if learning_rate is not None:
            learning_rate = _checks.positive("learning_rate", learning_rate)
        if _checks.choice("update", update, UPDATES) == "minibatch":
            batch_size = (
                32 if batch_size is None else _checks.whole_number("batch_size", batch_size, 1)
            )
        elif batch_size is not None:
            raise ValueError(f"batch_size needs update='minibatch', got update={update!r}")
        self._settings = {
            "learning_rate": learning_rate,
            "momentum": _checks.number("momentum", momentum, at_least=0, below=1),
            "nesterov": _checks.flag("nesterov", nesterov),
            "update": update,
            "batch_size": batch_size,
            "average": _checks.flag("average", average),
            "shuffle": _checks.flag("shuffle", shuffle),
        }
        self._chooses_rate = learning_rate is None
        super().__init__(network, X, Y, **common)

    @classmethod
    def _state_rows(cls, settings: dict[str, Any]) -> int:
        return 1

    def _native_settings(self) -> dict[str, Any]:
        settings = self._settings
        online = settings["update"].startswith("online")
        if settings["learning_rate"] is None:
            settings["learning_rate"] = default_rate(self._network, self._patterns, settings)
        return {
            "rate": settings["learning_rate"],
            "momentum": settings["momentum"],
            "nesterov": settings["nesterov"],
            "online": online,
            "immediate": settings["update"] == "online-immediate",
            "batch_size": settings["batch_size"] or 0,
            "averages": settings["average"] and not online,
            "shuffles": settings["shuffle"],
        }

    def _initialise_state(self) -> None:
        self._update_size = size_of_update(self._patterns, self._settings)

    def _forget_data(self) -> None:
        before, self._update_size = (
            self._update_size,
            size_of_update(self._patterns, self._settings),
        )
        if self._chooses_rate and self._update_size != before:
            rate = default_rate(self._network, self._patterns, self._settings)
            self._run.rate = self._settings["learning_rate"] = rate

    def trace(self, x: ArrayLike, y: ArrayLike) -> Trace:
        """Return one pattern's net inputs, values, deltas and steps. Nothing changes.

        The steps are those of an update on this pattern alone, momentum and `l2` included.
        """
        self._run.claim.check_between_iterations()
        network = self._network
        check_names("x", x, network.input_names)
        pattern = network._read(as_floats("x", x).reshape(1, -1), as_floats("y", y).reshape(1, -1))
        pattern.check_reach(network.output)
        network._check_size(pattern)
        *lists, steps = self._run.trace(network._bind(pattern))
        values, deltas = (
            {layer: np.array(row, network.dtype) for layer, row in enumerate(rows)}
            for rows in lists
        )
        del deltas[0]
        nets = {layer: biases.copy() for layer, biases in network.biases.items()}
        for (source, target), weights in network.weights.items():
            nets[target] += values[source] @ weights
        return Trace(nets, values, deltas, *network._topology.split(steps))
