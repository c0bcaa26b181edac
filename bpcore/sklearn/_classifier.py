"""The classifier: labels, class weights and probabilities."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from bpcore._arrays import Array
from bpcore.sklearn._base import BaseMLP


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A multi-layer perceptron for binary, multi-class and multi-label targets.

    It takes the arguments of `sklearn.neural_network.MLPClassifier`, and has its attributes. By
    default `fit` standardises the inputs, cross-validates the penalty and picks the solver. Naming
    `solver`, `alpha` or an argument that only some solvers use gives scikit-learn's behaviour.

    Args:
        solver: "auto", "adam", "sgd", "lbfgs", "rprop", "quickprop", "lm" (Levenberg-Marquardt),
            "genetic" or "annealing".
        standardize: Whether `fit` standardises. With "auto", only the default fit does.
        shortcuts: None, "input-output" or "all", as for `bpcore.Network`.
        n_networks: How many networks to train and average.
        dtype: The precision of training. The fitted model has the precision of X.
        class_weight: None, "balanced", or a dictionary from class to weight.

    Attributes:
        model_: The fitted `bpcore.Network`, or `bpcore.Ensemble`.
        solver_, alpha_: What the latest fit used.
        coefs_, intercepts_, shortcut_coefs_: The first network's weights, in the units of X.
    """

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    class_weight: dict[Any, float] | str | None = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMLP._parameter_constraints,
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    @available_if(BaseMLP._has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Run one iteration over this data. The first call needs every class in `classes`."""
        if self.class_weight == "balanced":
            raise ValueError(
                "partial_fit cannot work out class_weight='balanced' from one batch: pass a "
                "dictionary, for example from sklearn.utils.compute_class_weight"
            )
        if not self.__sklearn_is_fitted__():
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self.classes_ = unique_labels(classes)
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(
                f"classes={classes!r} is not the same as on the last call, {self.classes_!r}"
            )
        return self._partial_fit(X, y, sample_weight)

    def _encode(self, y: Any, first: bool, incremental: bool) -> tuple[Array, str]:
        kind = type_of_target(y, input_name="y")
        if kind not in ("binary", "multiclass", "multilabel-indicator"):
            raise ValueError(
                f"Unknown label type: {kind}. y must be one column of classes, or several "
                "columns of zeros and ones"
            )
        found = np.unique(y) if y.ndim == 1 else np.arange(y.shape[1])
        if first and (y.ndim == 2 or not incremental):
            self.classes_ = found
        elif not set(found) <= set(self.classes_):
            raise ValueError(f"`y` has classes not in `self.classes_`: {found}, {self.classes_}")
        elif not incremental and len(found) != len(self.classes_):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {self.classes_}, `y` has {found}"
            )
        if y.ndim == 2:
            return (y > 0).astype(np.float32), "logistic"
        places = np.searchsorted(self.classes_, y)[:, None]
        if len(self.classes_) <= 2:
            return places.astype(np.float32), "logistic"
        return (places == np.arange(len(self.classes_))).astype(np.float32), "softmax"

    def _weigh(self, y: Any, weights: Array | None) -> Array | None:
        if self.class_weight is None:
            return weights
        if y.ndim == 2:
            raise ValueError("class_weight needs one column of classes, got a multi-label y")
        weights = np.ones(len(y)) if weights is None else weights
        places = np.searchsorted(self.classes_, y)
        if isinstance(self.class_weight, dict):
            # Checked against every class, since a batch may lack some.
            factors = compute_sample_weight(self.class_weight, self.classes_)
            if not ((factors >= 0) & np.isfinite(factors)).all():
                raise ValueError(
                    f"class_weight must be finite and not negative, got {self.class_weight}"
                )
        else:
            totals = np.bincount(places, weights)
            share = totals.sum() / max(np.count_nonzero(totals), 1)
            factors = np.divide(share, totals, out=np.zeros(len(totals)), where=totals > 0)
        weighted: Array = weights * factors[places]
        return weighted

    def predict(self, X: Any) -> Array:
        """Return each row's class or, for multi-label targets, its zeros and ones."""
        outputs = self._outputs(X)
        if self.out_activation_ == "softmax":
            places = outputs.argmax(axis=1)
        elif self.n_outputs_ == 1:
            places = (outputs[:, 0] > 0.5) * (len(self.classes_) - 1)
        else:
            return (outputs > 0.5).astype(int)
        labels: Array = self.classes_[places]
        return labels

    def predict_proba(self, X: Any) -> Array:
        """Return a probability for each of `classes_`."""
        outputs = self._outputs(X)
        return np.hstack([1 - outputs, outputs]) if self.n_outputs_ == 1 else outputs

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            logarithms: Array = np.log(self.predict_proba(X))
        return logarithms

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
