"""Arrays as people bring them."""

import decimal
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import bpcore as bp
from tests.problems import smooth_data

# Zeros and ones, which every form can hold.
X = np.random.default_rng(0).integers(0, 2, (70, 19)).astype(float)
Y = X[:, :2] * X[:, 2:4]
WEIGHTS = np.maximum(X[:, 4], X[:, 5])


def read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), offset=1).reshape(array.shape)


def field_of_records(array):
    records = np.zeros(array.shape, [("value", "f8"), ("tag", "i4")])
    records["value"] = array
    return records["value"]


def in_pandas(array):
    return pd.DataFrame(array) if array.ndim == 2 else pd.Series(array)


FORMS = {
    "list": lambda array: array.tolist(),
    "list of rows": list,
    **{
        name: lambda array, name=name: array.astype(name)
        for name in ("int64", "uint8", "bool", "float16", "float32", "g", ">f8", ">f4", "O")
    },
    "decimals": np.vectorize(decimal.Decimal, otypes=[object]),
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 3, axis=-1)[..., ::3],
    "every other row": lambda array: np.repeat(array, 2, axis=0)[::2],
    "reversed rows": lambda array: array[::-1].copy()[::-1],
    "reversed": lambda array: np.flip(np.flip(array).astype("float32")),
    "read-only": read_only,
    "unaligned": unaligned,
    "field of records": field_of_records,
    "nothing masked": np.ma.masked_invalid,
    "pandas": in_pandas,
    "nullable pandas": lambda array: in_pandas(array).astype("Int64"),
    "polars": lambda array: pl.DataFrame(array) if array.ndim == 2 else pl.Series(array),
}


def everything(inputs, targets, weights, scaled):
    """The figures of every call that takes arrays."""
    network = bp.Network([19, 5, 2], output="linear", seed=0)
    if scaled:
        network.standardize(inputs, targets)
    trainer = bp.Backpropagation(network, inputs, targets, sample_weight=weights)
    trainer.train(2)
    trainer.set_data(inputs, targets)
    many = bp.train_many([trainer], 2)[0]
    adam = bp.Adam(network, inputs, targets).train(2, validation=(inputs, targets, weights))
    # Long enough for the table to be staged, and then too short.
    short_batches = bp.Adam(network, inputs, targets, batch_size=3, shuffle=False)
    return [
        [short_batches.train(iterations).error for iterations in (5, 1)],
        many.error,
        dict(adam.history),
        network.predict(inputs),
        network.input_jacobian(inputs),
        network.evaluate(inputs, targets, sample_weight=weights),
        network.gradient(inputs, targets),
    ]


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_bits_and_is_left_alone(form, scaled):
    arrays = [FORMS[form](array) for array in (X, Y, WEIGHTS)]
    np.testing.assert_equal(everything(*arrays, scaled), everything(X, Y, WEIGHTS, scaled))
    for array, original in zip(arrays, (X, Y, WEIGHTS), strict=True):
        assert_array_equal(np.asarray(array, float), original)


def between_nans(array):
    return np.pad(array, 3, constant_values=np.nan)[3:-3, 3:-3]


def wide_figures(inputs, dtype):
    network = bp.Network([inputs.shape[1], 5, 2], seed=0, auto_scale=False, dtype=dtype)
    errors = [bp.Rprop(network, inputs, Y).train(iterations).error for iterations in (1, 5)]
    errors += [bp.Adam(network, inputs, Y, batch_size=9, shuffle=False).train(1).error]
    return errors, network.predict(inputs), network.gradient(inputs, Y)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("columns", [144, 147])
def test_wide_rows_give_the_same_bits_in_place_or_converted(columns, dtype):
    cells = np.random.default_rng(1).normal(size=len(Y) + columns - 1).astype("f4").astype(dtype)
    windows = np.lib.stride_tricks.sliding_window_view(cells, columns)
    names = ("float32", "fortran", "strided", "every other row", "reversed rows", "reversed")
    views = [FORMS[name](windows) for name in names] + [windows, between_nans(windows)]
    for view in [*views, np.broadcast_to(windows[0], windows.shape)]:
        clean = np.array(view, "f8", order="C")
        np.testing.assert_equal(wide_figures(view, dtype), wide_figures(clean, dtype))


