"""Real data sets, read from a folder that the caller supplies. The files are other people's.

proben1/<name>.dt       Prechelt's Proben1: seven key=value lines, then one row for each pattern
fann/<name>.train       FANN's format: three counts, then the numbers. <name>.test is optional
tables/<file>           the delimited tables of `_TABLES`, in their raw units
"""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_PROBEN1_HEADER_LINES = 7
_MISSING = "NA"
# File: its delimiter and its target column. A target of text holds classes.
_TABLES = {
    "airfoil_self_noise.dat": ("\t", "TARGET"),
    "concrete.csv": (",", "strength"),
    "penguins.csv": (",", "species"),
    "winequality-red.csv": (";", "quality"),
}


class Splits(NamedTuple):
    """The rows that the set's author chose for each part."""

    training: slice
    validation: slice
    test: slice


@dataclass(frozen=True)
class Dataset:
    """`y` holds labels 0..k-1 or real targets. It is one-dimensional unless there are several."""

    name: str
    source: str  # "proben1", "fann" or "tables"
    X: Array
    y: Array
    classification: bool
    splits: Splits | None = None

    @property
    def targets(self) -> Array:
        """`y` with one column for each output unit, so one for each class."""
        if self.classification:
            return np.equal.outer(self.y, np.arange(self.y.max() + 1)).astype(float)
        return self.y.reshape(len(self.y), -1)


def load(folder: str | Path) -> dict[str, Dataset]:
    """Every set in the folder, by name."""
    folder = Path(folder)
    tables = (folder / "tables" / name for name in _TABLES)
    found = [
        *map(_read_proben1, sorted(folder.glob("proben1/*.dt"))),
        *map(_read_fann, sorted(folder.glob("fann/*.train"))),
        *map(_read_table, filter(Path.exists, tables)),
    ]
    if not found:
        raise ValueError(f"{folder} holds no data: expected proben1/, fann/ or tables/ inside it")
    return {dataset.name: dataset for dataset in found}


def _read_proben1(path: Path) -> Dataset:
    lines = path.read_text().splitlines()
    pairs = (line.split("=") for line in lines[:_PROBEN1_HEADER_LINES])
    header = {key: int(value) for key, value in pairs}
    rows = np.loadtxt(lines[_PROBEN1_HEADER_LINES:])
    X, Y = np.hsplit(rows, [header["bool_in"] + header["real_in"]])
    training = header["training_examples"]
    seen = training + header["validation_examples"]
    splits = Splits(slice(0, training), slice(training, seen), slice(seen, len(rows)))
    return _from_targets(path, X, Y, splits)


def _read_fann(path: Path) -> Dataset:
    parts = []
    for file in filter(Path.exists, (path, path.with_suffix(".test"))):
        numbers = np.fromfile(file, sep=" ")
        patterns, inputs, outputs = numbers[:3].astype(int)
        parts.append(numbers[3:].reshape(patterns, inputs + outputs))
    X, Y = np.hsplit(np.concatenate(parts), [inputs])
    training = len(parts[0])
    splits = Splits(slice(0, training), slice(0, 0), slice(training, len(X)))
    return _from_targets(path, X, Y, splits if len(parts) > 1 else None)


def _from_targets(path: Path, X: Array, Y: Array, splits: Splits | None) -> Dataset:
    # A header cannot be trusted for this: hearta1 calls its real target boolean.
    classes = len(np.unique(Y)) == 2
    if Y.shape[1] == 1:
        y = _labels(Y[:, 0]) if classes else Y[:, 0]
    else:
        y = Y.argmax(axis=1) if classes else Y
    return Dataset(path.stem, path.parent.name, np.ascontiguousarray(X), y.copy(), classes, splits)


def _read_table(path: Path) -> Dataset:
    """Rows with a missing cell are dropped, and a column of text becomes one for each value."""
    delimiter, target = _TABLES[path.name]
    with path.open(newline="") as file:
        names, *rows = csv.reader(file, delimiter=delimiter)
    cells = np.array([row for row in rows if row and _MISSING not in row])
    columns = dict(zip(names, map(_numbers_if_possible, cells.T), strict=True))
    y = columns.pop(target)
    X = np.column_stack(
        [
            np.equal.outer(column, np.unique(column)) if _is_text(column) else column
            for column in columns.values()
        ]
    )
    return Dataset(path.stem, "tables", X, _labels(y) if _is_text(y) else y, _is_text(y))


def _numbers_if_possible(column: Array) -> Array:
    try:
        return column.astype(float)
    except ValueError:
        return column


def _is_text(column: Array) -> bool:
    return column.dtype.kind == "U"


def _labels(column: Array) -> Array:
    return np.unique(column, return_inverse=True)[1]
