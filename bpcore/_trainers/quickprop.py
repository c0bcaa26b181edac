"""Quickprop (Fahlman 1988)."""

from typing import Any, Unpack

from numpy.typing import ArrayLike

from bpcore import _checks
from bpcore._network import Network
from bpcore._trainers.base import Common, RateTrainer


class Quickprop(RateTrainer):
    """Quickprop, a full-batch method that moves each weight to the bottom of its own parabola.

    With g the mean gradient:

        step = last step * min(g / (last g - g), growth_limit) - learning_rate * g

    The factor is `growth_limit` if the slope has not become shallower. The last term is left out
    once g has changed sign. It trusts each parabola blindly, so on a linear output it may need `l2`
    or a lower rate.

    See `Trainer` for the keywords that every method takes.
    """

    _method = "quickprop"
    _advice = "lower learning_rate or growth_limit, or add l2"

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        learning_rate: float = 0.55,
        growth_limit: float = 1.75,
        **common: Unpack[Common],
    ) -> None:
        self._settings = {
            "learning_rate": _checks.positive("learning_rate", learning_rate),
            "growth_limit": _checks.positive("growth_limit", growth_limit),
        }
        super().__init__(network, X, Y, **common)

    def _native_settings(self) -> dict[str, Any]:
        settings = self._settings
        return {
            "rate": settings["learning_rate"],
            "growth": settings["growth_limit"],
            "averages": True,
        }

    def _forget_data(self) -> None:
        self._run.state[:] = 0  # a parabola through the old slope would be wrong
