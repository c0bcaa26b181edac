"""Trains one network under scikit-learn's schedules and stop rules."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import RandomState
from sklearn.model_selection import train_test_split

from bpcore import Network
from bpcore._arrays import Array
from bpcore.sklearn._data import Data, outputs
from bpcore.sklearn._design import Design
from bpcore.sklearn._settings import STOCHASTIC_SOLVERS, Settings
from bpcore.sklearn._solvers import BlockLBFGS, Solver

_SMALLEST_ADAPTIVE_RATE = 1e-6
_SMALLEST_LBFGS_GAIN = 2.2e-9  # SciPy's ftol
_COOLING = 10  # iterations


@dataclass
class Record:
    """What a network's training has left, for a later call to go on from. It holds no data."""

    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best_loss: float = math.inf
    best_score: float = -math.inf
    best_parameters: Array | None = None  # those of best_score
    waited: int = 0
    patterns_seen: int = 0
    iterations: int = 0  # of the latest call
    rate: float | None = None
    trainer_state: dict[str, Any] | None = None


class Training:
    """One call's work on one network. If it `resumes`, the solver's state carries on too."""

    def __init__(
        self,
        design: Design,
        parameters: Array,
        data: Data,
        settings: Settings,
        dtype: str,
        random: RandomState,
        record: Record,
        resumes: bool = False,
    ) -> None:
        self._design, self.settings, self.record = design, settings, record
        self._validation: Data | None = None
        if settings.early_stopping and settings.solver != "lbfgs":
            data, self._validation = _hold_out(design, data, settings.validation_fraction, random)
        self._patterns = data.patterns
        self.network = design.trainee(parameters, dtype)
        self._solver = Solver(design, self.network, data, settings, int(random.randint(2**31 - 1)))
        state, trainer = record.trainer_state, self._solver.trainer
        self._rate, self._last_iteration = settings.learning_rate_init, settings.max_iter
        if resumes and state and record.rate and state["method"] == type(trainer).__name__:
            trainer._load_state(state)
            if settings.solver == "sgd" and settings.learning_rate != "constant":
                self._set_rate(record.rate)

    def run(self) -> bool:
        """Return whether a stop rule was met within the limits on the work."""
        record, settings, solver = self.record, self.settings, self._solver
        record.iterations = 0
        converged = self._lbfgs_converged if settings.solver == "lbfgs" else self._converged
        while record.iterations < settings.max_iter and not self._out_of_evaluations():
            loss = solver.iterate()
            if loss is None:
                if not record.iterations:
                    record.losses.append(solver.present_loss())
                return True
            record.iterations += 1
            record.patterns_seen += self._patterns
            record.losses.append(loss)
            if settings.verbose:
                print(f"Iteration {record.iterations}, loss = {loss:.8f}")
            if converged(loss):
                return True
        return False

    def finish(self) -> Array:
        """Return the parameters to keep, and leave the solver's state in the record."""
        record = self.record
        record.rate, record.trainer_state = self._rate, None
        if self._validation is not None and record.best_parameters is not None:
            return record.best_parameters
        if self.settings.solver in STOCHASTIC_SOLVERS and self.settings.learning_rate != "linear":
            record.trainer_state = self._solver.trainer._state()
        return self._design.learned_by(self.network)

    def _out_of_evaluations(self) -> bool:
        trainer = self._solver.trainer
        return isinstance(trainer, BlockLBFGS) and trainer.evaluations > self.settings.max_fun

    def _lbfgs_converged(self, loss: float) -> bool:
        record = self.record
        record.best_loss = min(record.best_loss, loss)
        gain = record.losses[-2] - loss if record.iterations > 1 else math.inf
        flat = self._solver.steepest_slope() <= self.settings.tol
        return flat or gain <= _SMALLEST_LBFGS_GAIN * max(loss, 1)

    def _converged(self, loss: float) -> bool:
        record, settings = self.record, self.settings
        if self._validation is None:
            improved = loss <= record.best_loss - settings.tol
            record.best_loss = min(record.best_loss, loss)
        else:
            improved = self._validate(self._validation)
        record.waited = 0 if improved else record.waited + 1
        stuck = record.waited > settings.n_iter_no_change
        if settings.learning_rate == "linear":
            return self._anneal(stuck)
        if settings.learning_rate == "invscaling" and settings.solver == "sgd":
            slowing = (record.patterns_seen + 1) ** settings.power_t
            self._set_rate(settings.learning_rate_init / slowing)
        return stuck and self._gives_up()

    def _anneal(self, stuck: bool) -> bool:
        """Bring the rate down to zero, and soon if stuck: to stop at a high one leaves noise."""
        if stuck:
            self._last_iteration = min(self._last_iteration, self.record.iterations + _COOLING)
        left = self._last_iteration - self.record.iterations
        if left:
            self._set_rate(self._rate * left / (left + 1))
        return not left

    def _gives_up(self) -> bool:
        """After too long without improvement, the adaptive schedule lowers its rate instead."""
        settings = self.settings
        adapts = settings.learning_rate == "adaptive" and settings.solver == "sgd"
        stops = not adapts or self._rate <= _SMALLEST_ADAPTIVE_RATE
        if not stops:
            self._set_rate(self._rate / 5)
            self.record.waited = 0
        if settings.verbose:
            print(
                f"{'Training loss' if self._validation is None else 'Validation score'} did not "
                f"improve more than tol={settings.tol:f} for {settings.n_iter_no_change} "
                "consecutive epochs.",
                "Stopping." if stops else f"Setting learning rate to {self._rate:f}",
            )
        return stops

    def _set_rate(self, rate: float) -> None:
        self._rate = rate
        self._solver.set_rate(rate)

    def _validate(self, validation: Data) -> bool:
        """Score the network, and return whether it has improved by `tol`."""
        record = self.record
        score = _score(self._design, self.network, validation)
        record.scores.append(score)
        if self.settings.verbose:
            print(f"Validation score: {score:f}")
        improved = score >= record.best_score + self.settings.tol
        if score > record.best_score:
            record.best_score = score
            record.best_parameters = self._design.learned_by(self.network)
        return improved


def _hold_out(
    design: Design, data: Data, fraction: float, random: RandomState
) -> tuple[Data, Data]:
    binary = design.classifies and design.layers[-1] == 1
    training, validation = train_test_split(
        np.arange(data.patterns),
        random_state=random,
        test_size=fraction,
        stratify=data.Y[:, 0] if binary else None,
    )
    if len(validation) < 2:
        raise ValueError(
            f"The validation set is too small: validation_fraction={fraction} leaves "
            f"{len(validation)} of {data.patterns} samples, and it needs 2"
        )
    return data.take(training), data.take(validation)


def _score(design: Design, trainee: Network, data: Data) -> float:
    """Accuracy or R^2. The checks in `sklearn.metrics` would cost more than an iteration."""
    found = outputs(trainee, data.X)
    weights = np.ones(data.patterns) if data.weights is None else data.weights
    if design.output == "softmax":
        return float(weights @ (found.argmax(axis=1) == data.Y.argmax(axis=1)) / weights.sum())
    if design.output == "logistic":
        return float(weights @ ((found > 0.5) == data.Y).all(axis=1) / weights.sum())
    unexplained = weights @ (data.Y - found / design.unit) ** 2
    total = weights @ (data.Y - weights @ data.Y / weights.sum()) ** 2
    # A constant target scores 1 if it is met exactly, and otherwise 0.
    shares = np.divide(unexplained, total, out=np.sign(unexplained), where=total > 0)
    return 1 - float(shares.sum()) / len(shares)
