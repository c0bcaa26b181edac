"""Quickprop (Fahlman 1988)."""

import math
from typing import Any, Unpack

from numpy.typing import ArrayLike

from bpcore import _checks
from bpcore._network import Network
from bpcore._trainers.base import Common, RateTrainer
from bpcore._trainers.default_rate import default_rate

_PUBLISHED_RATE = 0.55
_SAFE_STEP = 1.0
# What the gradient term is, in Backpropagation's words.
_DESCENT = {"update": "batch", "batch_size": None, "average": True, "momentum": 0.0}


class Quickprop(RateTrainer):
    """Quickprop, a full-batch method that moves each weight to the bottom of its own parabola.

    With g the mean gradient:

        step = last step * min(g / (last g - g), growth_limit) - learning_rate * g

    The factor is `growth_limit` if the slope has not become shallower. The last term is left out
    once g has changed sign. It trusts each parabola blindly, so the error can jump on the way.

    Args:
        learning_rate: None takes Fahlman's 0.55, or less if gradient descent on this network would
            not be stable at that. A rate that is given is never rescaled.
        growth_limit: The most by which a step can exceed the last.
        max_step: The most that a weight moves at once. Steps can otherwise grow until they overflow
            on classes that are easy to separate. None means 1 with the default rate, and with a
            given rate no limit, as in the published rule.

    See `Trainer` for the keywords that every method takes.
    """

    _method = "quickprop"
    _advice = "lower learning_rate, growth_limit or max_step, or add l2"

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        learning_rate: float | None = None,
        growth_limit: float = 1.75,
        max_step: float | None = None,
        **common: Unpack[Common],
    ) -> None:
        if max_step is not None:
            max_step = _checks.positive("max_step", max_step)
        elif learning_rate is None:
            max_step = _SAFE_STEP
        if learning_rate is not None:
            learning_rate = _checks.positive("learning_rate", learning_rate)
        self._settings = {
            "learning_rate": learning_rate,
            "growth_limit": _checks.positive("growth_limit", growth_limit),
            "max_step": max_step,
        }
        super().__init__(network, X, Y, **common)

    def _native_settings(self) -> dict[str, Any]:
        settings = self._settings
        if settings["learning_rate"] is None:
            stable = default_rate(self._network, self._patterns, settings | _DESCENT)
            settings["learning_rate"] = min(_PUBLISHED_RATE, stable)
        return {
            "rate": settings["learning_rate"],
            "growth": settings["growth_limit"],
            "largest_step": settings["max_step"] or math.inf,
            "averages": True,
        }

    def _forget_data(self) -> None:
        self._run.state[:] = 0  # a parabola through the old slope would be wrong
