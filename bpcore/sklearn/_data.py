"""Checked training data, and the dense blocks in which a sparse matrix reaches the kernels."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from bpcore import Ensemble, Network
from bpcore._arrays import Array

BLOCK_CELLS = 1 << 21
_MOST_TO_SORT = 1000


def _block_rows(X: Any, batch: int = 1) -> int:
    return batch * max(1, BLOCK_CELLS // (int(X.shape[1]) * batch))


def dense_if_small(X: Any) -> Any:
    return X.toarray() if issparse(X) and X.shape[0] <= _block_rows(X) else X


def outputs(model: Network | Ensemble, X: Any) -> Array:
    """The predictions for a dense or sparse X, with a column for each output."""
    if not issparse(X):
        return model.predict(X).reshape(len(X), -1)
    step = _block_rows(X)
    starts = range(0, X.shape[0], step)
    return np.concatenate([outputs(model, X[at : at + step].toarray()) for at in starts])


class Data(NamedTuple):
    """X is an array or a CSR matrix. Y has a column for each output. Weights are positive."""

    X: Any
    Y: Array
    weights: Array | None

    @property
    def patterns(self) -> int:
        return len(self.Y)

    @property
    def total_weight(self) -> float:
        return float(self.patterns if self.weights is None else self.weights.sum())

    @property
    def is_sparse(self) -> bool:
        return bool(issparse(self.X))

    def means(self, table: Array) -> Array:
        """Of each column of a table that has a row for each pattern."""
        means: Array = np.average(table, axis=0, weights=self.weights)
        return means

    def variances(self, table: Array) -> Array:
        return self.means(np.square(table - self.means(table), dtype=np.float64))

    def take(self, rows: Array) -> "Data":
        weights = None if self.weights is None else self.weights[rows]
        return Data(dense_if_small(self.X[rows]), self.Y[rows], weights)

    def packed(self, dtype: Any) -> "Data":
        """With dense rows in the form that the kernels read fastest, which may take a copy."""
        # A value that overflows stays as it is, for the core to refuse by name.
        with contextlib.suppress(FloatingPointError), np.errstate(over="raise"):
            if not self.is_sparse:
                return self._replace(X=np.ascontiguousarray(self.X, dtype))
        return self

    def canonical(self) -> "Data":
        """A small set with its whole weights written as repeated rows, and its rows sorted.

        Neither folds nor float32 rounding then depend on how the same set was written down.
        """
        data, weights = self, self.weights
        if self.total_weight > _MOST_TO_SORT or self.total_weight * self.X.shape[1] > BLOCK_CELLS:
            return self
        if weights is not None:
            if (weights % 1).any():
                return self
            rows = np.repeat(np.arange(self.patterns), weights.astype(int))
            data = self._replace(weights=None).take(rows)
        table = np.ascontiguousarray(np.hstack([data.X, data.Y]))
        return data.take(table.view(f"V{table[0].nbytes}")[:, 0].argsort())

    def blocks(self, batch: int = 1, order: Array | None = None) -> Iterator["Data"]:
        """Dense parts, each of whole batches but for the last. Dense data is its own one part."""
        if not self.is_sparse:
            yield self
            return
        rows = np.arange(self.patterns) if order is None else order
        step = _block_rows(self.X, batch)
        for start in range(0, self.patterns, step):
            block = self.take(rows[start : start + step])
            yield block._replace(X=block.X.toarray()) if block.is_sparse else block
