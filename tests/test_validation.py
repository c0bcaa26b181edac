"""Validation sets, the best network and patience."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bpcore as bp
from tests.problems import TRAINERS, assert_same_bits, every_trainer, make_trainer, overfitting_data

TRAINING, VALIDATION = overfitting_data()

# Bayesian regularisation stalls before it overfits.
overfitting_trainers = pytest.mark.parametrize("method", [m for m in TRAINERS if m != "bayesian"])


@every_trainer
def test_curves_and_the_best_network(method):
    trainer, networks = make_trainer(method, TRAINING), []
    weights = np.arange(20) % 3
    result = trainer.train(
        20, validation=(*VALIDATION, weights), callback=lambda t: networks.append(t.network.copy())
    )
    reports = [network.evaluate(*VALIDATION, sample_weight=weights) for network in networks]
    assert_allclose(result.history.validation_loss, [each.loss for each in reports], rtol=1e-6)
    assert_allclose(result.history.validation_error, [each.rms for each in reports], rtol=1e-6)
    best = result.history.validation_loss.argmin()
    assert result.best_iteration == best + 1
    assert_array_equal(result.best_network.parameters, networks[best].parameters)
    unwatched = make_trainer(method, TRAINING)
    unwatched.train(20)
    assert_same_bits(trainer, unwatched)


@overfitting_trainers
def test_patience_leaves_the_best_weights(method):
    trainer = make_trainer(method, TRAINING)
    result = trainer.train(10_000, validation=VALIDATION, patience=3)
    assert (result.stop_reason, result.converged) == ("patience", False)
    assert result.iterations == result.best_iteration + 3
    assert result.best_network is not trainer.network
    assert_array_equal(trainer.network.parameters, result.best_network.parameters)
    assert result.error == result.history.error[-1] == trainer.network.evaluate(*TRAINING).rms
    again = trainer.train(10_000, validation=VALIDATION, patience=3)
    assert again.iterations >= 3 or again.stop_reason == "stalled"


@overfitting_trainers
def test_patience_carries_over_from_call_to_call(method):
    rules = {"validation": VALIDATION, "patience": 5}
    whole, cut = make_trainer(method, TRAINING), make_trainer(method, TRAINING)
    expected = whole.train(10_000, **rules)
    cut.train(expected.iterations - 2, **rules)
    assert cut.error == whole.error
    result = cut.train(10_000, **rules)
    assert (result.iterations, result.best_iteration) == (2, expected.best_iteration)
    assert_same_bits(cut, whole)


@pytest.mark.parametrize("change", ["validation", "weights", "data"])
def test_the_old_best_is_forgotten_when_something_changes(change):
    trainer, validation = make_trainer("rprop", TRAINING), VALIDATION
    assert trainer.train(200, validation=validation).best_iteration < 100
    if change == "validation":
        validation = (VALIDATION[0], 1 - VALIDATION[1])
    elif change == "weights":
        trainer.network.biases[1] += 0.1
    else:
        trainer.set_data(*TRAINING)
    assert trainer.train(5, validation=validation).best_iteration > 200


def test_a_run_that_converges_keeps_the_weights_that_did():
    trainer = make_trainer("lbfgs", TRAINING)
    result = trainer.train(1000, target_error=0.05, validation=VALIDATION, patience=1000)
    assert result.best_iteration < result.iterations
    assert trainer.error <= 0.05


def test_no_iterations_still_give_true_figures():
    trainer = make_trainer("adam", TRAINING)
    result = trainer.train(0, validation=VALIDATION, patience=1)
    report = trainer.network.evaluate(*VALIDATION)
    assert result.history.validation_error.tolist() == [report.rms]
    assert result.best_network.evaluate(*VALIDATION) == report


def test_validation_figures_of_a_scaled_network():
    (X, Y), (X_valid, Y_valid) = [(50 * X, 900 * Y) for X, Y in (TRAINING, VALIDATION)]
    network = bp.Network([3, 4, 2], output="linear", seed=0)
    history = bp.Adam(network, X, Y).train(3, validation=(X_valid, Y_valid)).history
    last = [history.validation_loss[-1], history.validation_error[-1]]
    assert_allclose(last, network.evaluate(X_valid, Y_valid)[:2], rtol=1e-6)
    assert_allclose(history.validation_error[0], last[1], rtol=0.1)
