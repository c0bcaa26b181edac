"""What the two estimators share: their arguments, the course of a fit, and its attributes."""

import contextlib
import warnings
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn import neural_network
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, Options, StrOptions
from sklearn.utils.validation import (
    _check_sample_weight,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from bpcore import DivergenceError, Ensemble, Network, _checks
from bpcore._arrays import Array
from bpcore._topology import HIDDEN_ACTIVATIONS
from bpcore.sklearn import _automatic
from bpcore.sklearn._data import Data, dense_if_small, outputs
from bpcore.sklearn._design import Design
from bpcore.sklearn._revival import revive
from bpcore.sklearn._settings import SOLVERS, STOCHASTIC_SOLVERS, Settings
from bpcore.sklearn._training import Record, Training

_SETTINGS = [field.name for field in fields(Settings) if field.name != "l2"]
# Naming any other setting turns the automatic fit off.
_FOR_EVERY_SOLVER = {"max_iter", "tol", "verbose"}
_INPUT_CHECKS = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}
_NEGLIGIBLE_WEIGHT = 1e-15  # as a share of the largest


@dataclass(eq=False, repr=False)
class BaseMLP(BaseEstimator):  # type: ignore[misc]
    """A setting that is None or "auto" has not been named. `Settings` has its default."""

    _: KW_ONLY
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    solver: str = "auto"
    alpha: float | None = None
    batch_size: int | str = "auto"
    learning_rate: str | None = None
    learning_rate_init: float | None = None
    power_t: float | None = None
    max_iter: int | None = None
    shuffle: bool | None = None
    random_state: int | RandomState | None = None
    tol: float | None = None
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float | None = None
    nesterovs_momentum: bool | None = None
    early_stopping: bool | None = None
    validation_fraction: float | None = None
    beta_1: float | None = None
    beta_2: float | None = None
    epsilon: float | None = None
    n_iter_no_change: float | None = None
    max_fun: int | None = None
    standardize: bool | str = "auto"
    shortcuts: str | None = None
    n_networks: int = 1
    dtype: Any = "float32"

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **{
            name: [*rules, None] if name in _SETTINGS else rules
            for name, rules in neural_network.MLPClassifier._parameter_constraints.items()
        },
        "activation": [StrOptions({"identity", "logistic", *HIDDEN_ACTIVATIONS})],
        "solver": [StrOptions({"auto", *SOLVERS})],
        "standardize": ["boolean", StrOptions({"auto"})],
        "shortcuts": [StrOptions({"input-output", "all"}), None],
        "n_networks": [Interval(Integral, 1, None, closed="left")],
        "dtype": [StrOptions({"float32", "float64"}), Options(type, {np.float32, np.float64})],
    }

    # What each estimator defines.

    def _encode(self, y: Any, first: bool, incremental: bool) -> tuple[Array, str]:
        """Return the targets with a column for each output, and the output activation."""
        raise NotImplementedError

    def _weigh(self, y: Any, weights: Array | None) -> Array | None:
        return weights

    # Fitting.

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. X may be sparse, and y may have several columns."""
        self._validate_params()
        first = not (self.warm_start and self.__sklearn_is_fitted__())
        named = self._named_settings()
        automatic = named.keys() <= _FOR_EVERY_SOLVER
        random = check_random_state(self.random_state)
        if first and self.__sklearn_is_fitted__():
            # A fit that fails must not leave the old networks behind the new classes and columns.
            del self._networks
        data, design, dtype = self._read(X, y, sample_weight, first, incremental=False)
        settings = Settings(**named)
        if automatic:
            data = _automatic.prepare(data)
        elif settings.ignores_order(max(data.patterns, round(data.total_weight))):
            data = data.canonical()
        if first and (automatic if self.standardize == "auto" else self.standardize):
            design = design.standardized(data)
        if automatic:
            design, settings = self._choose(design, data, random, first)
        elif (settings.batch_size or 0) > data.patterns and settings.solver in STOCHASTIC_SOLVERS:
            warnings.warn(
                f"batch_size={settings.batch_size} is larger than the sample size, "
                f"{data.patterns}. It is going to be clipped",
                stacklevel=2,
            )
        converged = self._train(design, data, settings, dtype, random, first, resumes=False)
        if not (converged or automatic):
            warnings.warn(
                f"{settings.solver} reached the maximum iterations (max_iter={settings.max_iter}) "
                "or evaluations, and the optimization hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _has_partial_fit(self) -> bool:
        if self.solver not in ("auto", *STOCHASTIC_SOLVERS):
            raise AttributeError(f"partial_fit needs solver 'adam' or 'sgd', got {self.solver!r}")
        return True

    def _partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None) -> Self:
        self._validate_params()
        first, named = not self.__sklearn_is_fitted__(), self._named_settings()
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        if first and self.standardize != "auto" and self.standardize:
            raise ValueError(
                "standardize=True needs a call of fit first, since one batch cannot give the "
                "scaling: call fit on a fair sample, or scale the data yourself"
            )
        data, design, dtype = self._read(X, y, sample_weight, first, incremental=True)
        settings = replace(Settings(**named), max_iter=1)
        if not first and self.alpha is None:
            settings = replace(settings, alpha=self._settings.alpha, l2=self._settings.l2)
        random = check_random_state(self.random_state)
        self._train(design, data, settings, dtype, random, first, resumes=True)
        return self

    def _named_settings(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in _SETTINGS}
        return {name: value for name, value in values.items() if value not in (None, "auto")}

    def _read(
        self, X: Any, y: Any, sample_weight: Any, first: bool, incremental: bool
    ) -> tuple[Data, Design, str]:
        """Check the data. Return it, the design that suits it and the dtype of the fitted model."""
        sizes = self.hidden_layer_sizes
        hidden = [
            _checks.whole_number("a size in hidden_layer_sizes", size, 1)
            for size in (sizes if np.iterable(sizes) else [sizes])
        ]
        X, y = validate_data(self, X, y, multi_output=True, reset=first, **_INPUT_CHECKS)
        y = y.toarray() if hasattr(y, "toarray") else y
        if y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        Y, output = self._encode(y, first, incremental)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(
                sample_weight, X, dtype=np.float64, ensure_non_negative=True
            )
        data = Data(dense_if_small(X), Y, self._weigh(y, sample_weight))
        if data.weights is not None:
            kept = data.weights > _NEGLIGIBLE_WEIGHT * data.weights.max()
            if not kept.any():
                raise ValueError("every sample has weight zero, but at least one must count")
            data = data if kept.all() else data.take(np.flatnonzero(kept))
        design = Design((X.shape[1], *hidden, Y.shape[1]), self.activation, output, self.shortcuts)
        if first:
            return data, design, X.dtype.name
        unscaled = replace(self._design, input_scaling=None, target_scaling=None)
        if design != unscaled or self.n_networks != len(self._networks):
            raise ValueError(
                "warm_start and partial_fit cannot change the network: it was "
                f"{len(self._networks)} x {unscaled}, and would be {self.n_networks} x {design}"
            )
        return data, self._design, self._networks[0].dtype.name

    def _choose(
        self, design: Design, data: Data, random: RandomState, first: bool
    ) -> tuple[Design, Settings]:
        if first or self._settings.l2 is None:
            limit = self._trial_limit
            focused, penalty = _automatic.choose(design, data, self._precision, random, limit)
            penalty *= _automatic.penalty_unit(design, data)
            design = focused if first else design
        else:
            penalty = self._settings.alpha
        settings = _automatic.final_settings(design, data, penalty)
        max_iter = min(settings.max_iter, self.max_iter or settings.max_iter)
        settings = replace(settings, alpha=penalty, max_iter=max_iter, verbose=self.verbose)
        if self.tol is not None:
            settings = replace(settings, tol=self.tol, n_iter_no_change=Settings.n_iter_no_change)
        return design, settings

    @property
    def _trial_limit(self) -> int | None:
        """With warm_start, max_iter is only the length of one instalment."""
        limit: int | None = None if self.warm_start else self.max_iter
        return limit

    @property
    def _precision(self) -> str:
        return str(np.dtype(self.dtype).name)

    def _train(
        self,
        design: Design,
        data: Data,
        settings: Settings,
        dtype: str,
        random: RandomState,
        first: bool,
        resumes: bool,
    ) -> bool:
        """Train each network in turn and set the attributes. Return whether all converged."""
        records = [Record() for _ in range(self.n_networks)] if first else self._records
        if not first:
            starts = [network.parameters for network in self._current_networks()]
        elif settings.l2 is None:
            starts = [design.initial_parameters(random) for _ in records]
        else:
            starts = [_automatic.starting_point(design, data, random) for _ in records]
        learned, converged, reported = [], True, settings
        for place, (start, record) in enumerate(zip(starts, records, strict=True)):
            training = Training(
                design, start, data, settings, self._precision, random, record, resumes
            )
            try:
                converged &= training.run()
                if first and settings.l2 is not None:
                    limit = self._trial_limit
                    training = revive(training, design, data, self._precision, random, limit)
                    records[place] = training.record
                    reported = reported if place else training.settings
            except DivergenceError as error:
                raise ValueError(
                    "Solver produced non-finite parameter weights. The input data may contain "
                    "large values: pass standardize=True, or lower learning_rate_init."
                ) from error
            except KeyboardInterrupt:
                if not record.losses:
                    raise
                warnings.warn("Training interrupted by user.", stacklevel=3)
                learned.append(training.finish())
                learned += [] if first else starts[len(learned) :]
                break
            learned.append(training.finish())
        names = tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        self._design: Design = design
        self._settings: Settings = reported
        self._records: list[Record] = records[: len(learned)]
        self._networks: list[Network] = [design.network(each, dtype, names) for each in learned]
        self._publish()
        return converged

    # The fitted model.

    def _publish(self) -> None:
        design, record, network = self._design, self._records[0], self._networks[0]
        self._published = design.in_user_units(network.parameters).astype(network.dtype)
        matrices, biases = design.topology.split(self._published.copy())
        self.coefs_ = [matrices.pop((layer - 1, layer)) for layer in biases]
        self.shortcut_coefs_ = matrices
        self.intercepts_ = list(biases.values())
        self.n_layers_, self.n_outputs_ = len(design.layers), design.layers[-1]
        self.out_activation_ = design.output
        self.solver_, self.alpha_ = self._settings.solver, self._settings.alpha
        self.n_iter_, self.t_ = record.iterations, record.patterns_seen
        self.loss_curve_, self.loss_ = record.losses, record.losses[-1]
        self.best_loss_ = None if record.scores else record.best_loss
        self.validation_scores_ = record.scores or None
        self.best_validation_score_ = record.best_score if record.scores else None

    def _current_networks(self) -> list[Network]:
        """The networks, after any edit of the weight attributes, which scikit-learn obeys too."""
        check_is_fitted(self)
        topology, parts = self._networks[0]._topology, []
        matrices = {(layer, layer + 1): matrix for layer, matrix in enumerate(self.coefs_)}
        matrices |= self.shortcut_coefs_
        for layer, biases in enumerate(self.intercepts_, 1):
            parts += [matrices[source, layer] for source in topology.sources(layer)] + [biases]
        shown = np.concatenate(parts, axis=None)
        if not np.array_equal(shown, self._published):
            shapes = [np.shape(matrix) for matrix in self.coefs_]
            expected = list(zip(topology.sizes, topology.sizes[1:], strict=False))
            if shapes != expected or shown.shape != self._published.shape:
                raise ValueError(
                    f"coefs_ and intercepts_ must keep their shapes: expected coefs_ of {expected} "
                    f"and {len(self._published)} values in all, got {shapes} and {len(shown)}"
                )
            self._networks[0].parameters = self._design.from_user_units(shown)
            self._published = shown
        return self._networks

    @property
    def model_(self) -> Network | Ensemble:
        """The fitted bpcore model, with its scaling inside."""
        networks = self._current_networks()
        return networks[0] if len(networks) == 1 else Ensemble(networks)

    def _outputs(self, X: Any) -> Array:
        """What `model_` predicts, with a column for each output."""
        model = self.model_
        # The model's own checks cost far less. What they refuse gets scikit-learn's message.
        plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype in _INPUT_CHECKS["dtype"]
        if plain and not hasattr(self, "feature_names_in_"):
            with contextlib.suppress(ValueError):
                return outputs(model, X)
        return outputs(model, validate_data(self, X, reset=False, **_INPUT_CHECKS))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_networks")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
