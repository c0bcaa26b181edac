"""A call's validation set, and the best weights that carry over from one call to the next."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from bpcore._arrays import Array
from bpcore._network import Network

if TYPE_CHECKING:
    from bpcore._trainers.base import Trainer

# Another instruction set adds up the same losses in another order.
_SAME_LOSS = 1e-4


class Validation:
    """Building one checks the arrays.

    A call with the same validation set as the one before takes up that one's best weights and
    patience count, and the place where the method was parked. So a run that is cut into several
    calls, or resumed from a file, equals the unbroken run.
    """

    def __init__(self, trainer: "Trainer", arrays: tuple[Any, ...]) -> None:
        self._trainer, network = trainer, trainer._network
        X, Y, sample_weight = (*arrays, None)[:3]
        patterns = network._read(X, Y, sample_weight, "validation ")
        if trainer._settings["loss"] == "cross_entropy":
            patterns.check_reach(network.output)
        network._check_size(patterns)
        self.patterns = network._bind(patterns)

    def start(self, patience: int) -> None:
        trainer = self._trainer
        run, parameters, parked = trainer._run, trainer._network._parameters, trainer._parked
        if parked is None or not self._continues_from(parked):
            run.progress |= {"best_loss": math.inf, "best_iteration": run.iterations, "waited": 0}
            run.best[:] = parameters
        elif 0 < patience <= run.progress["waited"]:
            run.progress |= {"waited": 0}
        elif patience:
            parameters[:] = parked
        # No copy, so that a checkpoint finds the method wherever it has got to.
        trainer._parked = parameters

    def park(self) -> None:
        """Note where the method stands, before patience moves the network to its best weights."""
        parameters = self._trainer._network._parameters
        if self._trainer._parked is parameters:  # or else the call never started
            self._trainer._parked = parameters.copy()

    def _continues_from(self, parked: Array) -> bool:
        """Whether the weights are as the last call left them, and the validation set the same."""
        run, parameters = self._trainer._run, self._trainer._network._parameters
        if not (np.array_equal(parameters, parked) or np.array_equal(parameters, run.best)):
            return False
        loss, _ = self.measure(self.best_network())
        return math.isclose(loss, run.progress["best_loss"], rel_tol=_SAME_LOSS)

    def measure(self, network: Network) -> tuple[float, float]:
        """Return the loss and the RMS error."""
        loss = self._trainer._settings["loss"]
        figures = network._native.measure(self.patterns, loss, False, False)
        return (math.nan, math.nan) if figures is None else figures[:2]

    def best_network(self) -> Network:
        network = self._trainer._network.copy()
        network._parameters[:] = self._trainer._run.best
        return network
