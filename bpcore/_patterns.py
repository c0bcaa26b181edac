"""Checks inputs, targets and sample weights against a network, once, at the door."""

import math
from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np

from bpcore import _checks
from bpcore._arrays import Array, Names, as_floats, chunks, column_names, describe_place, plain
from bpcore._kernels import kernels
from bpcore._scaling import Scaling, Survey
from bpcore._topology import Topology

MAX_PATTERNS = 2**32 - 1
LOSSES = ("squared", "cross_entropy")

_LARGEST = {"float32": float(np.finfo(np.float32).max), "float64": float(np.finfo(np.float64).max)}
_WEIGHT_RANGE = (1e-20, 1e20)
_REACH = {
    "sigmoid": (0, 1),
    "softmax": (0, 1),
    "tanh": (-1, 1),
    "softsign": (-1, 1),
    "relu": (0, math.inf),
}
_ROUNDING = 1e-6  # a min-max scaler can overshoot its range by this much


def choose_loss(topology: Topology, loss: str | None) -> str:
    output = topology.activations[-1]
    if loss is None:
        return "cross_entropy" if output == "softmax" else "squared"
    if _checks.choice("loss", loss, LOSSES) != "squared" and output not in ("sigmoid", "softmax"):
        raise ValueError(f"loss='cross_entropy' needs a sigmoid or softmax output, got {output!r}")
    return loss


def as_table(name: str, value: Any, columns: int, role: str) -> Array:
    """Return a two-dimensional array with a row for each pattern."""
    array = as_floats(name, value)
    table = array[:, None] if array.ndim == 1 and columns == 1 else array
    if array.size == 0 and len(array) == 0:
        raise ValueError(f"{name} has no patterns: its shape is {array.shape}")
    if table.ndim != 2 or table.shape[1] != columns:
        role = role.removesuffix("s") if columns == 1 else role
        raise ValueError(
            f"{name} has shape {array.shape}, but the network has {columns} {role}: "
            f"expected (patterns, {columns})"
        )
    if len(table) > MAX_PATTERNS:
        raise ValueError(f"{name} has {len(table):,} patterns; the limit is {MAX_PATTERNS:,}")
    return table


def _as_targets(name: str, value: Any) -> Array:
    try:
        return as_floats(name, value)
    except TypeError as error:
        if "holds text" not in str(error):
            raise
        raise TypeError(
            f"{error}. Number the classes, as numpy.unique({name[-1]}, return_inverse=True) does"
        ) from None


def refuse_values(
    name: str,
    table: Array,
    names: Names,
    scaling: Scaling | None,
    precision: str,
    weights: Array | None = None,
) -> NoReturn:
    """Find the cell that a fast check has tripped on, and say what is wrong with it."""
    for start, rows in chunks(table):
        with np.errstate(all="ignore"):
            scaled = rows if scaling is None else (rows - scaling.mean) / scaling.scale
            bad = ~np.isfinite(scaled.astype(precision))
        if weights is not None:
            bad &= weights[start : start + len(rows)] > 0
        for row, column in np.argwhere(bad)[:1]:
            value, place = rows[row, column], describe_place((start + row, column), names)
            if not np.isfinite(value):
                found = "NaN" if np.isnan(value) else "infinity"
                raise ValueError(f"{name} has {found} at {place}, but must be finite")
            raise ValueError(
                f"{name} has {value:g} at {place}, which is too large for {precision}"
                + (" even after scaling" if scaling else "")
                + ": rescale the column"
                + (", or use dtype='float64'" if precision == "float32" else "")
            )
    raise ValueError(f"{name} has values too large to add up in float64: rescale it")


