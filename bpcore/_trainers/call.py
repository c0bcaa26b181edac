"""One call of `train`: its stop rules, and the bookkeeping before and after its iterations."""

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from bpcore import _checks
from bpcore._arrays import Array
from bpcore._network import Network
from bpcore._patterns import Patterns
from bpcore._reports import History, Result

if TYPE_CHECKING:
    from bpcore._kernels.interface import Team
    from bpcore._trainers.base import Trainer

# Native calls end about this often, so that Python can see signals, clocks and progress bars.
SLICE_SECONDS = 0.04
_NO_GOAL = -1.0


class StopRules:
    """The checked arguments of `train` that decide when it ends."""

    def __init__(
        self,
        max_iterations: int,
        *,
        tolerance: float | None = None,
        target_error: float | None = None,
        max_seconds: float | None = None,
        validation: tuple[Any, ...] | None = None,
        patience: int | None = None,
        callback: Callable[[Any], object] | None = None,
    ) -> None:
        self.max_iterations = _checks.whole_number("max_iterations", max_iterations, 0, 2**63 - 1)
        self.tolerance, self.target_error, self.max_seconds = _NO_GOAL, _NO_GOAL, math.inf
        if tolerance is not None:
            self.tolerance = _checks.positive("tolerance", tolerance)
        if target_error is not None:
            self.target_error = _checks.number("target_error", target_error, at_least=0)
        if max_seconds is not None and max_seconds != math.inf:
            self.max_seconds = _checks.positive("max_seconds", max_seconds)
        if validation is not None and not (
            isinstance(validation, tuple | list) and len(validation) in (2, 3)
        ):
            raise TypeError(
                "validation must be (X, Y) or (X, Y, sample_weight), got "
                f"{type(validation).__name__}"
            )
        self.patience = 0 if patience is None else _checks.whole_number("patience", patience, 1)
        if self.patience and validation is None:
            raise ValueError("patience needs validation=(X, Y), got none")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, got {callback!r}")
        self.validation, self.callback = validation, callback

    def validation_patterns(self, trainer: "Trainer") -> Patterns | None:
        if self.validation is None:
            return None
        X, Y, sample_weight = (*self.validation, None)[:3]
        patterns = trainer.network._read(X, Y, sample_weight, "validation ")
        if trainer._settings["loss"] == "cross_entropy":
            patterns.check_reach(trainer.network.output)
        trainer.network._check_size(patterns)
        return patterns


class Call:
    """Building one checks the validation set. Iterations run inside `with call:`.

    A call with the same validation set as the one before takes up that one's best weights and
    patience count, and the place where the method stood. So a run that is cut into several calls,
    or resumed from a file, equals the unbroken run.
    """

    def __init__(self, trainer: "Trainer", rules: StopRules) -> None:
        self.trainer, self.rules, self.run = trainer, rules, trainer._run
        patterns = rules.validation_patterns(trainer)
        self._validation = patterns and trainer.network._bind(patterns)
        self._first = self.run.iterations
        self._reason: str | None = None
        self.seconds = 0.0

    @property
    def iterations(self) -> int:
        return self.run.iterations - self._first

    def __enter__(self) -> None:
        rules = self.rules
        self._started = time.monotonic()
        if self._validation is not None:
            self._resume_validation()
        self.trainer._call = self
        self.run.begin(
            rules.max_iterations,
            rules.tolerance,
            rules.target_error,
            self._validation,
            rules.patience,
            True,
        )

    def _resume_validation(self) -> None:
        run, parked, parameters = self.run, self.trainer._parked, self.trainer.network._parameters
        if parked is None or not (
            (np.array_equal(parameters, parked) or np.array_equal(parameters, run.best))
            and math.isclose(self._best_loss_now(), run.progress["best_loss"], rel_tol=1e-4)
        ):
            run.progress |= {"best_loss": math.inf, "best_iteration": run.iterations, "waited": 0}
            run.best[:] = parameters
        elif 0 < self.rules.patience <= run.progress["waited"]:
            run.progress |= {"waited": 0}
        elif self.rules.patience:
            parameters[:] = parked

    def _best_network(self) -> Network:
        network = self.trainer.network.copy()
        network._parameters[:] = self.run.best
        return network

    def _best_loss_now(self) -> float:
        """It equals the stored loss only if the validation set is the same."""
        assert self._validation is not None
        loss = self.trainer._settings["loss"]
        figures = self._best_network()._native.measure(self._validation, loss, False, False)
        return math.nan if figures is None else figures[0]

    def advance(self, team: "Team | None" = None) -> bool:
        """Run one slice of iterations, and return whether the call has stopped."""
        run, rules, before = self.run, self.rules, self.run.iterations
        if run.stop_reason is None:
            seconds = min(SLICE_SECONDS, rules.max_seconds - self.seconds)
            self.trainer._advance(1 if rules.callback else rules.max_iterations, seconds, team)
        if rules.callback and run.iterations > before:
            wants_stop = rules.callback(self.trainer)
            if wants_stop and run.stop_reason in (None, "max_iterations"):
                run.stop_reason = "callback"
        return self.clock(time.monotonic() - self._started)

    def clock(self, seconds: float) -> bool:
        """Note how long the call has run, and return whether it has stopped."""
        self.seconds = seconds
        if seconds >= self.rules.max_seconds and self.run.stop_reason is None:
            self.run.stop_reason = "max_seconds"
        return self.run.stop_reason is not None

    def place(self) -> Array | None:
        """Where the method stands, for a later call with validation to go on from."""
        if self._validation is None:
            return self.trainer._parked
        return self.trainer.network._parameters.copy()

    def __exit__(self, *error: object) -> None:
        self._reason = self.run.stop_reason
        self.trainer._parked, self.trainer._call = self.place(), None
        self._recorded = self.run.finish()

    def result(self) -> Result:
        """Once the call has stopped and been left."""
        run, reason = self.run, self._reason
        assert reason is not None
        if self.rules.patience and reason not in ("tolerance", "target_error", "diverged"):
            self.trainer.network._parameters[:] = run.best
        last = {"iteration": run.iterations, "error": run.error()}
        history = History(self._recorded, last)
        result = Result(self.iterations, last["error"], reason, self.seconds, history)
        if self._validation is not None:
            progress, ran = run.progress, self.iterations > 0
            error = math.sqrt(progress["validation_square"]) * self._recorded[3]
            last["validation_error"] = error if ran else math.nan
            last["validation_loss"] = progress["validation_loss"] if ran else math.nan
            result.best_network = self._best_network()
            result.best_iteration = int(progress["best_iteration"])
        return result
