"""One call of `train`: its slices of iterations, and the bookkeeping before and after them."""

import math
import time
from typing import TYPE_CHECKING

from bpcore._reports import History, Result
from bpcore._trainers.stop_rules import StopRules
from bpcore._trainers.validation import Validation

if TYPE_CHECKING:
    from bpcore._trainers.base import Trainer

# Native calls end about this often, so that Python can see signals, clocks and progress bars.
SLICE_SECONDS = 0.04

_GOALS = ("tolerance", "target_error")
# A network that met its goal keeps the weights that met it, and one that diverged its last ones.
_KEEP_LAST_WEIGHTS = (*_GOALS, "diverged")


class Call:
    """Building one checks the validation set and changes nothing. Then come `start`, `advance`
    until it has stopped, `end` whatever has happened, and `result`.

    A sweep makes one for each of thousands of networks, so its steps are kept short.
    """

    def __init__(self, trainer: "Trainer", rules: StopRules) -> None:
        self.trainer, self.rules, self.run = trainer, rules, trainer._run
        self._validation = Validation(trainer, rules.validation) if rules.validation else None
        self._first = self.run.iterations
        self.seconds = 0.0

    @property
    def iterations(self) -> int:
        return self.run.iterations - self._first

    def start(self) -> None:
        rules, validation = self.rules, self._validation
        self._started = time.monotonic()
        if validation is not None:
            validation.start(rules.patience)
        self.run.begin(
            rules.max_iterations,
            rules.tolerance,
            rules.target_error,
            None if validation is None else validation.patterns,
            rules.patience,
            True,
        )

    def advance(self) -> bool:
        """Run one slice of iterations, and return whether the call has stopped."""
        run, rules, before = self.run, self.rules, self.run.iterations
        if run.stop_reason is None:
            seconds = min(SLICE_SECONDS, rules.max_seconds - self.seconds)
            slice_length = rules.max_iterations if rules.callback is None else 1
            self.trainer._advance(slice_length, seconds)
        if rules.callback is not None and run.iterations > before:
            wants_stop = rules.callback(self.trainer)
            if run.stop_reason in _GOALS and run.goal_met() is None:  # it has edited the weights
                run.stop_reason = (
                    "max_iterations" if self.iterations == rules.max_iterations else None
                )
            if wants_stop and run.stop_reason in (None, "max_iterations"):
                run.stop_reason = "callback"
        return self.clock(time.monotonic() - self._started)

    def clock(self, seconds: float) -> bool:
        """Note how long the call has run, and return whether it has stopped."""
        self.seconds = seconds
        if seconds >= self.rules.max_seconds and self.run.stop_reason is None:
            self.run.stop_reason = "max_seconds"
        return self.run.stop_reason is not None

    def end(self) -> None:
        self._reason = self.run.stop_reason
        self._recorded = self.run.finish()
        if self._validation is not None:
            self._validation.park()

    def result(self) -> Result:
        run, reason, validation = self.run, self._reason, self._validation
        assert reason is not None
        if self.rules.patience and reason not in _KEEP_LAST_WEIGHTS:
            self.trainer._network._parameters[:] = run.best
        iteration, error = run.iterations, run.error()
        last = {"iteration": iteration, "error": error}
        history = History(self._recorded, last)
        result = Result(iteration - self._first, error, reason, self.seconds, history)
        if validation is not None:
            progress = run.progress
            if result.iterations:
                loss = progress["validation_loss"]
                rms = math.sqrt(progress["validation_square"]) * self._recorded[3]
            else:
                loss, rms = validation.measure(self.trainer._network)
            last.update(validation_error=rms, validation_loss=loss)
            result.best_network = validation.best_network()
            result.best_iteration = int(progress["best_iteration"])
        return result
