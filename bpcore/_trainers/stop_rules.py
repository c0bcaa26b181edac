"""The checked arguments of `train` that decide when it ends."""

import math
from collections.abc import Callable
from typing import Any

from bpcore import _checks

NO_GOAL = -1.0


class StopRules:
    """`Trainer.train` describes the arguments."""

    def __init__(
        self,
        max_iterations: int,
        tolerance: float | None,
        target_error: float | None,
        max_seconds: float | None,
        validation: tuple[Any, ...] | None,
        patience: int | None,
        callback: Callable[[Any], object] | None,
    ) -> None:
        self.max_iterations = _checks.whole_number("max_iterations", max_iterations, 0, 2**63 - 1)
        self.tolerance, self.target_error, self.max_seconds = NO_GOAL, NO_GOAL, math.inf
        if tolerance is not None:
            self.tolerance = _checks.positive("tolerance", tolerance)
        if target_error is not None:
            self.target_error = _checks.number("target_error", target_error, at_least=0)
        if max_seconds is not None and not (type(max_seconds) is float and max_seconds == math.inf):
            self.max_seconds = _checks.positive("max_seconds", max_seconds)
        if validation is not None and not (
            isinstance(validation, tuple | list) and len(validation) in (2, 3)
        ):
            length = f" of length {len(validation)}" if isinstance(validation, tuple | list) else ""
            raise TypeError(
                "validation must be (X, Y) or (X, Y, sample_weight), got "
                f"{type(validation).__name__}{length}"
            )
        self.patience = 0 if patience is None else _checks.whole_number("patience", patience, 1)
        if self.patience and validation is None:
            raise ValueError("patience needs validation=(X, Y), got none")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, got {callback!r}")
        self.validation, self.callback = validation, callback