class Patterns:
    """Inputs, targets and sample weights of matching shapes. Float arrays are borrowed.

    Patterns of weight zero stay in the arrays, and `rows` lists the others.
    """

    def __init__(
        self, topology: Topology, X: Any, Y: Any, sample_weight: Any = None, prefix: str = ""
    ) -> None:
        self.prefix = prefix
        self.input_names, self.target_names = column_names(X), column_names(Y)
        self.inputs = as_table(prefix + "X", X, topology.sizes[0], "inputs")
        targets, units = _as_targets(prefix + "Y", Y), topology.sizes[-1]
        self.flat = targets.ndim == 1 and units == 1
        self.labels = topology.activations[-1] == "softmax" and targets.shape[1:] in ((), (1,))
        if targets.ndim == 1 and units > 1 and not self.labels:
            raise ValueError(
                f"{prefix}Y has shape {targets.shape}, but the network has {units} outputs: "
                f"expected (patterns, {units}). For class labels, use output='softmax'"
            )
        self.targets = as_table(prefix + "Y", targets, 1 if self.labels else units, "outputs")
        if len(self.targets) != len(self.inputs):
            raise ValueError(
                f"{prefix}X has {len(self.inputs)} patterns but {prefix}Y has {len(self.targets)}: "
                "they must match"
            )
        self.weights: Array | None = None
        self.rows: Array | None = None
        self.count = len(self.inputs)
        self.total_weight = float(self.count)
        if sample_weight is not None:
            self._weigh(prefix + "sample_weight", sample_weight)
        self.target_survey = self._survey("Y", self.targets, self.target_names)
        self._input_survey: Survey | None = None
        self._fingerprint: str | None = None
        if self.labels:
            self.target_names = None
            self._check_labels(units, whole=isinstance(Y, np.ndarray) and Y.dtype.kind in "biu")

    def _weigh(self, name: str, sample_weight: Any) -> None:
        weights = as_floats(name, sample_weight)
        if weights.shape != (self.count,):
            raise ValueError(
                f"{name} has shape {weights.shape}, but needs one value for each pattern: "
                f"expected ({self.count},)"
            )
        lowest, highest = _WEIGHT_RANGE
        kept = (weights >= lowest) & (weights <= highest)
        for row in np.flatnonzero(~kept & (weights != 0))[:1]:
            raise ValueError(
                f"{name} has {weights[row]:g} at row {row}, but must be finite and not "
                f"negative: zero, or from {lowest:g} to {highest:g}"
            )
        if not kept.any():
            raise ValueError(f"{name} is all zero, which leaves no patterns")
        if not kept.all():
            self.rows = np.flatnonzero(kept).astype(np.uint32)
            self.count = len(self.rows)
        self.weights = weights[:, None]
        self.total_weight = float(weights[kept].astype(np.float64, copy=False).sum())

    def _survey(self, name: str, table: Array, names: Names) -> Survey:
        survey = Survey(
            *kernels("float64").survey(table, self.weights, self.rows, self.total_weight)
        )
        if not all(map(math.isfinite, survey.mean)):
            refuse_values(self.prefix + name, table, names, None, "float64", self.weights)
        return survey

    @property
    def input_survey(self) -> Survey:
        if self._input_survey is None:
            self._input_survey = self._survey("X", self.inputs, self.input_names)
        return self._input_survey

    def _first_target_row(self, is_bad: Any) -> int | None:
        """The first pattern that counts, and for which `is_bad(rows of targets)` is true."""
        for start, rows in chunks(self.targets):
            with np.errstate(invalid="ignore"):
                bad = is_bad(rows)
            if self.weights is not None:
                bad &= self.weights[start : start + len(rows), 0] > 0
            if bad.any():
                return start + int(bad.argmax())
        return None

    def _check_labels(self, classes: int, whole: bool) -> None:
        if whole and 0 <= self.target_survey.lowest[0] <= self.target_survey.highest[0] < classes:
            return
        row = self._first_target_row(
            lambda rows: rows[:, 0] != rows[:, 0].round().clip(0, classes - 1)
        )
        if row is not None:
            raise ValueError(
                f"{self.prefix}Y has the label {self.targets[row, 0]:g} at row {row}, but a "
                f"softmax output of {classes} units needs whole numbers from 0 to {classes - 1}"
            )

    def check_reach(self, output: str) -> None:
        """Refuse targets that the output activation can never give."""
        if self.labels or output not in _REACH:
            return
        low, high = _REACH[output]
        lowest, highest = min(self.target_survey.lowest), max(self.target_survey.highest)
        if lowest < low - _ROUNDING or highest > high + _ROUNDING:
            raise ValueError(
                f"{self.prefix}Y runs from {lowest:g} to {highest:g}, but a {output} output only "
                f"reaches from {low} to {high}: use output='linear', or rescale Y"
            )
        if output == "softmax":
            row = self._first_target_row(lambda rows: abs(rows.sum(axis=1) - 1) > 1e-3)
            if row is not None:
                raise ValueError(
                    f"row {row} of {self.prefix}Y sums to {self.targets[row].sum():g}, but softmax "
                    "outputs sum to 1: use output='sigmoid' for labels that are not exclusive"
                )

    def check_size(self, inputs: Scaling | None, targets: Scaling | None, precision: str) -> None:
        """Refuse values that a network with these scalings could not hold."""
        if self.input_survey.scaled(inputs).magnitude() > _LARGEST[precision]:
            self.refuse_inputs(inputs, precision)
        self.check_target_size(targets, precision)

    def check_target_size(self, scaling: Scaling | None, precision: str) -> None:
        if self.target_survey.scaled(scaling).magnitude() > _LARGEST[precision]:
            name = self.prefix + "Y"
            refuse_values(name, self.targets, self.target_names, scaling, precision, self.weights)

    def refuse_inputs(self, scaling: Scaling | None, precision: str) -> NoReturn:
        name = self.prefix + "X"
        refuse_values(name, self.inputs, self.input_names, scaling, precision, self.weights)

    def are_classes(self) -> bool:
        """Whether the targets are labels, one-hot rows, or one column of zeros and ones."""
        if self.labels or not set(self.target_survey.lowest + self.target_survey.highest) <= {0, 1}:
            return self.labels

        def is_no_class(rows: Array) -> Any:
            fractional = (rows * (1 - rows)).any(axis=1)
            return fractional if rows.shape[1] == 1 else fractional | (rows.sum(axis=1) != 1)

        return self._first_target_row(is_no_class) is None

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, plain(value) if isinstance(value, np.ndarray) else value)

    def fingerprint(self) -> str:
        """A hash of the values, whatever their dtype or order in memory."""
        import hashlib

        if self._fingerprint is None:
            digest = hashlib.sha256()
            for table in (self.inputs, self.targets, self.weights):
                if table is None:
                    continue
                digest.update(repr(table.shape).encode())
                for _, rows in chunks(table):
                    digest.update(np.ascontiguousarray(rows, "<f8").data)
            self._fingerprint = digest.hexdigest()
        return self._fingerprint


def data_keys(sets: list[Patterns]) -> list[Hashable]:
    """A key for each set of patterns, equal for those that have equal values."""
    locate = kernels("float64").memory_key
    numbers: dict[Hashable, int] = {}
    keys: list[Hashable] = []
    for patterns in sets:
        weights = None if patterns.weights is None else locate(patterns.weights)
        memory = (locate(patterns.inputs), locate(patterns.targets), weights)
        keys.append(numbers.setdefault(memory, len(numbers)))
    if len(numbers) == 1:
        return keys  # the usual sweep, which needs no pass over the values
    hashes = {key: each.fingerprint() for key, each in dict(zip(keys, sets, strict=True)).items()}
    return [hashes[key] for key in keys]
