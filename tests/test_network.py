"""What a Network is, shows and gives back."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bpcore as bp
from tests.problems import XOR_X, XOR_Y, run_python, smooth_data
from tests.reference import Reference


@pytest.mark.parametrize(
    ("layers", "shortcuts", "links"),
    [
        ([3, 2], None, [(0, 1)]),
        ("3-2-x", None, [(0, 1)]),
        (np.array([3, 4, 2]), None, [(0, 1), (1, 2)]),
        ("3-4-5-2-x", None, [(0, 1), (1, 2), (0, 3), (2, 3)]),
        ((3, 4, 5, 2), "all", [(0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3)]),
    ],
)
def test_views_follow_the_documented_order(layers, shortcuts, links):
    network = bp.Network(layers, shortcuts=shortcuts, init=1, seed=0)
    twin = Reference(network)
    assert list(network.weights) == links
    np.testing.assert_equal(dict(network.weights), twin.weights)
    np.testing.assert_equal(dict(network.biases), twin.biases)


def test_edits_through_any_view_reach_the_predictions(dtype):
    network = bp.Network([2, 1], output="linear", init="zeros", dtype=dtype)
    flat = network.parameters
    network.weights[0, 1][1] = 2
    network.biases[1] += 5
    flat[0] = 3
    assert network.predict([10, 100]) == 235
    network.parameters = [1, 2, 3]
    network.weights[0, 1] *= 2
    network.biases = {1: 7}
    assert flat.tolist() == [2, 4, 7]
    assert flat.dtype == network.predict([1, 1]).dtype == dtype


def test_assignment_copies():
    network, values = bp.Network([2, 1]), np.ones(3, np.float32)
    network.parameters = values
    values[:] = 0
    assert network.parameters.tolist() == [1, 1, 1]


def test_a_refused_assignment_changes_nothing():
    network = bp.Network([2, 3, 1], seed=0)
    before = network.parameters.copy()
    with pytest.raises(ValueError, match=r"weights\[\(1, 2\)\] has shape \(3, 1\)"):
        network.weights = {(0, 1): 0, (1, 2): [1, 2]}
    for value in (np.zeros((3, 2)), np.zeros(3), np.nan, 1e39):
        with pytest.raises(ValueError, match=r"weights\[\(0, 1\)\]"):
            network.weights[0, 1] = value
    with pytest.raises(KeyError, match=r"its keys are \[1, 2\]"):
        network.biases[0] = 1
    with pytest.raises(TypeError, match="mapping"):
        network.weights = [0, 0]
    assert_array_equal(network.parameters, before)


@pytest.mark.parametrize(("hidden", "fan"), [("tanh", 100 + 50), ("relu", 100)])
def test_automatic_weights_are_glorot_or_he(hidden, fan):
    network = bp.Network([100, 50, 1], hidden=hidden, seed=0)
    quantiles = np.quantile(network.weights[0, 1], [0, 0.25, 0.5, 0.75, 1]) / np.sqrt(6 / fan)
    assert_allclose(quantiles, [-1, -0.5, 0, 0.5, 1], atol=0.05)
    assert not any(biases.any() for biases in network.biases.values())


def test_a_number_as_init_includes_the_biases():
    network = bp.Network([3, 500, 1], init=0.3, seed=0)
    assert 0.29 < abs(network.biases[1]).max() <= abs(network.parameters).max() <= 0.3


def test_the_seed_decides_the_weights():
    seeds = [1, 1, 2, None, None]
    assert len({bp.Network("2-3-1", seed=seed).parameters.tobytes() for seed in seeds}) == 4


def test_prediction_shapes():
    network = bp.Network([3, 4, 2])
    assert network.predict(np.ones((5, 3))).shape == (5, 2)
    assert network.predict(np.ones((1, 3))).shape == (1, 2)
    assert network.predict(np.ones(3)).shape == network.predict([1, 2, 3]).shape == (2,)
    assert bp.Network([1, 2]).predict(np.ones(5)).shape == (5, 2)


def test_the_first_trainer_decides_whether_predictions_are_flat():
    flat, column = bp.Network("2-3-1"), bp.Network("2-3-1")
    for network, targets in [(flat, [XOR_Y[:, 0], XOR_Y]), (column, [XOR_Y, XOR_Y[:, 0]])]:
        for Y in targets:
            bp.Adam(network, XOR_X, Y)
    assert flat.predict(XOR_X).shape == (4,)
    assert column.predict(XOR_X).shape == (4, 1)
    assert flat.predict(XOR_X[:1]).shape == flat.predict(XOR_X[0]).shape == (1,)


def test_the_error_report():
    (X, Y), weights = smooth_data(), np.arange(30.0)
    Y[0] = 50  # its weight is zero
    network = bp.Network([3, 4, 2], dtype="float64", seed=0)
    errors = Y - Reference(network).predict(X)
    report = network.evaluate(X, Y, sample_weight=weights)
    assert report.loss == pytest.approx(0.5 * weights @ (errors**2).sum(axis=1))
    assert report.rms == pytest.approx(np.average((errors**2).mean(axis=1), weights=weights) ** 0.5)
    assert report.max_error == pytest.approx(abs(errors[1:]).max())
    assert report.accuracy is None
    assert repr(report).startswith(f"ErrorReport(loss={report.loss:.6g}, rms=")


def test_labels_mean_one_hot_rows():
    X, labels = smooth_data()[0], np.arange(30) % 3
    network = bp.Network([3, 4, 3], output="softmax", seed=0)
    report = network.evaluate(X, labels)
    assert report == network.evaluate(X, np.eye(3)[labels])
    assert report.accuracy == pytest.approx((network.predict(X).argmax(axis=1) == labels).mean())
    assert report.loss == pytest.approx(Reference(network).loss(X, np.eye(3)[labels]), rel=1e-5)
    twin = network.copy()
    bp.Adam(network, X, labels).train(3)
    bp.Adam(twin, X, np.eye(3)[labels]).train(3)
    assert_array_equal(network.parameters, twin.parameters)


@pytest.mark.parametrize("scaled", [False, True])
def test_one_output_is_a_class_above_one_half(scaled):
    X = smooth_data(200)[0]
    y = X[:, 0] > 0.6
    network = bp.Network([3, 1], output="linear", init=1, seed=1)
    if scaled:
        network.standardize(X, y)
    expected = ((network.predict(X)[:, 0] > 0.5) == y).mean()
    assert network.evaluate(X, y).accuracy == pytest.approx(expected)


@pytest.mark.parametrize("Y", [[[0], [0.5], [1], [1]], [[1, 1], [0, 1], [1, 0], [0, 1]]])
def test_no_accuracy_unless_the_targets_are_classes(Y):
    assert bp.Network([2, len(Y[0])]).evaluate(XOR_X, Y).accuracy is None


@pytest.mark.parametrize(
    "duplicate",
    [bp.Network.copy, copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))],
)
def test_a_duplicate_is_equal_and_independent(duplicate, dtype):
    X, Y = smooth_data(outputs=1)
    network = bp.Network("3-4-1-x", hidden="relu", output="linear", dtype=dtype)
    bp.Adam(network, 100 * X, 100 * Y[:, 0]).train(2)
    expected, twin = network.predict(X), duplicate(network)
    network.parameters = 0
    assert_array_equal(twin.predict(X), expected, strict=True)
    assert repr(twin) == repr(network)


def test_repr():
    assert repr(bp.Network("2-1-1-x")) == (
        "Network('2-1-1-x', hidden='sigmoid', output='sigmoid', dtype='float32', 7 parameters)"
    )
    network = bp.Network([2, 3, 3, 1], hidden=["relu", "tanh"], output="linear", shortcuts="all")
    assert "hidden=['relu', 'tanh'], output='linear', shortcuts='all'" in repr(network)
    assert repr(network.standardize(XOR_X, XOR_Y)).endswith("scaled inputs and targets)")


def test_importing_leaves_the_slow_modules_for_later():
    script = "import numpy; old = set(sys.modules); import bpcore; print(*set(sys.modules) - old)"
    loaded = {name.partition(".")[0] for name in run_python(script).stdout.split()}
    assert not loaded & {"tqdm", "matplotlib", "sklearn", "onnx", "concurrent", "zipfile"}
