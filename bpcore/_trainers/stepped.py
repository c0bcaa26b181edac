"""The base of the methods that choose their steps in Python."""

import math
import time
from typing import Any

import numpy as np

from bpcore._arrays import Array
from bpcore._trainers.base import Trainer

Memo = dict[str, Array]


class SteppedTrainer(Trainer):
    """A step changes nothing: it returns a new memo, and the native driver commits the memo and the
    parameters together. So an interrupt at any point leaves a whole iteration behind.
    """

    _method = "external"

    @classmethod
    def _state_rows(cls, settings: dict[str, Any]) -> int:
        return 0

    def _initialise_state(self) -> None:
        # 1 for a weight and 0 for a bias, which `l2` leaves out.
        self._is_weight = np.ones(len(self._network._parameters))
        for span in self._network._topology.bias_spans.values():
            self._is_weight[span] = 0

    def _forget_data(self) -> None:
        self._run.memo = None

    def _first_memo(self, point: Array) -> Memo:
        """The state at a new starting point. Every memo has that "point" and its "loss"."""
        raise NotImplementedError

    def _step(self, memo: Memo) -> Memo | None:
        """Return the next state, whose point was the last one attempted, or None if stalled."""
        raise NotImplementedError

    def _advance(self, iterations: int, seconds: float) -> bool:
        run, parameters = self._run, self._network._parameters
        deadline = time.monotonic() + seconds
        for _ in range(iterations):
            memo = run.memo
            # A trial point may overflow. It then fails to lower the objective, like any bad one.
            with np.errstate(all="ignore"):
                if memo is None or not np.array_equal(memo["point"], parameters):
                    memo = self._first_memo(parameters.copy())
                # A saturated unit can hide an infinite weight from the loss.
                finite = math.isfinite(memo["loss"]) and np.isfinite(parameters).all()
                memo = self._step(memo) if finite else None
            if memo is None:
                run.stop_reason = (run.goal_met() or "stalled") if finite else "diverged"
            if memo is None or run.advance(1, 0, memo=memo) or time.monotonic() >= deadline:
                break
        return run.stop_reason is not None
