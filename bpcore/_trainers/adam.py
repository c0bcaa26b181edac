"""Adam (Kingma and Ba 2015)."""

from typing import Any, Unpack

from numpy.typing import ArrayLike

from bpcore import _checks
from bpcore._network import Network
from bpcore._trainers.base import Common, RateTrainer


class Adam(RateTrainer):
    """Adam. With g the mean gradient of a batch, update number t does:

        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g^2
        weight -= learning_rate * (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + epsilon)

    Args:
        batch_size: Patterns in one update, or None for all of them.
        shuffle: Visit the patterns in a new order in each iteration.

    See `Trainer` for the keywords that every method takes.
    """

    _method = "adam"

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        learning_rate: float = 0.001,
        batch_size: int | None = 32,
        shuffle: bool = True,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        **common: Unpack[Common],
    ) -> None:
        if batch_size is not None:
            batch_size = _checks.whole_number("batch_size", batch_size, 1)
        self._settings = {
            "learning_rate": _checks.positive("learning_rate", learning_rate),
            "batch_size": batch_size,
            "shuffle": _checks.flag("shuffle", shuffle),
            "beta1": _checks.number("beta1", beta1, at_least=0, below=1),
            "beta2": _checks.number("beta2", beta2, at_least=0, below=1),
            "epsilon": _checks.number("epsilon", epsilon, above=0, at_least=1e-25),
        }
        super().__init__(network, X, Y, **common)

    def _native_settings(self) -> dict[str, Any]:
        settings = self._settings
        return {
            "rate": settings["learning_rate"],
            "batch_size": settings["batch_size"] or 0,
            "shuffles": settings["shuffle"],
            "first_gain": 1 - settings["beta1"],
            "second_gain": 1 - settings["beta2"],
            "epsilon": settings["epsilon"],
            "averages": True,
        }
