"""The figures that Tveter and Heaton publish."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bpcore as bp
from tests.problems import XOR_X, XOR_Y

pytestmark = pytest.mark.usefixtures("instruction_set")

COUNTS = {
    "online-immediate": {0.1: 20_862, 0.5: 2_455, 1.0: 1_060, 2.0: 480},
    "online": {0.1: 25_496, 0.5: 3_172, 1.0: 1_381, 2.0: 617, 3.0: 391},
}
TABLE = [(update, rate, count) for update, row in COUNTS.items() for rate, count in row.items()]


def tveter(update, rate, dtype, X=XOR_X, Y=XOR_Y):
    network = bp.Network("2-1-1-x", init="zeros", dtype=dtype)
    return bp.Backpropagation(network, X, Y, learning_rate=rate, update=update, shuffle=False)


def check_count(result, count, dtype):
    assert result.stop_reason == "tolerance"
    if dtype == "float64":
        # Tveter's program used single precision, which needs one more iteration here.
        assert result.iterations == {25_496: 25_495}.get(count, count)
    else:
        assert result.iterations == pytest.approx(count, rel=0.005)


def test_evaluation(dtype):
    network = bp.Network("2-1-1-x", dtype=dtype)
    network.weights = {(0, 1): 7.1, (0, 2): -4.95, (1, 2): 10.9}
    network.biases = {1: -2.76, 2: -3.29}
    outputs = [0.926, 0.067, 0.926, 0.092]
    assert_allclose(network.predict(XOR_X)[:, 0], outputs, atol=5e-4)
    assert_allclose([network.predict(row)[0] for row in XOR_X], outputs, atol=5e-4)
    trace = bp.Backpropagation(network, XOR_X, XOR_Y).trace([1, 0], 1)
    assert_allclose(trace.values[1], 0.987, atol=5e-4)
    assert_allclose(trace.nets[1], 7.1 - 2.76, rtol=1e-6)


@pytest.mark.parametrize(("update", "delta"), [("online-immediate", 0.000195313), ("online", 0)])
def test_one_pattern(update, delta, dtype):
    trainer = tveter(update, 0.1, dtype, XOR_X[:1], XOR_Y[:1])
    trace = trainer.trace([1, 0], [1])
    assert not trainer.network.parameters.any()
    assert_allclose(trace.deltas[2], 0.125)
    assert_allclose(trace.deltas[1], delta, rtol=1e-5)
    trainer.iteration()
    network = trainer.network
    for weights, biases in [(trace.steps, trace.bias_steps), (network.weights, network.biases)]:
        assert_allclose(weights[0, 2][:, 0], [0.0125, 0], rtol=1e-6)
        assert_allclose([weights[1, 2][0], biases[2]], [[0.00625], [0.0125]], rtol=1e-6)
        assert_allclose([*weights[0, 1][:, 0], *biases[1]], [delta / 10, 0, delta / 10], rtol=1e-5)
    if update == "online-immediate":
        assert_allclose(network.predict([1, 0]), 0.507031, atol=1e-6)


def test_one_iteration(dtype):
    trainer = tveter("online-immediate", 0.1, dtype)
    trainer.iteration()
    expected = [0.499830, 0.499893, 0.499830, 0.499768]
    assert_allclose(trainer.network.predict(XOR_X)[:, 0], expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize(("update", "rate", "count"), TABLE)
def test_iterations_to_tolerance(update, rate, count, dtype):
    check_count(tveter(update, rate, dtype).train(30_000, tolerance=0.1), count, dtype)


def test_both_tables_from_one_call(dtype):
    trainers = [tveter(update, rate, dtype) for update, rate, _ in TABLE]
    results = bp.train_many(trainers, 30_000, tolerance=0.1)
    for result, (_, _, count) in zip(results, TABLE, strict=True):
        check_count(result, count, dtype)


def test_rates_that_fail(dtype):
    trainer = tveter("online-immediate", 3.0, dtype)
    assert not trainer.train(10_000, tolerance=0.1).converged
    assert_allclose(trainer.network.predict(XOR_X)[:, 0], [0.994, 0.009, 0.994, 1.000], atol=1e-3)
    assert not tveter("online", 4.0, dtype).train(10_000, tolerance=0.1).converged


def test_batch_from_zero_weights_learns_nothing(dtype):
    trainer = tveter("batch", 1.0, dtype)
    assert trainer.train(100).error == 0.5
    assert not trainer.network.parameters.any()


def test_heatons_xor(dtype):
    networks = [bp.Network("2-3-1", init=1, seed=seed, dtype=dtype) for seed in range(100)]
    settings = {"update": "batch", "learning_rate": 0.7, "momentum": 0.9}
    trainers = [bp.Backpropagation(network, XOR_X, XOR_Y, **settings) for network in networks]
    errors = [result.error for result in bp.train_many(trainers, 4_999)]
    assert np.median(errors) == pytest.approx(0.0059, abs=0.0003)


def test_heatons_rms():
    identity = bp.Network([1, 1], output="linear", init="zeros", dtype="float64")
    identity.weights[0, 1] = 1
    outputs = [0.0025486129720869773, 0.9929280525379659, 0.9944310234678858, 0.007745179145434604]
    report = identity.evaluate(outputs, [0, 1, 1, 0])
    assert report.rms == pytest.approx(0.0060726676304029325, rel=1e-14)
