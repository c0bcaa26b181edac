"""Levenberg-Marquardt (Hagan and Menhaj 1994), and its Bayesian form (Foresee and Hagan 1997)."""

import contextlib
import itertools
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from bpcore import _checks, _files
from bpcore._arrays import Array
from bpcore._network import Network
from bpcore._trainers.base import Common
from bpcore._trainers.stepped import Memo, SteppedTrainer

MAX_PARAMETERS = 4000
_SMALLEST_DAMPING = 1e-20
_FIRST_DECAY = 0.01
_BLOCK_CELLS = 1 << 17
_FEWEST_COLUMNS = 512  # with fewer, adding a block's product to the total would cost more than it
# Large products go tile by tile. Ctrl-C gets in between tiles, and NumPy is slow to mirror a large
# symmetric product.
_TILE = 384
_BLOCK_GRAIN = 16  # the kernel pads a block's patterns to a whole number of vectors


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

    def _normal_equations(self) -> tuple[Array, Array]:
        """Return J'J and J'e."""
        size, outputs = len(self._is_weight), self._network.layers[-1]
        columns = max(_BLOCK_CELLS // size, _FEWEST_COLUMNS)
        step = _BLOCK_GRAIN * max(1, min(columns // outputs, self._patterns.count) // _BLOCK_GRAIN)
        buffer = self._network._kernels.aligned_zeros((size + 1) * step * outputs)
        buffer = buffer.reshape(size + 1, -1)
        total = np.zeros((size + 1, size + 1))
        tiles = list(itertools.combinations_with_replacement(_strips(size + 1), 2))
        for start in range(0, self._patterns.count, step):
            used = self._run.jacobian(start, min(step, self._patterns.count - start), buffer)
            block = buffer[:, :used]  # the errors are its last row
            for first, second in tiles:
                if self._run.team is not None:
                    self._run.team.check()
                total[first, second] += block[first] @ block[second].T
        for first, second in tiles:
            if first != second:
                total[second, first] = total[first, second].T
        return total[:size, :size], total[size, :size]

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
        curvature, downhill = self._normal_equations()
        if not np.isfinite(curvature.trace()):
            return None
        damping, decay = float(memo["damping"]), float(memo["decay"])
        # The first estimate waits for a step: a random network's errors would all count as noise.
        if settings["bayesian"] and self.iterations:
            decay = self._estimate_decay(memo, curvature)
        decays = decay * (np.ones(len(point)) if settings["bayesian"] else self._is_weight)
        objective = memo["loss"] + 0.5 * (decays * point) @ point
        downhill -= decays * point
        diagonal = curvature.diagonal() + decays
        while damping <= settings["max_damping"]:
            np.fill_diagonal(curvature, diagonal + damping)
            with contextlib.suppress(np.linalg.LinAlgError):
                moved = (point + np.linalg.solve(curvature, downhill)).astype(point.dtype)
                loss = self._run.attempt(moved, False)[0]
                if loss + 0.5 * (decays * moved) @ moved < objective:
                    damping = max(damping * settings["decrease"], _SMALLEST_DAMPING)
                    return _memo(moved, loss, damping, decay)
            damping *= settings["increase"]
        return None


def _strips(size: int) -> list[slice]:
    return [slice(start, start + _TILE) for start in range(0, size, _TILE)]


def _trace_of_inverse(matrix: Array, shift: float) -> float:
    """Of matrix + shift * I = LL'. It is |inverse of L|^2, much cheaper than the eigenvalues."""
    shifted = matrix.copy()
    np.fill_diagonal(shifted, matrix.diagonal() + shift)
    lower = np.linalg.cholesky(shifted)
    # NumPy cannot invert a triangle as such. Each strip of the inverse needs only those above it.
    for strip in _strips(len(lower)):
        above = slice(strip.start)
        lower[strip, strip] = np.linalg.inv(lower[strip, strip])
        lower[strip, above] = -lower[strip, strip] @ lower[strip, above] @ lower[above, above]
    return float(np.vdot(lower, lower))


def _memo(point: Array, loss: float, damping: float, decay: float) -> Memo:
    figures = {"loss": loss, "damping": damping, "decay": decay}
    return {"point": point} | {name: np.array(value) for name, value in figures.items()}
