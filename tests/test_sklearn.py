"""With a solver named, the estimators against scikit-learn's own."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")

from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from bpcore.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 4))
SIGNAL = X[:, :3] + X[:, 1:] ** 2 + RANDOM.normal(0, 0.1, (120, 3))
TARGETS = {
    "binary": np.where(SIGNAL[:, 0] > 1, "yes", "no"),
    "multiclass": np.array([7, -1, 3])[SIGNAL.argmax(axis=1)],
    "multilabel": (SIGNAL > 1).astype(int),
    "one target": SIGNAL[:, 0],
    "targets": SIGNAL,
}
# Without shuffling, and with batches of one size, both libraries take the very same steps.
EXACT = {"hidden_layer_sizes": (7, 5), "random_state": 0, "shuffle": False, "batch_size": 30}
EXACT["epsilon"] = 1e-13  # it enters Adam's first steps differently, unless beta_2 is 0
PEER_ARGUMENTS = inspect.signature(neural_network.MLPRegressor).parameters
needs_recent_peer = pytest.mark.skipif("loss" not in PEER_ARGUMENTS, reason="scikit-learn < 1.7")


def pair(kind, **settings):
    ours = MLPRegressor if "target" in kind else MLPClassifier
    settings = EXACT | {"max_iter": 12} | settings
    return ours(**settings, dtype="float64"), getattr(neural_network, ours.__name__)(**settings)


def assert_same_fit(ours, theirs):
    for name in ("coefs_", "intercepts_"):
        for found, expected in zip(getattr(ours, name), getattr(theirs, name), strict=True):
            assert_allclose(found, expected, atol=1e-7)
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-3)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_"):
        assert getattr(ours, name) == getattr(theirs, name), name
    if hasattr(theirs, "classes_"):
        assert_array_equal(ours.classes_, theirs.classes_)
        assert_array_equal(ours.predict(X), theirs.predict(X))
        assert_allclose(ours.predict_log_proba(X), theirs.predict_log_proba(X), atol=1e-6)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6, strict=True)


@needs_recent_peer
@pytest.mark.parametrize("ours", [MLPClassifier, MLPRegressor])
def test_takes_the_same_arguments_in_the_same_places(ours):
    def kinds(estimator):
        return [(each.name, each.kind) for each in inspect.signature(estimator).parameters.values()]

    expected = kinds(getattr(neural_network, ours.__name__))
    assert kinds(ours)[: len(expected)] == expected


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"alpha": 0.1, "activation": "tanh", "beta_1": 0.5, "beta_2": 0.9},
        {"beta_2": 0, "epsilon": 0.01},
        {"alpha": 0.1, "batch_size": "auto", "activation": "identity"},
        {"solver": "sgd", "activation": "logistic", "learning_rate_init": 0.05},
        {"solver": "sgd", "momentum": 0.5, "nesterovs_momentum": False},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 1},
        {"tol": 0.05, "n_iter_no_change": 3, "max_iter": 100},
    ],
    ids=str,
)
def test_takes_the_same_steps(kind, settings):
    ours, theirs = (model.fit(X, TARGETS[kind]) for model in pair(kind, **settings))
    assert_same_fit(ours, theirs)
    assert ours.best_loss_ == pytest.approx(theirs.best_loss_, rel=1e-3)
    assert ours.validation_scores_ is ours.best_validation_score_ is None


@pytest.mark.parametrize("kind", TARGETS)
def test_early_stopping_keeps_the_same_weights(kind):
    settings = {"validation_fraction": 0.25, "learning_rate_init": 0.03, "max_iter": 200}
    models = pair(kind, early_stopping=True, tol=0.01, **settings)
    ours, theirs = (model.fit(X, TARGETS[kind]) for model in models)
    assert ours.n_iter_ < 200
    assert_same_fit(ours, theirs)
    assert_allclose(ours.validation_scores_, theirs.validation_scores_, atol=1e-7)
    assert ours.best_loss_ is None


@needs_recent_peer
@pytest.mark.parametrize("kind", TARGETS)
def test_sample_weights(kind):
    weights = np.random.default_rng(1).uniform(0, 3, len(X))
    models = pair(kind, alpha=1, batch_size="auto")
    assert_same_fit(*(model.fit(X, TARGETS[kind], sample_weight=weights) for model in models))


@needs_recent_peer
@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("columns", [0, slice(None)])
def test_poisson_loss(solver, columns):
    counts = np.random.default_rng(1).poisson(np.exp(X[:, :2]))[:, columns]
    models = pair("target", loss="poisson", solver=solver, alpha=0.01, epsilon=1e-9)
    assert_same_fit(*(model.fit(X, counts) for model in models))


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel", "one target"])
def test_lbfgs_finds_the_same_minimum(kind):
    settings = {"hidden_layer_sizes": (), "alpha": 3, "max_iter": 500, "tol": 1e-7}
    ours, theirs = (model.fit(X, TARGETS[kind]) for model in pair(kind, solver="lbfgs", **settings))
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=1e-6)
    assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=2e-3)


def test_lbfgs_obeys_its_limits():
    def iterations(**settings):
        return MLPRegressor(solver="lbfgs", random_state=0, **settings).fit(X, SIGNAL).n_iter_

    assert iterations(max_fun=5) <= 5 < iterations(tol=0.05) < iterations(max_iter=90) == 90


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("settings", [{}, {"solver": "sgd", "learning_rate": "invscaling"}])
def test_partial_fit(kind, settings):
    y = TARGETS[kind]
    classes = np.arange(3) if kind == "multilabel" else np.unique(y)
    options = {} if "target" in kind else {"classes": classes}
    models = pair(kind, **settings)
    for model in models:
        for rows in (slice(0, 60), slice(60, 90), slice(90, 120), slice(0, 120)):
            model.partial_fit(X[rows], y[rows], **options)
    assert_same_fit(*models)


@pytest.mark.parametrize("kind", ["multiclass", "targets"])
def test_warm_start_and_then_partial_fit(kind):
    y = TARGETS[kind]
    models = pair(kind, warm_start=True)
    assert_same_fit(*(model.fit(X, y).fit(X[:60], y[:60]).partial_fit(X, y) for model in models))


def test_shuffled_float32_training_follows_the_same_curve():
    settings = {"solver": "adam", "batch_size": 16, "max_iter": 40, "random_state": 0}
    ours, theirs = MLPRegressor(**settings), neural_network.MLPRegressor(**settings)
    assert_allclose(ours.fit(X, SIGNAL).loss_curve_, theirs.fit(X, SIGNAL).loss_curve_, rtol=0.1)


def test_verbose_prints_the_same_lines(capsys):
    printed = []
    for model in pair("binary", verbose=True, batch_size="auto", tol=1, n_iter_no_change=2):
        model.fit(X, TARGETS["binary"])
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] != ""


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_warns_at_max_iter(solver):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        MLPRegressor(solver=solver, max_iter=2).fit(X, SIGNAL)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (MLPRegressor(hidden_layer_sizes=(3, 0)), SIGNAL, "hidden_layer_sizes"),
        (MLPRegressor(solver="newton"), SIGNAL, "'solver' parameter"),
        (MLPRegressor(momentum=2), SIGNAL, "'momentum' parameter"),
        (MLPRegressor(n_networks=0), SIGNAL, "'n_networks' parameter"),
        (MLPRegressor(loss="poisson"), SIGNAL, "needs y from 0"),
        (MLPRegressor(loss="poisson", solver="lm"), SIGNAL**2, "needs loss='squared_error'"),
        (MLPRegressor(solver="sgd", learning_rate_init=100), SIGNAL, "non-finite"),
        (MLPRegressor(early_stopping=True, validation_fraction=0.005), SIGNAL, "too small"),
        (MLPClassifier(), SIGNAL, "Unknown label type"),
        (MLPClassifier(class_weight={"no": -1}), TARGETS["binary"], "class_weight must be"),
        (MLPClassifier(class_weight="balanced"), TARGETS["multilabel"], "multi-label"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_fits_are_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_a_failed_fit_leaves_no_stale_model():
    model = MLPRegressor(solver="sgd", max_iter=20).fit(X, SIGNAL)
    with pytest.raises(ValueError, match="non-finite"):
        model.set_params(learning_rate_init=100).fit(X[:, :2], SIGNAL)
    with pytest.raises(NotFittedError):
        model.predict(X[:, :2])


def test_bad_continuations_are_refused():
    y = TARGETS["multiclass"]
    for model, message in (
        (MLPClassifier(), "classes must be passed"),
        (MLPClassifier(class_weight="balanced"), "from one batch"),
    ):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(X, y)
    for settings in ({"early_stopping": True}, {"standardize": True}):
        with pytest.raises(ValueError, match=next(iter(settings))):
            MLPRegressor(**settings).partial_fit(X, y)
    assert not hasattr(MLPRegressor(solver="lbfgs"), "partial_fit")

    model = MLPClassifier(solver="adam", max_iter=1, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="classes not in"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X, y, classes=[3, 7])
    with pytest.raises(ValueError, match="same classes"):
        model.fit(X[y > 0], y[y > 0])
    with pytest.raises(ValueError, match="cannot change the network"):
        model.set_params(hidden_layer_sizes=3).fit(X, y)
