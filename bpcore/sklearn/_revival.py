"""Starts a default fit again if it has ended as a constant.

A narrow network's rectifiers can all die, and a penalty can pull a deep one down to zero weights.
A constant is the right fit for noise, though, so the data must show that it holds something more.
"""

from dataclasses import replace

from numpy.random import RandomState

from bpcore.sklearn import _automatic
from bpcore.sklearn._data import Data, outputs
from bpcore.sklearn._design import Design
from bpcore.sklearn._training import Record, Training

_LEAST_VARIANCE = 0.01  # of the predictions, as a share of the targets'
# Each attempt has new weights, and the penalty times one of these.
_WEAKENINGS = (1, 1, 1 / 3, 1 / 3, 0.1, 0.1, 0.1, 0.03, 0.03, 0.03, 0.01, 0.01)


def revive(
    training: Training,
    design: Design,
    data: Data,
    dtype: str,
    random: RandomState,
    max_iter: int | None,
) -> Training:
    """Return a new, finished training in place of a flat one, or else the one that was given."""
    if not _is_flat(training, design, data):
        return training
    if _automatic.looks_like_noise(design, data, dtype, random, max_iter):
        return training
    for factor in _WEAKENINGS:
        penalty = training.settings.alpha * factor
        settings = replace(training.settings, alpha=penalty, l2=penalty / data.patterns)
        if settings.verbose:
            print(f"The fit is a constant. Starting again from new weights, with alpha={penalty:g}")
        start = _automatic.starting_point(design, data, random)
        attempt = Training(design, start, data, settings, dtype, random, Record())
        attempt.run()
        if not _is_flat(attempt, design, data):
            return attempt
    return training


def _is_flat(training: Training, design: Design, data: Data) -> bool:
    found = data.variances(outputs(training.network, data.X) / design.unit)
    wanted = data.variances(data.Y)
    return bool(wanted.any() and (found <= _LEAST_VARIANCE * wanted)[wanted > 0].all())
