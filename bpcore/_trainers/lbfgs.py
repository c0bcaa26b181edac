"""Limited-memory BFGS (Nocedal 1980)."""

import math
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bpcore import _checks, _files
from bpcore._arrays import Array
from bpcore._kernels import kernels
from bpcore._network import Network
from bpcore._trainers.base import Common
from bpcore._trainers.stepped import Memo, SteppedTrainer

_SUFFICIENT_DECREASE = 1e-4
_FLATTENING = 0.9
_MAX_TRIALS = 25


class _Trial(NamedTuple):
    length: float
    objective: float
    slope: float  # along the search direction
    point: Array
    gradient: Array


class LBFGS(SteppedTrainer):
    """L-BFGS, a full-batch quasi-Newton method. One iteration is one accepted step.

    The direction is -H g, where H estimates the inverse Hessian from the last `memory` steps and
    their changes of gradient. The length meets the strong Wolfe conditions (1e-4 and 0.9). The run
    ends as "stalled" when not even the plain gradient leads to a lower objective.

    See `Trainer` for the keywords that every method takes.
    """

    _method = "external"

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        memory: int = 10,
        **common: Unpack[Common],
    ) -> None:
        self._settings = {"memory": _checks.whole_number("memory", memory, 1, 1000)}
        super().__init__(network, X, Y, **common)

    def _objective(self, point: Array) -> tuple[float, Array]:
        loss, gradient = self._run.attempt(point, True)
        loss /= self._patterns.total_weight
        gradient /= self._patterns.total_weight
        if l2 := self._settings["l2"]:
            weights = point * self._is_weight
            loss += 0.5 * l2 * _inner(weights, weights)
            gradient += l2 * weights
        return loss, gradient

    def _first_memo(self, point: Array) -> Memo:
        objective, gradient = self._objective(point)
        none = np.empty((0, len(point)))
        return _memo(point, objective, gradient, none, none)

    def _check_memo(self, memo: Memo) -> None:
        size, pairs = len(self._is_weight), len(memo["steps"])
        shapes = {"point": (size,), "loss": (), "gradient": (size,)}
        for name, shape in (shapes | dict.fromkeys(("steps", "changes"), (pairs, size))).items():
            _files.shaped(memo, name, *shape)

    def _step(self, memo: Memo) -> Memo | None:
        steps, changes = memo["steps"], memo["changes"]
        found = self._search(memo, steps, changes)
        if found is None and len(steps):
            steps = changes = steps[:0]
            found = self._search(memo, steps, changes)
        if found is None:
            return None
        step = np.subtract(found.point, memo["point"], dtype=np.float64)
        change = found.gradient - memo["gradient"]
        # A pair without positive curvature would make H indefinite.
        if _inner(step, change) > 1e-10 * _inner(change, change) > 0:
            oldest = max(0, len(steps) + 1 - self._settings["memory"])
            steps = np.concatenate([steps[oldest:], step[None]])
            changes = np.concatenate([changes[oldest:], change[None]])
        return _memo(found.point, found.objective, found.gradient, steps, changes)

    def _search(self, memo: Memo, steps: Array, changes: Array) -> _Trial | None:
        """Bracket a step length, then narrow the bracket (Nocedal and Wright, section 3.5)."""
        point, gradient = memo["point"], memo["gradient"]
        direction = kernels("float64").quasi_newton_direction(steps, changes, gradient)
        start = best = _Trial(0, float(memo["loss"]), _inner(gradient, direction), point, gradient)
        if not -math.inf < start.slope < 0:
            return None
        length = 1.0 if len(steps) else 1 / math.sqrt(-start.slope)
        bound: _Trial | None = None
        for _ in range(_MAX_TRIALS):
            moved = (point + length * direction).astype(point.dtype)
            objective, gradient = self._objective(moved)
            trial = _Trial(length, objective, _inner(gradient, direction), moved, gradient)
            enough = start.objective + _SUFFICIENT_DECREASE * length * start.slope
            if not (objective <= enough and objective < best.objective):
                bound = trial
            elif abs(trial.slope) <= -_FLATTENING * start.slope:
                return trial
            else:
                if trial.slope * ((bound.length if bound else math.inf) - best.length) >= 0:
                    bound = best
                best = trial
            length = 4 * length if bound is None else _interpolate(best, bound)
        if best is start:
            return None
        # At a rectifier's kink no length flattens the slope. Any decrease will do.
        self._run.attempt(best.point, False)
        return best


def _inner(a: Array, b: Array) -> float:
    return kernels("float64").inner(a, b)


def _memo(point: Array, objective: float, gradient: Array, steps: Array, changes: Array) -> Memo:
    loss = np.array(objective)
    return {"point": point, "loss": loss, "gradient": gradient, "steps": steps, "changes": changes}


def _interpolate(best: _Trial, bound: _Trial) -> float:
    """The minimum of the parabola that fits `best` and its slope and `bound`, kept well inside."""
    width = bound.length - best.length
    fall = -best.slope * width
    bend = bound.objective - best.objective + fall
    share = fall / (2 * bend) if 0 < bend < math.inf else 0
    return best.length + width * min(max(0.1, share), 0.9)
