"""The regressor, for squared error and Poisson deviance."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metaestimators import available_if

from bpcore._arrays import Array
from bpcore.sklearn._base import BaseMLP

_LARGEST_COUNT = 1e12  # see POISSON_UNIT


@dataclass(eq=False, repr=False)
class _LossFirst:
    """scikit-learn's first argument. A dataclass starts with the fields of its last base."""

    loss: str = "squared_error"


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP, _LossFirst):  # type: ignore[misc]
    """A multi-layer perceptron for one real target or several.

    It takes the arguments of `sklearn.neural_network.MLPRegressor`, and has its attributes. By
    default `fit` standardises the inputs and targets, cross-validates the penalty and picks the
    solver. Naming `solver`, `alpha` or an argument that only some solvers use gives scikit-learn's
    behaviour.

    `solver`, `standardize`, `shortcuts`, `n_networks`, `dtype` and the added attributes are as for
    `MLPClassifier`. With `loss="poisson"`, `model_` predicts the logarithm of the mean.
    """

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMLP._parameter_constraints,
        "loss": [StrOptions({"squared_error", "poisson"})],
    }

    @available_if(BaseMLP._has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Run one iteration over this data."""
        return self._partial_fit(X, y, sample_weight)

    def _encode(self, y: Any, first: bool, incremental: bool) -> tuple[Array, str]:
        Y = np.asarray(y, np.float64).reshape(len(y), -1)
        if self.loss == "squared_error":
            return Y, "identity"
        if self.solver == "lm":
            raise ValueError("solver='lm' needs loss='squared_error', got 'poisson'")
        if not 0 <= Y.min() <= Y.max() <= _LARGEST_COUNT:
            raise ValueError(
                f"loss='poisson' needs y from 0 to {_LARGEST_COUNT:g}, got values from "
                f"{Y.min():g} to {Y.max():g}"
            )
        return Y, "exp"

    def predict(self, X: Any) -> Array:
        """Return the predictions: shape (n,) for one target, and (n, targets) for several."""
        outputs = self._outputs(X)
        if self.out_activation_ == "exp":
            outputs = np.exp(outputs)
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
