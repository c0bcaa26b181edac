"""Resilient backpropagation, in the form iRprop- (Igel and Hüsken 2000)."""

from typing import Any, Unpack

from numpy.typing import ArrayLike

from bpcore import _checks
from bpcore._network import Network
from bpcore._trainers.base import Common, Trainer


class Rprop(Trainer):
    """iRprop-, a full-batch method in which each weight has its own step size.

    With g the mean gradient:

        g has its last sign:  size = min(size * increase, max_step)
        g has changed sign:   size = max(size * decrease, min_step), and g counts as 0
        weight -= sign(g) * size

    See `Trainer` for the keywords that every method takes.
    """

    _method = "rprop"
    _advice = "lower max_step, standardise the data or add l2"

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        initial_step: float = 0.1,
        increase: float = 1.2,
        decrease: float = 0.5,
        min_step: float = 1e-12,
        max_step: float = 50.0,
        **common: Unpack[Common],
    ) -> None:
        initial_step = _checks.number("initial_step", initial_step, above=0, at_most=1e30)
        self._settings = {
            "initial_step": initial_step,
            "increase": _checks.number("increase", increase, above=1),
            "decrease": _checks.number("decrease", decrease, above=0, below=1),
            "min_step": _checks.number("min_step", min_step, at_least=0, at_most=initial_step),
            "max_step": _checks.number("max_step", max_step, at_least=initial_step),
        }
        super().__init__(network, X, Y, **common)

    def _native_settings(self) -> dict[str, Any]:
        settings = self._settings
        return {
            "growth": settings["increase"],
            "shrinkage": settings["decrease"],
            "smallest_step": settings["min_step"],
            "largest_step": settings["max_step"],
            "averages": True,
        }

    def _initialise_state(self) -> None:
        self._run.state[1] = self._settings["initial_step"]

    def _forget_data(self) -> None:
        self._run.state[0] = 0  # the last signs; the step sizes stay