def forward_figures(network, inputs):
    weights = np.arange(len(inputs)) % 9
    return network.predict(inputs), network.evaluate(inputs, inputs[:, :2], sample_weight=weights)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(("hidden", "scaled"), [("relu", False), ("tanh", True)])
@pytest.mark.parametrize("layers", ["43-8-2", "83-16-2", "131-23-5-2", "200-47-2", "701-143-2"])
def test_narrowing_layers_give_the_same_bits_by_rows_or_columns(layers, hidden, scaled, dtype):
    network = bp.Network(layers, hidden=hidden, output="linear", dtype=dtype, seed=0)
    inputs = np.random.default_rng(3).normal(size=(320, network.layers[0])).astype("f4")
    if scaled:
        network.standardize(inputs + 3)
    else:
        inputs[72] = 3e38  # it overflows the first layer in float32, but is no bad input
    expected = forward_figures(network, np.asfortranarray(inputs))
    for view in (inputs, inputs.astype("f8"), between_nans(inputs)):
        np.testing.assert_equal(forward_figures(network, view), expected)
    for bad in (np.nan, np.inf, -np.inf):
        inputs[130, -1] = bad
        with pytest.raises(ValueError, match="row 130"):
            network.predict(inputs)


@pytest.mark.parametrize("method", [bp.LBFGS, bp.LevenbergMarquardt])
@pytest.mark.parametrize("layers", ["147-1-1", "83-15-1"])
def test_trial_points_pass_through_wide_and_narrowing_layers(layers, method, dtype):
    network = bp.Network(layers, output="linear", dtype=dtype, seed=0)
    inputs = np.random.default_rng(4).normal(size=(256, network.layers[0]))
    result = method(network, inputs, inputs[:, 0]).train(2)
    assert result.error == pytest.approx(network.evaluate(inputs, inputs[:, 0]).rms, rel=1e-6)


def large_table_figures(inputs, hidden):
    targets, weights = inputs[:, :2] * 0.5, np.arange(len(inputs)) % 9
    network = bp.Network([inputs.shape[1], hidden, 2], seed=0, auto_scale=False)
    trainers = [
        bp.Adam(network, inputs, targets, batch_size=5),
        bp.Adam(network, inputs, targets, batch_size=200),
        bp.Rprop(network, inputs, targets, sample_weight=weights),
    ]
    return [trainer.train(1).error for trainer in trainers], network.predict(inputs)


