"""What the estimators add: the default fit, the extra arguments and sparse blocks."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")

from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.base import clone
from sklearn.metrics import recall_score
from sklearn.utils import compute_sample_weight

import bpcore as bp
from bpcore.sklearn import MLPClassifier, MLPRegressor, _data

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, y = datasets.make_friedman1(300, 6, noise=0.5, random_state=0)
X_TEST, Y_TEST = datasets.make_friedman1(500, 6, random_state=1)
UNITS, OFFSETS = np.array([1e-4, 1, 1e3, 5, 1e6, 1]), np.array([0, -50, 1e5, 0, 1e6, 1e4])


def from_attributes(model, inputs):
    """A forward pass through the published weights."""
    values = [inputs]
    for layer, (matrix, biases) in enumerate(zip(model.coefs_, model.intercepts_, strict=True), 1):
        net = values[-1] @ matrix + biases
        for (source, target), shortcut in model.shortcut_coefs_.items():
            net += values[source] @ shortcut if target == layer else 0
        values.append(np.maximum(net, 0))
    return net


def test_the_default_fit_works_in_any_units():
    model = MLPRegressor(random_state=0).fit(X * UNITS + OFFSETS, y * 1e-3 + 1e6)
    assert model.score(X_TEST * UNITS + OFFSETS, Y_TEST * 1e-3 + 1e6) > 0.97


def test_the_penalty_follows_the_noise():
    noisy_y = y + np.random.default_rng(0).normal(0, 8, len(y))
    clean, noisy = (MLPRegressor(random_state=0).fit(X, targets) for targets in (y, noisy_y))
    assert noisy.alpha_ > 5 * clean.alpha_
    assert noisy.score(X_TEST, Y_TEST) > 0.5


def test_the_default_fit_beats_scikit_learn_among_useless_inputs():
    inputs, labels = datasets.make_classification(
        1400, 40, n_informative=4, flip_y=0.1, random_state=0
    )
    ours, theirs = (
        kind(random_state=0).fit(inputs[:400], labels[:400]).score(inputs[400:], labels[400:])
        for kind in (MLPClassifier, neural_network.MLPClassifier)
    )
    assert 1 - ours < 0.8 * (1 - theirs)


@pytest.mark.parametrize(("bits", "solver"), [(2, "lbfgs"), (8, "adam")])
def test_the_default_fit_learns_parity(bits, solver):
    inputs = (np.arange(2**bits)[:, None] >> np.arange(bits)) & 1
    labels = inputs.sum(axis=1) % 2
    model = MLPClassifier(random_state=0).fit(inputs, labels)
    assert model.solver_ == solver
    assert model.score(inputs, labels) > 0.98


def test_the_default_fit_finds_a_poisson_rate():
    rates = 200 * np.exp(2 * X[:, 0] - X[:, 1])
    counts = np.random.default_rng(0).poisson(rates)
    model = MLPRegressor(loss="poisson", random_state=0).fit(X, counts)
    assert model.score(X, rates) > 0.99
    assert_allclose(np.exp(from_attributes(model, X)[:, 0]), model.predict(X))


def test_the_default_fit_ignores_the_scale_of_the_weights():
    weights = np.random.default_rng(0).uniform(size=len(y))
    small, large = (MLPRegressor(random_state=0).fit(X, y, weights * 2.0**n) for n in (-20, 20))
    assert_allclose(small.predict(X), large.predict(X))


@pytest.mark.parametrize(
    ("settings", "scales"),
    [
        ({}, True),
        ({"tol": 0.1}, True),
        ({"solver": "rprop", "standardize": True}, True),
        ({"standardize": False}, False),
        ({"solver": "adam"}, False),
        ({"alpha": 0.0001}, False),
        ({"learning_rate_init": 0.001}, False),
        ({"early_stopping": False}, False),
        ({"batch_size": 50}, False),
    ],
    ids=str,
)
def test_what_turns_scaling_off(settings, scales):
    model = MLPRegressor(max_iter=3, **settings).fit(X * 100, y)
    assert (model.model_.input_scaling is not None) == scales
    assert model.n_iter_ <= 3


def test_partial_fit_keeps_a_scaling_but_never_makes_one():
    assert MLPRegressor().partial_fit(X * 100, y).model_.input_scaling is None
    model = MLPRegressor(random_state=0).fit(X * 100, y)
    scaling, before = model.model_.input_scaling, model.predict(X * 100)
    alpha = model.alpha_
    assert model.partial_fit(X[:20] * 100, y[:20]).alpha_ == alpha
    assert_array_equal(model.model_.input_scaling, scaling)
    assert 0 < np.abs(model.predict(X * 100) - before).max() < 0.3 * y.std()


def test_tol_shortens_the_default_fit():
    full, short = (MLPRegressor(tol=tol, random_state=0).fit(X, y) for tol in (None, 0.01))
    assert short.n_iter_ < full.n_iter_ / 2
    assert short.score(X_TEST, Y_TEST) > 0.9


def test_an_interrupt_keeps_what_was_learned(monkeypatch):
    iteration = bp.Adam.iteration

    def interrupted(trainer):
        if trainer.iterations == 3:
            raise KeyboardInterrupt
        iteration(trainer)

    expected = MLPRegressor(solver="adam", max_iter=3, random_state=0).fit(X, y)
    monkeypatch.setattr(bp.Adam, "iteration", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        model = MLPRegressor(solver="adam", random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), expected.predict(X))


def test_a_warm_default_fit_goes_on_from_its_weights():
    model = MLPRegressor(max_iter=5, warm_start=True, random_state=0)
    losses = [model.fit(X, y).loss_ for _ in range(4)]
    assert len(model.loss_curve_) == 20
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize("shortcuts", [None, "input-output", "all"])
def test_the_weights_are_in_the_users_units_and_can_be_edited(shortcuts):
    inputs, targets = X * UNITS + OFFSETS, np.column_stack([y * 1e3, 50 - y])
    model = MLPRegressor(hidden_layer_sizes=(6, 5), shortcuts=shortcuts, max_iter=5, random_state=0)
    before = model.fit(inputs, targets).predict(inputs)
    assert_allclose(from_attributes(model, inputs), before, rtol=1e-7)
    model.coefs_[0] = model.coefs_[0] * 1.001
    model.intercepts_[-1] += 3
    assert_allclose(model.predict(inputs), from_attributes(model, inputs), rtol=1e-7)
    assert not np.allclose(model.predict(inputs), before)
    model.coefs_[1] = model.coefs_[1].T
    with pytest.raises(ValueError, match="keep their shapes"):
        model.predict(inputs)


def test_the_model_has_the_precision_of_the_inputs(dtype):
    model = MLPRegressor(max_iter=2).fit(X.astype(dtype), y)
    assert model.coefs_[0].dtype == model.model_.dtype == model.predict(X).dtype == dtype


def test_an_ensemble_averages_different_networks(tmp_path):
    model = MLPRegressor(n_networks=3, max_iter=10, random_state=0).fit(X, y).partial_fit(X, y)
    members = [network.predict(X) for network in model.model_.networks]
    assert len({member.tobytes() for member in members}) == 3
    assert_allclose(model.predict(X), np.mean(members, axis=0))
    model.model_.save(tmp_path / "model.npz")
    assert_array_equal(bp.load(tmp_path / "model.npz").predict(X), model.predict(X))


@pytest.mark.parametrize("solver", ["rprop", "quickprop", "lm", "genetic", "annealing"])
def test_the_other_solvers_learn_and_report_their_loss(solver):
    settings = {"solver": solver, "standardize": True, "activation": "tanh", "random_state": 0}
    model = MLPRegressor(hidden_layer_sizes=3, alpha=0, **settings).fit(X, y)
    assert model.score(X, y) > 0.6
    assert model.loss_ == pytest.approx((1 - model.score(X, y)) / 2, rel=1e-3)
    inputs, labels = datasets.load_iris(return_X_y=True)
    assert MLPClassifier(3, **settings).fit(inputs, labels).score(inputs, labels) > 0.9


def test_class_weights_are_sample_weights():
    labels = np.where(y > np.quantile(y, 0.9), "high", "low")
    plain = MLPClassifier(solver="adam", learning_rate_init=0.01, max_iter=15, random_state=0)
    for class_weight in ("balanced", {"high": 9.5}):
        model = clone(plain).set_params(class_weight=class_weight).fit(X, labels)
        expected = clone(plain).fit(X, labels, compute_sample_weight(class_weight, labels))
        assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-5)
    weighted, unweighted = (
        recall_score(labels, each.predict(X), pos_label="high")
        for each in (model, plain.fit(X, labels))
    )
    assert weighted > unweighted + 0.3


@pytest.mark.parametrize("settings", [{}, {"solver": "adam"}, {"solver": "lbfgs"}], ids=str)
def test_a_pickle_holds_no_data(settings):
    model = MLPRegressor(hidden_layer_sizes=2, max_iter=2, **settings)
    assert len(pickle.dumps(model.fit(np.tile(X, (30, 1)), np.tile(y, 30)))) < 5000


def test_partial_fit_carries_on_after_a_pickle():
    model = MLPRegressor(batch_size=32, random_state=0).partial_fit(X, y)
    twin = pickle.loads(pickle.dumps(model))
    assert_array_equal(twin.partial_fit(X, y).predict(X), model.partial_fit(X, y).predict(X))


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "adam", "batch_size": 20, "shuffle": False},
        {"solver": "sgd", "batch_size": 70, "shuffle": False, "early_stopping": True},
        {"solver": "lbfgs", "alpha": 1, "standardize": True},
    ],
    ids=str,
)
def test_sparse_blocks_give_the_dense_fit(settings, monkeypatch):
    monkeypatch.setattr(_data, "BLOCK_CELLS", 6 * 50)
    inputs, weights = X * (X > 0.5), np.random.default_rng(0).uniform(size=len(y))
    model = MLPRegressor(max_iter=8, dtype="float64", random_state=0, **settings)
    dense, blocks = (clone(model).fit(X, y, weights) for X in (inputs, sparse.csc_array(inputs)))
    assert_allclose(blocks.loss_curve_, dense.loss_curve_, rtol=1e-7)
    assert_allclose(blocks.predict(sparse.coo_matrix(inputs)), dense.predict(inputs), atol=1e-7)


def test_rare_columns_of_a_mostly_empty_matrix_are_not_blown_up():
    inputs = np.column_stack([1000 * X[:, 0], 7 * np.eye(len(X))[:, :50]])
    model = MLPRegressor(solver="adam", standardize=True, max_iter=1).fit(inputs, y)
    assert_allclose(model.model_.input_scaling.scale, [inputs[:, 0].std()] + [7] * 50, rtol=0.01)


def test_sparse_blocks_are_shuffled_for_the_default_fit(monkeypatch):
    monkeypatch.setattr(_data, "BLOCK_CELLS", 6 * 100)
    order = y.argsort()
    inputs = sparse.csr_array(X[order])
    assert MLPRegressor(random_state=0).fit(inputs, y[order]).score(X_TEST, Y_TEST) > 0.97
    with pytest.raises(ValueError, match="takes a sparse X of at most"):
        MLPRegressor(solver="rprop").fit(inputs, y)


@pytest.mark.parametrize("solver", ["auto", "adam", "lbfgs"])
def test_a_sparse_matrix_is_never_all_dense(solver, monkeypatch):
    monkeypatch.setattr(_data, "BLOCK_CELLS", 100_000)
    inputs = sparse.random(4000, 500, density=0.005, format="csr", random_state=0)
    model = MLPClassifier(2, solver=solver, max_iter=1, random_state=0)
    tracemalloc.start()
    try:
        model.fit(inputs, np.arange(4000) % 2).predict(inputs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4000 * 500 * 8 / 2


def test_a_column_that_is_constant_but_for_rounding_does_no_harm():
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 400).astype(np.float32)
    X = np.column_stack([shares, shares.sum(axis=1)])
    regressor = MLPRegressor(random_state=0).fit(X, shares[:, 0])
    X[:, 3] = 1.0001
    assert regressor.score(X, shares[:, 0]) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_the_default_penalty_does_not_flatten_a_deep_network(seed):
    X, y = datasets.load_diabetes(return_X_y=True)
    deep = MLPRegressor(hidden_layer_sizes=(50, 50, 50), activation="logistic", random_state=seed)
    assert deep.fit(X, y).score(X, y) > 0.45


@pytest.mark.parametrize("patterns", [14, 30, 120])
@pytest.mark.parametrize(
    ("sizes", "activation"), [((1,), "relu"), ((2, 2, 2), "relu"), ((20,) * 4, "logistic")]
)
def test_the_default_fit_of_a_plain_trend_is_never_a_constant(sizes, activation, patterns):
    for seed in range(6):
        inputs = np.random.default_rng(seed).normal(size=(patterns, 2))
        trend = inputs @ [2, -1]
        settings = {"hidden_layer_sizes": sizes, "activation": activation, "random_state": seed}
        assert MLPRegressor(**settings).fit(inputs, trend).score(inputs, trend) > 0.3
        chances = MLPClassifier(**settings).fit(inputs, trend > 0).predict_proba(inputs)[:, 1]
        assert np.corrcoef(chances, trend > 0)[0, 1] > 0.3
        assert chances.std() > 0.05


def test_no_member_of_an_ensemble_is_a_constant():
    settings = {"hidden_layer_sizes": (2, 2, 2), "n_networks": 8, "random_state": 0}
    members = MLPRegressor(**settings).fit(X, y).model_.networks
    assert min(member.predict(X).std() for member in members) > 0.1 * y.std()


@pytest.mark.parametrize("seed", range(2, 5))
def test_a_constant_is_noticed_when_the_classes_alternate(seed):
    labels = np.arange(1500) % 2
    inputs = np.random.default_rng(seed).normal(size=(1500, 2)) + np.outer(labels, [4, 0])
    classifier = MLPClassifier(hidden_layer_sizes=(2, 2, 2), random_state=seed)
    assert classifier.fit(inputs, labels).score(inputs, labels) > 0.9


def test_restarts_weaken_each_members_penalty_from_the_chosen_one():
    settings = {"hidden_layer_sizes": (1, 1, 1), "random_state": 1}
    alone, several = (MLPRegressor(n_networks=count, **settings) for count in (1, 10))
    assert several.fit(X[:60], y[:60]).alpha_ >= 0.01 * alone.fit(X[:60], y[:60]).alpha_


def test_outliers_without_weight_do_not_make_a_fit_look_constant(capsys):
    outlying = np.arange(len(y)) < 3
    regressor = MLPRegressor(random_state=0, verbose=True)
    regressor.fit(X, y + 1e4 * outlying, sample_weight=np.where(outlying, 1e-9, 1))
    assert "Starting again" not in capsys.readouterr().out


@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
def test_the_default_poisson_fit_does_not_depend_on_the_size_of_the_counts(scale):
    inputs, counts = datasets.load_diabetes(return_X_y=True)
    regressor = MLPRegressor(loss="poisson", random_state=2).fit(inputs[:300], scale * counts[:300])
    assert regressor.score(inputs[300:], scale * counts[300:]) > 0.45


def test_the_default_fit_of_noise_stays_a_constant():
    noise = np.random.default_rng(0).normal(size=len(X))
    regressor = MLPRegressor(hidden_layer_sizes=(2, 2), random_state=0).fit(X, noise)
    assert regressor.predict(X_TEST).std() < 0.1
