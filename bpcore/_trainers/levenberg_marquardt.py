"""Levenberg-Marquardt (Hagan and Menhaj 1994), and its Bayesian form (Foresee and Hagan 1997)."""

from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from bpcore import _checks, _files
from bpcore._arrays import Array
from bpcore._kernels import kernels
from bpcore._network import Network
from bpcore._trainers.base import Common
from bpcore._trainers.stepped import Memo, SteppedTrainer

MAX_PARAMETERS = 4000
_SMALLEST_DAMPING = 1e-20
_FIRST_DECAY = 0.01
_STRIP = 384


class LevenbergMarquardt(SteppedTrainer):
    """Levenberg-Marquardt, for squared error. One iteration is one accepted step.

    With J the Jacobian of the outputs and e the errors, both over all the patterns:

        step = solve(J'J + damping * I, J'e)

    A step that lowers the objective is kept, and `damping` is multiplied by `decrease`. Otherwise
    it is multiplied by `increase` and the step is tried again. Past `max_damping` the run ends as
    "stalled". J'J is added up in blocks, so memory does not grow with the patterns. It does grow
    with the square of the parameters, and the limit is 4,000 of them.

    Args:
        bayesian: Add decay / 2 * |parameters|^2 to the summed loss, and estimate the decay before
            each step as gamma * |e|^2 / ((errors - gamma) * |parameters|^2). gamma is the number of
            parameters that the data determines. It takes the place of `l2`. A sample weight counts
            as that many repeats of its pattern.

    See `Trainer` for the keywords that every method takes.
    """

    _method = "external"

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        damping: float = 0.001,
        decrease: float = 0.1,
        increase: float = 10.0,
        max_damping: float = 1e10,
        bayesian: bool = False,
        **common: Unpack[Common],
    ) -> None:
        self._settings = {
            "damping": _checks.positive("damping", damping),
            "decrease": _checks.number("decrease", decrease, above=0, below=1),
            "increase": _checks.number("increase", increase, above=1),
            "max_damping": _checks.number("max_damping", max_damping, at_least=damping),
            "bayesian": _checks.flag("bayesian", bayesian),
        }
        super().__init__(network, X, Y, **common)

    def _check_network(self) -> None:
        settings, size = self._settings, len(self._network._parameters)
        if settings["loss"] != "squared":
            raise ValueError(
                "LevenbergMarquardt needs loss='squared', got 'cross_entropy' (the default for a "
                "softmax output): pass loss='squared', or use LBFGS"
            )
        if settings["bayesian"] and settings["l2"]:
            raise ValueError(
                f"bayesian=True chooses the penalty, so l2 must be 0, got {settings['l2']}"
            )
        if size > MAX_PARAMETERS:
            raise ValueError(
                f"network has {size:,} parameters, but LevenbergMarquardt takes at most "
                f"{MAX_PARAMETERS:,}: use LBFGS or Adam"
            )

    def _first_memo(self, point: Array) -> Memo:
        settings = self._settings
        decay = (
            _FIRST_DECAY if settings["bayesian"] else settings["l2"] * self._patterns.total_weight
        )
        return _memo(point, self._run.attempt(point, False)[0], settings["damping"], decay)

    def _check_memo(self, memo: Memo) -> None:
        _files.shaped(memo, "point", len(self._is_weight))
        for name in ("loss", "damping", "decay"):
            _files.shaped(memo, name)
        _checks.positive("damping", float(memo["damping"]))

    def _estimate_decay(self, memo: Memo, curvature: Array) -> float:
        decay, point = float(memo["decay"]), memo["point"].astype(np.float64)
        errors = self._patterns.total_weight * self._network.layers[-1]
        # Curvature below the rounding of J'J cannot be told from none.
        shift = max(decay, np.finfo(self._network.dtype).eps * curvature.diagonal().max())
        try:
            determined = len(point) - shift * _trace_of_inverse(curvature, shift)
        except np.linalg.LinAlgError:
            return decay
        estimate = determined * 2 * memo["loss"] / ((errors - determined) * (point @ point))
        return float(estimate) if 0 < estimate < np.inf else decay

    def _step(self, memo: Memo) -> Memo | None:
        settings, point = self._settings, memo["point"]
        products = self._run.normal_equations()
        curvature, downhill = products[:-1, :-1], products[:-1, -1]  # only the upper triangle
        if not np.isfinite(curvature.trace()):
            return None
        damping, decay = float(memo["damping"]), float(memo["decay"])
        # The first estimate waits for a step: a random network's errors would all count as noise.
        if settings["bayesian"] and self.iterations:
            decay = self._estimate_decay(memo, curvature)
        decays = decay * (np.ones(len(point)) if settings["bayesian"] else self._is_weight)
        objective = memo["loss"] + 0.5 * (decays * point) @ point
        downhill = downhill - decays * point
        solve = kernels("float64").solve_normal_equations
        while damping <= settings["max_damping"]:
            step = solve(curvature, decays + damping, downhill, self._run.threads)
            if step is not None:
                moved = (point + step).astype(point.dtype)
                loss = self._run.attempt(moved, False)[0]
                if loss + 0.5 * (decays * moved) @ moved < objective:
                    damping = max(damping * settings["decrease"], _SMALLEST_DAMPING)
                    return _memo(moved, loss, damping, decay)
            damping *= settings["increase"]
        return None


def _trace_of_inverse(upper: Array, shift: float) -> float:
    """Of A + shift * I = LL'. It is |inverse of L|^2, much cheaper than the eigenvalues."""
    shifted = upper.T.copy()  # NumPy reads only the lower triangle
    np.fill_diagonal(shifted, upper.diagonal() + shift)
    lower = np.linalg.cholesky(shifted)
    # NumPy cannot invert a triangle as such. Each strip of the inverse needs only those above it.
    for start in range(0, len(lower), _STRIP):
        strip, above = slice(start, start + _STRIP), slice(start)
        lower[strip, strip] = np.linalg.inv(lower[strip, strip])
        lower[strip, above] = -lower[strip, strip] @ lower[strip, above] @ lower[above, above]
    return float(np.vdot(lower, lower))


def _memo(point: Array, loss: float, damping: float, decay: float) -> Memo:
    figures = {"loss": loss, "damping": damping, "decay": decay}
    return {"point": point} | {name: np.array(value) for name, value in figures.items()}