@pytest.mark.parametrize(("columns", "hidden"), [(61, 24), (300, 3)])
def test_tables_that_are_fetched_ahead_give_the_same_bits(columns, hidden):
    # Past 16 MB, even without the rows that weigh nothing. A column-major one is not fetched so.
    inputs = np.random.default_rng(2).random((2_500_001 // columns, columns))
    np.testing.assert_equal(
        large_table_figures(inputs, hidden), large_table_figures(np.asfortranarray(inputs), hidden)
    )


def test_memory_maps(tmp_path):
    maps = []
    for name, array in {"X": X, "Y": Y, "weights": WEIGHTS}.items():
        np.save(tmp_path / name, array)
        maps.append(np.load(tmp_path / f"{name}.npy", mmap_mode="r"))
    np.testing.assert_equal(everything(*maps, True), everything(X, Y, WEIGHTS, True))


def test_float_data_is_not_copied(tmp_path, dtype):
    inputs = np.memmap(tmp_path / "inputs", dtype, "w+", shape=(100_000, 20))
    inputs[::2] = 50
    network, targets = bp.Network([20, 1], seed=0), inputs[:, 0] / 50
    tracemalloc.start()
    try:
        bp.Rprop(network, inputs, targets).train(1, validation=(inputs, targets))
        network.evaluate(inputs, targets)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < inputs.nbytes / 5


def test_one_dimensional_data():
    x, y = (column[:, 0] for column in smooth_data(inputs=1, outputs=1))
    flat, columns = (
        bp.Adam(bp.Network([1, 3, 1], seed=0), *data) for data in [(x, y), (x[:, None], y[:, None])]
    )
    assert flat.train(3).error == columns.train(3).error


def test_a_list_that_changes_is_read_again():
    rows, network = [[0.0], [1.0]], bp.Network([1, 1], init=1, seed=0)
    first = bp.Adam(network, rows, [0, 1])
    before, rows[0][0] = first.error, 0.5
    assert bp.Adam(network, rows, [0, 1]).error != before
    assert first.error == before


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ([["1", "2"]], TypeError, "X holds text"),
        (np.array([[1, "2"]], object), TypeError, r"text \('2'\) at row 0, column 1"),
        (pd.DataFrame({"a": [1], "b": ["x"]}), TypeError, r"text .* column 1 \('b'\)"),
        (pl.DataFrame({"a": [1], "b": ["x"]}), TypeError, "holds text"),
        ([[1, 2j]], TypeError, "X holds complex numbers"),
        (np.array([[1, np.complex64(2j)]], object), TypeError, "complex number at row 0"),
        (np.zeros((1, 2), "M8[s]"), TypeError, "X holds dates"),
        (np.ma.masked_equal([[1, 2]], 2), ValueError, "masked cell at row 0, column 1"),
        (list(np.ma.masked_equal([[1, 1], [1, 2]], 2)), ValueError, "masked cell at row 1, col"),
        ([[1, None]], ValueError, "missing value at row 0, column 1"),
        ([[1, 10**400]], ValueError, "too large for float64 at row 0, column 1"),
        (pd.DataFrame({"a": [1], "b": pd.array([None], "Int64")}), ValueError, r"1 \('b'\)"),
        (pl.DataFrame({"a": [1, 2], "b": [1, None]}), ValueError, r"row 1, column 1 \('b'\)"),
        (scipy.sparse.csr_matrix([[1, 2]]), TypeError, r"sparse matrix.*X.toarray\(\)"),
        (scipy.sparse.coo_array([[1, 2]]), TypeError, "sparse matrix"),
        (None, TypeError, "got None"),
        ({"a": 1}, TypeError, "type dict"),
    ],
)
def test_what_is_no_table_of_real_numbers(value, error, message):
    network = bp.Network([2, 1])
    for call in (network.predict, network.standardize):
        with pytest.raises(error, match=message):
            call(value)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_column_names_are_remembered(frame):
    inputs, targets = frame({"age": [1, 2], "height": [3, 5]}), frame({"ill": [0, 1]})
    trainer = bp.Backpropagation(bp.Network([2, 1]), inputs, targets)
    network = trainer.network
    assert (network.input_names, network.target_names) == (("age", "height"), ("ill",))
    assert_array_equal(network.predict(inputs), network.predict(inputs.to_numpy()))
    for call in (
        network.predict,
        network.copy().predict,
        network.input_jacobian,
        bp.Ensemble([network]).predict,
        lambda X: network.evaluate(X, targets),
        lambda X: bp.Adam(network, X, targets),
        lambda X: trainer.set_data(X, targets),
        lambda X: trainer.train(1, validation=(X, targets)),
    ):
        with pytest.raises(ValueError, match=r"order \['height', 'age'\]"):
            call(inputs[["height", "age"]])
        with pytest.raises(ValueError, match=r"missing \['height'\], unexpected \['weight'\]"):
            call(frame({"age": [1, 2], "weight": [3, 5]}))
    with pytest.raises(ValueError, match=r"Y does not have .* missing \['ill'\]"):
        network.evaluate(inputs, frame({"well": [1, 0]}))


def test_a_pandas_row_is_checked_by_name():
    inputs = pd.DataFrame({"age": [1, 2], "height": [3, 5]})
    network = bp.Network([2, 1]).standardize(inputs)
    assert network.predict(inputs.iloc[1]) == network.predict([2, 5])
    with pytest.raises(ValueError, match="order"):
        network.predict(inputs.iloc[1][::-1])


def test_the_index_of_a_series_is_not_taken_for_column_names():
    inputs = pd.DataFrame([[0.1], [0.2], [0.3]])  # its column and its first row are both called 0
    network = bp.Adam(bp.Network([1, 1]), inputs, inputs).network
    assert network.evaluate(inputs[0], inputs[0]) == network.evaluate(inputs, inputs)


def test_columns_may_be_named_like_attributes():
    frame = pd.DataFrame({"tocsr": [0.0, 1.0], "recordmask": [1.0, 0.0]})
    network = bp.Network([2, 1], seed=0)
    assert_array_equal(network.predict(frame), network.predict(frame.to_numpy()))


def test_polars_dates_are_refused():
    frame = pl.DataFrame({"size": [1.0, 2.0], "day": pl.Series([1, 2]).cast(pl.Date)})
    with pytest.raises(TypeError, match="X holds dates"):
        bp.Network([2, 1]).predict(frame)
