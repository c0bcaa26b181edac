"""Bad input is refused with its name, what was found and what is expected."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bpcore as bp
from tests.problems import every_trainer, make_trainer, smooth_data

X, Y = smooth_data()


def with_cell(table, value):
    changed = table.copy()
    changed[7, 1] = value
    return changed


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"layers": [3]}, ValueError, "layers must have from 2 to 256 sizes.*got 1"),
        ({"layers": [3, 0]}, ValueError, "layers must be at least 1, got 0"),
        ({"layers": [3, 2.0]}, TypeError, "layers must be an integer, got 2.0"),
        ({"layers": [3, True]}, TypeError, "layers must be an integer"),
        ({"layers": [3, np.ones(2, int)]}, TypeError, "layers must be an integer"),
        ({"layers": {3, 2}}, TypeError, "layers must be a list"),
        ({"layers": b"3-2"}, TypeError, "layers must be a list"),
        ({"layers": 3}, TypeError, "layers must be a list"),
        ({"layers": "3x2"}, ValueError, "layers must look like '2-3-1'"),
        ({"layers": [3, 10**12]}, ValueError, "at most 1,000,000"),
        ({"layers": [10**6] * 256}, ValueError, "the limit is 50,000,000"),
        ({"layers": range(1, 10**12)}, ValueError, "from 2 to 256"),
        ({"layers": "3-4-2-x", "shortcuts": "all"}, ValueError, "means shortcuts='input-output'"),
        ({"layers": [3, 1], "output": "softmax"}, ValueError, "two units or more"),
        ({"hidden": "softmax"}, ValueError, "hidden must be one of 'sigmoid', .*got 'softmax'"),
        ({"hidden": ["tanh"] * 2}, ValueError, "hidden has 2 activations"),
        ({"output": None}, TypeError, "output must be one of"),
        ({"shortcuts": True}, TypeError, "shortcuts must be one of None, 'input-output', 'all'"),
        ({"init": "xavier"}, ValueError, "init .* 'auto', 'zeros'"),
        ({"init": -1}, ValueError, "init must be at least 0"),
        ({"init": 10**400}, ValueError, "init must be finite"),
        ({"auto_scale": "no"}, TypeError, "auto_scale must be True or False"),
        ({"dtype": "float16"}, ValueError, "dtype must be 'float32' or 'float64'"),
        ({"dtype": "f,,("}, ValueError, "dtype must be"),
        ({"seed": -1}, ValueError, "seed must be at least 0"),
        ({"seed": 2**64}, ValueError, "seed must be at most"),
    ],
)
def test_network_arguments(keywords, error, message):
    with pytest.raises(error, match=message):
        bp.Network(**({"layers": [3, 4, 2]} | keywords))


BAD_INPUTS = [
    (X[:, :2], r"X has shape \(30, 2\), but the network has 3 inputs"),
    (X[:, :, None], r"X has shape \(30, 3, 1\)"),
    (np.float64(1), r"X has shape \(\)"),
    (X[:0], "X has no patterns"),
    ([], "X has no patterns"),
    ([[1, 2, 3], [1]], "X must have rows of equal length"),
    (with_cell(X, np.nan), "X has NaN at row 7, column 1"),
    (with_cell(X, -np.inf).astype("float32"), "X has infinity at row 7, column 1"),
    (with_cell(X, 1e39), r"X has 1e\+39 at row 7, column 1, which is too large for float32"),
]
BAD_TARGETS = [
    (Y[:29], "X has 30 patterns but (validation )?Y has 29"),
    (Y[:, 0], r"Y has shape \(30,\), but the network has 2 outputs"),
    (with_cell(Y, np.nan), "Y has NaN at row 7, column 1"),
    (with_cell(Y, np.inf), "Y has infinity at row 7, column 1"),
]
BAD_WEIGHTS = [
    (np.ones(29), r"sample_weight has shape \(29,\)"),
    (np.arange(30) - 1, "sample_weight has -1 at row 0"),
    (with_cell(X**2, np.nan)[:, 1], "sample_weight has nan at row 7"),
    (np.zeros(30), "sample_weight is all zero"),
]


@pytest.mark.parametrize(
    ("data", "message"),
    [((inputs, Y, None), message) for inputs, message in BAD_INPUTS]
    + [((X, targets, None), message) for targets, message in BAD_TARGETS]
    + [((X, Y, weights), message) for weights, message in BAD_WEIGHTS],
)
def test_every_door_refuses_bad_data_and_changes_nothing(data, message):
    trainer, untouched = make_trainer("adam"), make_trainer("adam")
    network, (inputs, targets, weights) = trainer.network, data
    for call in (
        lambda: bp.Rprop(network, inputs, targets, sample_weight=weights),
        lambda: network.evaluate(inputs, targets, sample_weight=weights),
        lambda: network.gradient(inputs, targets, sample_weight=weights),
        lambda: trainer.set_data(*data),
        lambda: trainer.train(1, validation=data),
        lambda: bp.train_many([trainer], 1, validation=data),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert trainer.train(2).error == untouched.train(2).error


@pytest.mark.parametrize(("inputs", "message"), BAD_INPUTS)
def test_prediction_refuses_bad_inputs(inputs, message):
    network = bp.Network([3, 4, 2])
    for call in (network.predict, network.input_jacobian, bp.Ensemble([network]).predict):
        with pytest.raises(ValueError, match=message):
            call(inputs)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_value_anywhere_among_wide_inputs(bad, dtype):
    """Zero weights and a rectifier must not hide it."""
    network = bp.Network([131, 3, 1], hidden="relu", init="zeros", dtype=dtype)
    for column in range(131):
        inputs = np.ones((70, 131), dtype)
        inputs[column % 70, column] = bad
        with pytest.raises(ValueError, match=f"row {column % 70}"):
            network.predict(inputs)


@pytest.mark.usefixtures("instruction_set")
def test_an_overflow_among_wide_inputs_is_not_bad_input():
    network = bp.Network([131, 3, 1], hidden="tanh", output="linear", init="zeros")
    network.parameters[:] = 1
    assert network.predict(np.full((5, 131), 3e38, "f4")).tolist() == [[4]] * 5


def test_class_labels_are_met_with_advice():
    with pytest.raises(ValueError, match="use output='softmax'"):
        bp.Adam(bp.Network([3, 2]), X, np.arange(30) % 2)
    with pytest.raises(TypeError, match=r"Y holds text.*Number the classes"):
        bp.Adam(bp.Network([3, 2], output="softmax"), X, ["cat", "dog"] * 15)


def test_one_bad_row():
    with pytest.raises(ValueError, match="X has NaN at row 0, column 2"):
        bp.Network([3, 2]).predict(np.array([0, 0, np.nan]))


def test_values_too_large_even_after_scaling():
    network = bp.Network([3, 2]).standardize(X * 1e-20)
    with pytest.raises(ValueError, match="too large for float32 even after scaling"):
        network.predict(X * 1e20)


@pytest.mark.parametrize(
    ("output", "targets", "message"),
    [
        ("sigmoid", 2 * Y, "sigmoid output only reaches from 0 to 1: use output='linear'"),
        ("tanh", Y - 2, "tanh output only reaches from -1 to 1"),
        ("softsign", Y + 1, "softsign output only reaches"),
        ("relu", -Y, "relu output only reaches from 0"),
        ("softmax", np.ones((30, 2)), "row 0 of Y sums to 2.*use output='sigmoid'"),
        ("softmax", np.arange(30), "label 2 at row 2.*from 0 to 1"),
        ("softmax", np.full(30, 0.5), "label 0.5 at row 0"),
        ("softmax", np.full(30, -1), "label -1 at row 0"),
    ],
)
def test_targets_out_of_reach(output, targets, message):
    with pytest.raises(ValueError, match=message):
        bp.Adam(bp.Network([3, 2], output=output), X, targets)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"learning_rate": 0}, ValueError, "learning_rate must be positive, got 0"),
        ({"learning_rate": np.nan}, ValueError, "learning_rate must be finite"),
        ({"learning_rate": "0.1"}, TypeError, "learning_rate must be a number"),
        ({"momentum": 1}, ValueError, "momentum must be below 1"),
        ({"update": "sgd"}, ValueError, "update must be one of 'online', .*got 'sgd'"),
        ({"batch_size": 8}, ValueError, "batch_size needs update='minibatch'"),
        ({"update": "minibatch", "batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"shuffle": 1}, TypeError, "shuffle must be True or False"),
        ({"loss": "cross_entropy"}, ValueError, "needs a sigmoid or softmax output"),
        ({"network": "3-2"}, TypeError, "network must be a bpcore.Network, got str"),
    ],
)
def test_backpropagation_arguments(keywords, error, message):
    arguments = {"network": bp.Network([3, 2], output="linear"), "X": X, "Y": Y}
    with pytest.raises(error, match=message):
        bp.Backpropagation(**(arguments | keywords))


@every_trainer
def test_common_keywords(method):
    for name, value in {"loss": "mse", "l2": -1, "seed": -1, "threads": 0}.items():
        with pytest.raises(ValueError, match=f"{name} must be .*got {value!r}"):
            make_trainer(method).__class__(bp.Network([3, 2]), X, Y, **{name: value})


def test_the_interface_is_no_method():
    with pytest.raises(TypeError, match="only the interface"):
        bp.Trainer(bp.Network([3, 2]), X, Y)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"max_iterations": -1}, ValueError, "max_iterations must be at least 0"),
        ({"max_iterations": 1e3}, TypeError, "max_iterations must be an integer"),
        ({"tolerance": 0}, ValueError, "tolerance must be positive"),
        ({"target_error": -1}, ValueError, "target_error must be at least 0"),
        ({"max_seconds": np.ones(2)}, TypeError, "max_seconds must be a number"),
        ({"validation": X}, TypeError, r"validation must be \(X, Y\)"),
        ({"validation": (X,)}, TypeError, "got tuple of length 1"),
        ({"patience": 5}, ValueError, "patience needs validation"),
        ({"patience": 0, "validation": (X, Y)}, ValueError, "patience must be at least 1"),
        ({"callback": 3}, TypeError, "callback must be callable"),
        ({"progress": "yes"}, TypeError, "progress must be True or False"),
        ({"checkpoint": 3}, TypeError, "checkpoint"),
    ],
)
def test_train_arguments(keywords, error, message):
    trainer, keywords = make_trainer("online"), {"max_iterations": 5} | keywords
    with pytest.raises(error, match=message):
        trainer.train(**keywords)
    with pytest.raises(error, match=message):
        bp.train_many([trainer], **keywords)
    assert_array_equal(trainer.network.parameters, make_trainer("online").network.parameters)
