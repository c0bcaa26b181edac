"""The default fit: it chooses the penalty, a scale for each input and the solver from the data.

Short runs of Adam on cross-validation folds compare the candidates. The run that counts then gets
every pattern, so small sets lose nothing to validation.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from bpcore._arrays import Array
from bpcore._scaling import frozen_scaling
from bpcore.sklearn._data import Data, outputs
from bpcore.sklearn._design import Design
from bpcore.sklearn._settings import Settings
from bpcore.sklearn._training import Record, Training

# A penalty here is l2 times the number of patterns. That is a prior on the weights, so what suits
# a fold or a subsample suits the whole set.
_PENALTY_STEP = 3
_PENALTY_RANGE = (0.01, 1000)
_FIRST_PENALTY_FOR_CLASSES = 2 / 3
_FIRST_PENALTY_FOR_VALUES = 9.0
_WEAK_PENALTY = 0.02
# The share of the validation error by which a candidate must win. For classes a small gain is
# mostly in the calibration, and says little about the decisions.
_LEAST_GAIN_FOR_CLASSES = 0.03
_LEAST_GAIN_FOR_VALUES = 0.01
_FLAT = 0.003  # a step that gains less ends the walk

_FOLDS = 4
_FEWEST_TO_SEARCH = 20
_MOST_TO_SEARCH = 10_000
_ENOUGH_TO_VALIDATE = 800

_TRIAL_ITERATIONS = 40
_TRIAL_RATE = 0.02
_PATIENT_FACTOR = 5
_FINAL_ITERATIONS = (100, 500)
_FINAL_UPDATES = 8000
_FINAL_RATE_FOR_CLASSES = 0.005
_FINAL_RATE_FOR_VALUES = 0.01
_SMALL_NETWORK = 3000  # parameters
_MOST_WORK_FOR_LBFGS = 50_000  # patterns times parameters
_MOST_WORK_FOR_PATIENCE = 500_000
_FEW_PATTERNS = 100
_EASY_WEIGHTS = 100_000
_LEAST_RELEVANCE = 0.02


def prepare(data: Data) -> Data:
    """The penalties assume weights whose mean is 1."""
    data = data.canonical()
    return (
        data if data.weights is None else data._replace(weights=data.weights / data.weights.mean())
    )


def starting_point(design: Design, data: Data, random: RandomState) -> Array:
    """Initial parameters. Counts cannot be standardised, so their output starts at their mean."""
    # With scikit-learn's weights a signal fades in each logistic layer, and a deep network starts
    # flat. So it starts as the function that one of tanh units would.
    is_logistic = "sigmoid" in design.topology.activations[:-1]
    drawn_for = replace(design, activation="tanh") if is_logistic else design
    parameters = drawn_for.initial_parameters(random)
    if design.output == "exp":
        means = data.means(data.Y)
        parameters[-len(means) :] = np.log(np.maximum(means, 1e-6))
    if is_logistic:
        _tanh_to_logistic(design, parameters)
    return parameters


def _tanh_to_logistic(design: Design, parameters: Array) -> None:
    """Keep the function as the hidden units change: tanh(x) = 2 logistic(2x) - 1."""
    matrices, biases = design.topology.split(parameters)
    last = len(design.layers) - 1
    for (source, target), matrix in matrices.items():
        if source:
            biases[target] -= matrix.sum(axis=0)
            matrix *= 2
        if target < last:
            matrix *= 2
    for layer in range(1, last):
        biases[layer] *= 2


def penalty_unit(design: Design, data: Data) -> float:
    """Counts cannot be standardised. Their loss goes with variance / mean, so the penalty does."""
    if design.output != "exp":
        return 1
    means, variances = data.means(data.Y), data.variances(data.Y)
    return float(np.divide(variances, means, out=variances, where=means > 0).mean()) or 1


def final_settings(design: Design, data: Data, penalty: float) -> Settings:
    patterns = data.patterns
    if _work(design, patterns) <= _MOST_WORK_FOR_LBFGS:
        return Settings(solver="lbfgs", l2=penalty / patterns, tol=1e-5)
    # Only a weak penalty leaves detail that takes long to fit.
    is_weak = penalty < 2 * penalty_unit(design, data)
    wanted = _FINAL_UPDATES * _batch_size(patterns) / patterns if is_weak else 0
    iterations = _effort(design) * np.clip(wanted, *_FINAL_ITERATIONS)
    rate = _FINAL_RATE_FOR_CLASSES if design.classifies else _FINAL_RATE_FOR_VALUES
    return _annealed_adam(patterns, penalty, rate, round(iterations))


def _annealed_adam(patterns: int, penalty: float, rate: float, iterations: int) -> Settings:
    return Settings(
        l2=penalty / patterns,
        batch_size=_batch_size(patterns),
        learning_rate="linear",
        learning_rate_init=rate,
        max_iter=iterations,
        n_iter_no_change=math.inf,
    )


def _batch_size(patterns: int) -> int:
    """Eight updates in an iteration for a small set, and about a hundred for a large one."""
    return max(16, min(patterns // 8, 64), min(patterns // 128, 256))


def _work(design: Design, patterns: int) -> int:
    return patterns * design.topology.parameter_count


def _effort(design: Design) -> float:
    """A larger network fits in fewer iterations, and each of them costs more."""
    return min(max(math.sqrt(_SMALL_NETWORK / design.topology.parameter_count), 0.2), 1)


def choose(
    design: Design, data: Data, dtype: str, random: RandomState, max_iter: int | None
) -> tuple[Design, float]:
    """Return the design with its final input scales, and the penalty in its `penalty_unit`."""
    if data.patterns < _FEWEST_TO_SEARCH:
        return design, _WEAK_PENALTY
    search = _Search(design, data, dtype, random, max_iter)
    plain = search.best_penalty(design)
    if search.is_at_chance(plain):
        # A penalty can flatten a network, and parity looks like noise to a short run.
        affordable = (
            _work(design, data.patterns) <= _MOST_WORK_FOR_PATIENCE
            or data.patterns <= _FEW_PATTERNS
        )
        weak = search.trial(plain.designs, _WEAK_PENALTY, _PATIENT_FACTOR if affordable else 1)
        if weak.beats(plain):
            return design, weak.penalty if affordable else search.walk(weak).penalty
    if design.input_scaling is None:
        return design, plain.penalty
    # Each fold is rescaled by what it learned itself, so its validation patterns stay unseen.
    focused = search.trial([_focus(design, usage) for usage in plain.usage], plain.penalty)
    if not focused.beats(plain):
        return design, plain.penalty
    return _focus(design, np.mean(plain.usage, axis=0)), search.walk(focused).penalty


def looks_like_noise(
    design: Design, data: Data, dtype: str, random: RandomState, max_iter: int | None
) -> bool:
    """Whether there are enough patterns for folds, and an easy network finds nothing in them."""
    if data.patterns < _FEWEST_TO_SEARCH:
        return False
    inputs, units = design.layers[0], int(np.clip(_EASY_WEIGHTS // design.layers[0], 4, 100))
    layers = (inputs, units, design.layers[-1])
    easy = replace(design, layers=layers, activation="relu", shortcuts=None)
    search = _Search(easy, data, dtype, random, max_iter)
    return search.is_at_chance(search.best_penalty(easy))


def _focus(design: Design, usage: Array) -> Design:
    """Shrink the inputs that a network made little use of, so that their weights cost more.

    This is one round of automatic relevance determination (MacKay 1994).
    """
    assert design.input_scaling is not None
    if not usage.any():
        return design
    mean, scale = design.input_scaling
    relevance = np.maximum(np.sqrt(usage / usage.mean()), _LEAST_RELEVANCE)
    return replace(design, input_scaling=frozen_scaling(mean, scale / relevance))


def _errors(design: Design, predictions: Array, data: Data) -> Array:
    """Squared error serves classes too: a few confident mistakes would rule a log loss."""
    misses = np.subtract(predictions, data.Y, dtype=np.float64)
    if design.target_scaling:
        misses /= design.target_scaling.scale
    errors: Array = (misses**2).sum(axis=1)
    return errors if data.weights is None else errors * data.weights


class _Trial(NamedTuple):
    designs: list[Design]  # one for each fold
    penalty: float
    errors: Array  # the weighted squared error of each validation pattern
    usage: list[Array]  # for each fold, the summed squares of the weights that leave each input

    def beats(self, other: "_Trial") -> bool:
        """Whether it is better by more than chance: one standard error of the paired difference."""
        gains = other.errors - self.errors
        noise = gains.std() / math.sqrt(len(gains))
        least = _LEAST_GAIN_FOR_CLASSES if self.designs[0].classifies else _LEAST_GAIN_FOR_VALUES
        return bool(gains.mean() > max(noise, least * other.errors.mean()))


class _Search:
    def __init__(
        self, design: Design, data: Data, dtype: str, random: RandomState, max_iter: int | None
    ) -> None:
        rows = random.permutation(data.patterns)[:_MOST_TO_SEARCH]
        count = min(_FOLDS, math.ceil(_FOLDS * _ENOUGH_TO_VALIDATE / len(rows)))
        places = np.arange(len(rows)) % _FOLDS
        self.folds = [
            (data.take(rows[places != fold]), data.take(rows[places == fold]))
            for fold in range(count)
        ]
        # Every candidate starts from the same weights, which takes that noise out of comparisons.
        self._starts = [starting_point(design, data, random) for _ in self.folds]
        self._iterations, self._max_iter = round(_TRIAL_ITERATIONS * _effort(design)), max_iter
        self._dtype, self._random, self._unit = dtype, random, penalty_unit(design, data)

    def trial(self, designs: list[Design], penalty: float, length: int = 1) -> _Trial:
        errors, usage, iterations = [], [], length * self._iterations
        iterations = min(iterations, self._max_iter or iterations)
        for design, start, (data, held) in zip(designs, self._starts, self.folds, strict=True):
            settings = _annealed_adam(data.patterns, penalty * self._unit, _TRIAL_RATE, iterations)
            training = Training(design, start, data, settings, self._dtype, self._random, Record())
            training.run()
            errors.append(_errors(design, outputs(training.network, held.X) / design.unit, held))
            links = training.network.weights.items()
            leaving = np.hstack([matrix for (source, _), matrix in links if source == 0])
            usage.append(np.square(leaving, dtype=np.float64).sum(axis=1))
        return _Trial(designs, penalty, np.concatenate(errors), usage)

    def is_at_chance(self, trial: _Trial) -> bool:
        """Whether it does little better than to predict the mean."""
        blind = [
            _errors(design, data.means(data.Y), held)
            for design, (data, held) in zip(trial.designs, self.folds, strict=True)
        ]
        return bool(trial.errors.mean() > 0.9 * np.concatenate(blind).mean())

    def best_penalty(self, design: Design) -> _Trial:
        first = _FIRST_PENALTY_FOR_CLASSES if design.classifies else _FIRST_PENALTY_FOR_VALUES
        # Zero weights are a local minimum under any penalty, and a deep network falls in easily.
        if len(design.layers) > 4:
            first /= _PENALTY_STEP**3
        return self.walk(self.trial([design] * len(self.folds), first))

    def walk(self, start: _Trial) -> _Trial:
        """Step the penalty down and then up, for as long as the validation error falls."""
        best, (lowest, highest) = start, _PENALTY_RANGE
        for factor in (1 / _PENALTY_STEP, _PENALTY_STEP):
            last = start
            while lowest <= last.penalty * factor <= highest:
                trial = self.trial(start.designs, last.penalty * factor)
                if trial.beats(best):
                    best = trial
                if not trial.errors.mean() < (1 - _FLAT) * last.errors.mean():
                    break
                last = trial
            if best is not start:
                break
        return best
