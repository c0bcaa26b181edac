"""With no settings given, every method learns data in its raw units and does not diverge."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_friedman1

import bpcore as bp
from tests.problems import XOR_X, XOR_Y

UPDATES = ["online", "online-immediate", "minibatch", "batch"]
every_update = pytest.mark.parametrize("update", UPDATES)
every_activation = pytest.mark.parametrize("hidden", ["sigmoid", "tanh", "relu"])
SHAPES = [([3], None), ([200], None), ([12, 12, 12], None), ([16], "input-output"), ([8, 8], "all")]


def raw_table(patterns=300):
    X, y = make_friedman1(patterns, 5, random_state=0)
    return X * [1e4, 0.003, 50, 1, 7] + [0, 1, -200, 0, 1900], 40 * y + 1000


def regressor(X, sizes=(16,), hidden="tanh", **keywords):
    return bp.Network([X.shape[1], *sizes, 1], hidden=hidden, output="linear", seed=0, **keywords)


def share_of_error_left(network, X, y, iterations, **settings):
    trainer = bp.Backpropagation(network, X, y, **settings)
    return trainer.train(iterations).error / y.std()


@every_update
@every_activation
@pytest.mark.parametrize(("sizes", "shortcuts"), SHAPES, ids=str)
def test_default_rate_learns_a_raw_table(update, hidden, sizes, shortcuts):
    X, y = raw_table()
    # A deep stack of sigmoids starts on a plateau, whatever the rate.
    plateau = hidden == "sigmoid" and len(sizes) > 2
    iterations = (100 if update.startswith("online") else 400) * (10 if plateau else 1)
    weights = np.random.default_rng(0).uniform(10, 50, len(X))
    for settings in {}, {"momentum": 0.9}, {"average": True, "sample_weight": weights}:
        network = regressor(X, sizes, hidden, shortcuts=shortcuts)
        assert share_of_error_left(network, X, y, iterations, update=update, **settings) < 0.65


@every_update
@every_activation
@pytest.mark.parametrize("momentum", [0, 0.9])
def test_default_rate_solves_xor(update, hidden, momentum):
    networks = [bp.Network("2-8-1", hidden=hidden, seed=seed) for seed in range(20)]
    settings = {"update": update, "momentum": momentum}
    trainers = [bp.Backpropagation(network, XOR_X, XOR_Y, **settings) for network in networks]
    assert sum(result.converged for result in bp.train_many(trainers, 2000, tolerance=0.1)) >= 16


@every_update
@every_activation
def test_default_rate_learns_digits(update, hidden):
    X, labels = load_digits(return_X_y=True)
    network = bp.Network([64, 32, 10], hidden=hidden, output="softmax", seed=0)
    bp.Backpropagation(network, X[::2], labels[::2], update=update).train(
        300 if update == "batch" else 40
    )
    assert network.evaluate(X[1::2], labels[1::2]).accuracy > 0.92


def awkward_inputs(kind):
    X = np.random.default_rng(0).normal(size=(257, 20))  # the last group of 32 is one pattern
    if kind == "outlier":
        X[-1] = 1000
    return {"offset": 9 + X / 5, "correlated": X[:, :1] + X / 100}.get(kind, X)


@every_activation
@pytest.mark.parametrize("kind", ["outlier", "offset", "correlated"])
@pytest.mark.parametrize(("init", "shortcuts"), [("auto", None), ("auto", "all"), (1, None)])
def test_default_rate_is_stable_on_awkward_inputs(hidden, kind, init, shortcuts):
    X = awkward_inputs(kind)
    y = 5 + 4 * np.sin(X[:, 0])
    options = [{}, {"average": True, "shuffle": False}, {"momentum": 0.9, "nesterov": True}]
    for update, settings in itertools.product(UPDATES, options):
        network = regressor(X, [64], hidden, init=init, shortcuts=shortcuts)
        trainer = bp.Backpropagation(network, X, y, update=update, **settings)
        before = trainer.error
        assert trainer.train(40).error < before, (update, settings)


@every_update
def test_default_rate_cancels_the_scale_of_sample_weights(update):
    X, y = raw_table()
    plain, heavy = (
        bp.Backpropagation(regressor(X), X, y, update=update, sample_weight=weights)
        for weights in (None, np.full(len(X), 1000))
    )
    assert heavy.learning_rate * 1000 == pytest.approx(plain.learning_rate)


@every_update
def test_default_rate_is_stable_under_a_heavy_penalty(update):
    X, y = raw_table()
    assert share_of_error_left(regressor(X), X, y, 50, update=update, l2=1e4) < 1.01


@pytest.mark.parametrize("method", [bp.Backpropagation, bp.Quickprop])
def test_a_given_rate_is_never_rescaled(method):
    X, y = raw_table()
    assert method(regressor(X, [200]), X, y, learning_rate=0.55).learning_rate == 0.55


def test_quickprop_lowers_the_published_rate_only_where_it_must():
    assert bp.Quickprop(bp.Network("2-3-1", seed=0), XOR_X, XOR_Y).learning_rate == 0.55
    X, y = raw_table()
    assert bp.Quickprop(regressor(X, [200], "sigmoid"), X, y).learning_rate < 0.05


@pytest.mark.parametrize(
    ("settings", "limit"),
    [({}, 1), ({"learning_rate": 0.55, "max_step": 0.2}, 0.2), ({"learning_rate": 0.55}, None)],
)
def test_quickprop_limits_its_steps_unless_given_the_published_rule(settings, limit):
    network = bp.Network("2-3-1", init=1, dtype="float64", seed=0)
    path = [network.parameters.copy()]
    trainer = bp.Quickprop(network, XOR_X, XOR_Y, **settings)
    trainer.train(100, callback=lambda _: path.append(network.parameters.copy()))
    longest = abs(np.diff(path, axis=0)).max()
    assert longest == pytest.approx(limit) if limit else longest > 2


@every_activation
@pytest.mark.parametrize(
    ("method", "iterations", "share"),
    [
        (bp.Adam, 300, 0.55),
        (bp.Rprop, 300, 0.3),
        (bp.Quickprop, 500, 0.3),
        (bp.LBFGS, 200, 0.3),
        (bp.LevenbergMarquardt, 30, 0.3),
        (bp.GeneticAlgorithm, 100, 0.7),
        (bp.SimulatedAnnealing, 100, 0.7),
    ],
)
def test_other_methods_learn_a_raw_table(hidden, method, iterations, share):
    X, y = raw_table()
    assert method(regressor(X, [10], hidden), X, y).train(iterations).error < share * y.std()
