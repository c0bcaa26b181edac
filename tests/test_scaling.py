"""Standardisation, explicit and automatic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bpcore as bp
from tests.problems import XOR_X, XOR_Y, smooth_data

X, Y = smooth_data(100)
RAW_X, RAW_Y = X * [1000, 1, 0.001] + [5000, 0, 1], Y * [300, 2] + [1000, -5]


def regressor(**keywords):
    return bp.Network([3, 8, 2], hidden="tanh", output="linear", seed=0, **keywords)


def standard(table):
    return (table - table.mean(axis=0)) / table.std(axis=0)


def test_errors_are_in_raw_units_and_the_loss_in_scaled_ones():
    scaled, plain = regressor(dtype="float64"), regressor(dtype="float64")
    assert scaled.standardize(RAW_X, RAW_Y) is scaled
    assert_allclose(scaled.input_scaling, [RAW_X.mean(axis=0), RAW_X.std(axis=0)])
    assert_allclose(scaled.target_scaling, [RAW_Y.mean(axis=0), RAW_Y.std(axis=0)])
    result = bp.Adam(scaled, RAW_X, RAW_Y, l2=0.1).train(5)
    bp.Adam(plain, standard(RAW_X), standard(RAW_Y), l2=0.1).train(5)
    assert_allclose(scaled.parameters, plain.parameters, atol=1e-9)
    expected = plain.predict(standard(RAW_X)) * RAW_Y.std(axis=0) + RAW_Y.mean(axis=0)
    assert_allclose(scaled.predict(RAW_X), expected)
    report, errors = scaled.evaluate(RAW_X, RAW_Y), RAW_Y - expected
    assert_allclose([report.rms, result.error], np.sqrt((errors**2).mean()))
    assert_allclose(report.max_error, abs(errors).max())
    found, wanted = scaled.gradient(RAW_X, RAW_Y), plain.gradient(standard(RAW_X), standard(RAW_Y))
    assert_allclose(np.hstack(found), np.hstack(wanted), atol=1e-7)


@pytest.mark.parametrize(("rule", "figure"), [("tolerance", "max_error"), ("target_error", "rms")])
def test_goals_are_in_raw_units(rule, figure):
    network = regressor()
    result = bp.Rprop(network, RAW_X, RAW_Y).train(2000, **{rule: 10})
    assert result.stop_reason == rule
    assert 5 < getattr(network.evaluate(RAW_X, RAW_Y), figure) <= 10
    assert result.history.error[-2] == pytest.approx(result.error, rel=0.5)


def test_a_narrow_column_far_from_zero_is_scaled():
    assert bp.Rprop(regressor(), X * 0.1 + [6.4, 3.3, -9], Y).train(300).error < 0.2 * Y.std()
    for untouched in (X + 8, X * 0.01 + 0.9):
        assert bp.Rprop(regressor(), untouched, Y).network.input_scaling is None


@pytest.mark.parametrize("output", ["relu", "leaky_relu"])
def test_a_rectified_output_learns_raw_targets(output, tmp_path):
    prices = 1e6 * np.maximum(X[:, 0] + 0.5, 0)
    network = bp.Network([3, 8, 1], hidden="tanh", output=output, seed=0)
    assert bp.Rprop(network, X, prices).train(300).error < 0.1 * prices.std()
    assert_allclose(network.target_scaling, [[0], [np.sqrt(np.mean(prices**2))]])
    assert output != "relu" or network.predict(X).min() == 0
    network.save(tmp_path / "network")
    assert_array_equal(bp.load(tmp_path / "network").predict(X), network.predict(X))


@pytest.mark.parametrize("later", [(RAW_X, RAW_Y[[0] * 100]), (RAW_X[[0] * 100], RAW_Y)])
def test_a_stream_cannot_be_scaled_from_its_first_pattern(later):
    guessed = bp.Backpropagation(regressor(), RAW_X[:1], RAW_Y[:1])
    guessed.set_data(RAW_X[:1] + 1, RAW_Y[:1])
    with pytest.raises(ValueError, match="standardize on a fair sample"):
        guessed.set_data(*later)
    bp.Backpropagation(regressor().standardize(RAW_X, RAW_Y), RAW_X[:1], RAW_Y[:1]).set_data(*later)


def test_guessed_targets_are_refused_too_even_after_a_save(tmp_path):
    first = RAW_X[:1], RAW_Y[:1]
    live = bp.Adam(regressor().standardize(RAW_X), *first)
    live.save(tmp_path / "run")
    for trainer in (live, bp.load_trainer(tmp_path / "run", *first)):
        with pytest.raises(ValueError, match="standardize on a fair sample"):
            trainer.set_data(RAW_X, RAW_Y)


@pytest.mark.parametrize("count", [2, 3])
def test_a_few_standard_patterns_are_not_scaled_for_a_chance_narrow_column(count):
    inputs = X[:count].copy()
    inputs[:, 0] = 1.5 + {2: 0.001, 3: 0.01}[count] * np.arange(count)
    assert bp.Adam(regressor(), inputs, Y[:count]).network.input_scaling is None
    assert bp.Adam(regressor(), inputs / 1000, Y[:count]).network.input_scaling is not None


def test_the_type_of_sample_weights_changes_no_scaling():
    generator = np.random.default_rng(0)
    inputs, weights = generator.normal(0, 100, (50_000, 3)), generator.random(50_000, "f4") ** 3
    single, double = (
        bp.Adam(regressor(), inputs, inputs[:, :2], sample_weight=form).network.input_scaling
        for form in (weights + 1e-9, (weights + 1e-9).astype("f8"))
    )
    assert_array_equal(single, double)


@pytest.mark.parametrize("hidden", ["sigmoid", "tanh", "relu"])
@pytest.mark.parametrize("layers", ["3-12-2", "3-12-2-x", "3-8-8-2"])
def test_a_relu_output_starts_alive_on_positive_values(layers, hidden):
    for seed in range(30):
        network = bp.Network(layers, hidden=hidden, output="relu", seed=seed)
        assert network.predict(abs(X)).max(axis=0).all()


def test_the_stored_scaling_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        regressor().standardize(RAW_X).input_scaling.mean[0] = 0


def test_standardize_refuses_to_change_what_was_learned():
    with pytest.raises(ValueError, match="already standardised"):
        regressor().standardize(X).standardize(X)
    with pytest.raises(ValueError, match="has had a trainer"):
        bp.Adam(regressor(), X, Y).network.standardize(X)
    with pytest.raises(ValueError, match="output='linear'"):
        bp.Network([3, 2]).standardize(X, Y)


@pytest.mark.parametrize(
    ("inputs", "targets", "scales"),
    [
        (X, Y, False),
        (X * 9.9, Y * 9.9, False),
        (X * [1, 0, 1], Y, False),
        (X * [1, 11, 1], Y, True),
        (X - [0, 11, 0], Y, True),
        (X * [1, 0.004, 1], Y, True),
        (X, Y + 10, True),
        (X, Y * 0.01, True),
    ],
)
def test_raw_units_are_scaled_automatically(inputs, targets, scales):
    network = bp.Adam(regressor(), inputs, targets).network
    assert (network.input_scaling is not None) == (network.target_scaling is not None) == scales
    assert ("scaled" in repr(network)) == scales


def test_when_automatic_scaling_keeps_away():
    edited, second = regressor(), bp.Adam(regressor(), X, Y).network
    edited.biases[1] = 0.5
    for network in (edited, second, regressor(auto_scale=False)):
        assert bp.Adam(network, RAW_X, RAW_Y).network.input_scaling is None
    assert bp.Adam(bp.Network("2-3-1"), XOR_X, XOR_Y).network.input_scaling is None
    assert bp.Adam(bp.Network([3, 2]), RAW_X, Y).network.target_scaling is None


def test_a_scaling_stays_through_new_data():
    network = regressor().standardize(RAW_X, RAW_Y)
    before = np.array(network.input_scaling)
    bp.Adam(network, RAW_X[:9], RAW_Y[:9]).set_data(RAW_X[9:], RAW_Y[9:])
    assert_array_equal(network.input_scaling, before)


def test_a_refused_trainer_leaves_the_network_new():
    network = bp.Network([3, 2])
    with pytest.raises(ValueError, match="reaches"):
        bp.Adam(network, RAW_X, RAW_Y)
    assert network.input_scaling is None
    network.standardize(RAW_X)


def test_dropped_patterns_do_not_shape_the_scaling():
    inputs = np.vstack([[1e9, np.nan, 0], RAW_X])
    targets, weights = np.vstack([[np.inf, 0], RAW_Y]), [0] + [1] * 100
    network = bp.Adam(regressor(), inputs, targets, sample_weight=weights).network
    assert_allclose(network.input_scaling, [RAW_X.mean(axis=0), RAW_X.std(axis=0)])


def test_timestamps_and_constant_columns_learn_in_float32():
    times = 1.7e9 + 100 * X[:, 0]
    inputs = np.column_stack([times, np.full(100, 0.1), np.full(100, 1e200)])
    targets = np.column_stack([1.7e9 + 100 * np.sin(2 * X[:, 0]), np.full(100, 7.3)])
    network = regressor()
    assert bp.LevenbergMarquardt(network, inputs, targets).train(30).error < 0.5
    assert_allclose(network.predict(inputs), targets, rtol=0, atol=2)


def test_float32_rounding_is_not_scaled_up_into_a_signal(dtype):
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 400).astype(np.float32)
    X = np.column_stack([shares, shares.sum(axis=1)]).astype(dtype)
    assert np.ptp(X[:, 3]) > 0
    assert bp.Adam(bp.Network([4, 1]), X, shares[:, 0]).network.input_scaling is None
    assert bp.Network([4, 1]).standardize(X).input_scaling.scale[3] == 1
