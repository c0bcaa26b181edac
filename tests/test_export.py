"""Exported C, compiled strictly, and exported graphs under ONNX Runtime, against `predict`."""

import itertools
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bpcore as bp

HIDDEN = ["sigmoid", "tanh", "relu", "leaky_relu", "softsign", "linear"]
TOLERANCES = {"float32": 1e-5, "float64": 1e-13}
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-O2"]
STRICTER = ["-Wconversion", "-Wdouble-promotion", "-Wshadow", "-Wmissing-prototypes"]
COMPILER = shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")
DRIVER = """
#include <stdio.h>
#include "model.c"
int main(void) {
    REAL x[MODEL_INPUTS], y[MODEL_OUTPUTS];
    FILE *inputs = fopen("inputs", "rb"), *outputs = fopen("outputs", "wb");
    while (fread(x, sizeof x, 1, inputs)) {
        model_predict(x, y);
        fwrite(y, sizeof y, 1, outputs);
    }
    return fclose(outputs);
}
"""
HOSTILE_NAMES = [
    "*/ #error escaped",
    "/* nested",
    "*\\\n/ #error spliced",
    "*??/\n/ #error trigraph",
    "ends in ??/",
    "ends in \\",
    "line\rbreak\x00\x1a\x7f",
    "\u202eright to left, größe, \ud800",
    "{real} %s m/s",
]

needs_compiler = pytest.mark.skipif(COMPILER is None, reason="no C compiler")
both_exporters = pytest.mark.parametrize(
    "export", [lambda model, **options: bp.to_c(model, "model", **options), bp.to_onnx],
    ids=["c", "onnx"],
)  # fmt: skip


class Frame:
    """Stands in for a data frame, whose libraries refuse some of the hostile names."""

    def __init__(self, values, columns):
        self.values, self.columns = values, columns

    def __array__(self, dtype=None, copy=None):
        return self.values


def compile_c(folder, *arguments):
    subprocess.run([COMPILER, *STRICT, *STRICTER, *arguments], cwd=folder, check=True)


def run_c(folder, model, X, **options):
    (folder / "model.c").write_text(bp.to_c(model, "model", **options), encoding="ascii")
    (folder / "driver.c").write_text(DRIVER)
    real = "float" if X.dtype == np.float32 else "double"
    compile_c(folder, f"-DREAL={real}", "driver.c", "-o", "driver", "-lm")
    X.tofile(folder / "inputs")
    subprocess.run([folder / "driver"], cwd=folder, check=True)
    return np.fromfile(folder / "outputs", X.dtype).reshape(len(X), -1)


def run_onnx(model, X, **options):
    import onnx
    import onnxruntime

    graph = bp.to_onnx(model, **options)
    onnx.checker.check_model(graph, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), settings)
    return session.run(["Y"], {"X": X})[0]


@pytest.fixture(params=[pytest.param("c", marks=needs_compiler), "onnx"])
def run(request, tmp_path):
    """run(model, X, **options) exports a model and applies it. X's dtype must be the export's."""
    if request.param == "onnx":
        return run_onnx
    return lambda *arguments, **options: run_c(tmp_path, *arguments, **options)


def normal(rows, columns, dtype="float64"):
    return np.random.default_rng(columns).normal(size=(rows, columns)).astype(dtype)


def random_network(layers, seed=0, **settings):
    return bp.Network(layers, init=1.0, seed=seed, **settings)


def scaled_network(X, Y, **settings):
    layers = [X.shape[1], 4, Y.shape[1]]
    return random_network(layers, hidden="tanh", output="linear", **settings).standardize(X, Y)


def assert_close(found, expected, dtype, unit=1):
    tolerance = TOLERANCES[dtype]
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance * unit, equal_nan=False)


@pytest.mark.parametrize("activation", [*HIDDEN, "softmax"])
def test_every_activation(run, activation, dtype):
    hidden = "tanh" if activation == "softmax" else activation
    network = random_network([3, 7, 4], hidden=hidden, output=activation, dtype=dtype)
    X = 2 * normal(40, 3, dtype)
    assert_close(run(network, X), network.predict(X), dtype)


@pytest.mark.parametrize(
    ("layers", "hidden", "shortcuts"),
    [
        ([1, 1], [], None),
        ([2, 1, 1], ["sigmoid"], "input-output"),
        ([4, 4, 4, 4], ["relu", "tanh"], "input-output"),
        ([5, 3, 17, 2, 6, 1, 4, 3], HIDDEN, "all"),
    ],
)
def test_shortcuts_and_depths(run, layers, hidden, shortcuts, dtype):
    network = random_network(layers, hidden=hidden, shortcuts=shortcuts, dtype=dtype)
    X = normal(20, layers[0], dtype)
    assert_close(run(network, X), network.predict(X), dtype)


def test_scaling_reaches_shortcuts_and_outputs(run, dtype):
    X = (normal(30, 3) * [1e-6, 50, 0] + [0, 3000, 7]).astype(dtype)
    network = scaled_network(X, normal(30, 2) * 100 + [5, -900], shortcuts="all", dtype=dtype)
    assert_close(run(network, X), network.predict(X), dtype, unit=100)


def test_a_rectified_output_is_scaled_after_it_bends(run, dtype):
    X = normal(40, 3, dtype)
    network = bp.Network([3, 4, 2], output="leaky_relu", dtype=dtype, seed=0)
    bp.Adam(network, X, 500 * abs(X[:, :2]))
    assert network.target_scaling
    assert_close(run(network, X), network.predict(X), dtype, unit=500)


def test_scaling_comes_before_the_cast(run):
    """Rounding this mean to float32 would move the inputs by up to half of their scale."""
    X = (1e7 + normal(30, 2)).astype("float32")
    network = random_network([2, 4, 1]).standardize(X)
    assert_close(run(network, X, dtype="float32"), network.predict(X), "float32")


@pytest.mark.parametrize(("mean", "scale"), [(1e-60, 1e-60), (0.5, 1 + 2e-8), (1e200, 1e199)])
def test_scaling_that_float32_takes_for_nothing_or_cannot_hold(run, mean, scale):
    column = mean + scale * np.array([[-1.0], [1]])
    network = scaled_network(column, column, dtype="float64")
    assert_close(run(network, column), network.predict(column), "float64", unit=scale)


def test_ensemble_of_unlike_networks(run, dtype):
    X, Y = 20 * normal(30, 3, dtype), normal(30, 2)
    ensemble = bp.Ensemble(
        [
            scaled_network(X, Y, dtype=dtype),
            random_network([3, 2], output="softmax", dtype=dtype),
            random_network("3-5-2-x", hidden="softsign", output="tanh", dtype=dtype),
        ]
    )
    assert_close(run(ensemble, X), ensemble.predict(X), dtype)


@pytest.mark.parametrize("dtypes", [["float32"], ["float32", "float64"]])
def test_ensemble_has_its_widest_dtype(run, dtypes):
    ensemble = bp.Ensemble([random_network([3, 4, 2], dtype=dtype) for dtype in dtypes])
    X = normal(10, 3, dtypes[-1])
    assert_close(run(ensemble, X), ensemble.predict(X), "float32")


@pytest.mark.parametrize(("own", "wanted"), list(itertools.permutations(TOLERANCES)))
def test_dtype_overrides_the_models(run, own, wanted):
    network, X = random_network([3, 4, 2], dtype=own), normal(10, 3, wanted)
    assert_close(run(network, X, dtype=np.dtype(wanted)), network.predict(X), "float32")


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "softsign", "softmax"])
def test_huge_inputs_saturate(run, activation, dtype):
    network = bp.Network([1, 2], output=activation, init="zeros", dtype=dtype)
    # But for softmax, which has no limit there, the last net inputs overflow to infinity.
    network.weights[0, 1] = [[0.4, -0.4]] if activation == "softmax" else [[4, -4]]
    sizes = np.array([100, 1e4, 1e20, 1e35, np.finfo(dtype).max], dtype)
    X = np.concatenate([sizes, -sizes])[:, None]
    assert_close(run(network, X), network.predict(X), dtype)


@needs_compiler
def test_c_passes_nan_on(tmp_path):
    network = random_network([2, *[3] * 7], hidden=HIDDEN, output="softmax")
    assert np.isnan(run_c(tmp_path, network, np.array([[np.nan, 1]], "float32"))).all()


@needs_compiler
def test_c_keeps_every_bit_of_the_weights(tmp_path, dtype):
    limits = np.finfo(dtype)
    values = [limits.max, limits.tiny, limits.smallest_subnormal, 1, *normal(1, 200)[0]]
    network = bp.Network([1, len(values)], output="linear", init="zeros", dtype=dtype)
    network.biases[1] = values
    assert_array_equal(run_c(tmp_path, network, np.ones((1, 1), dtype))[0], network.biases[1])


@pytest.mark.parametrize("role", ["input", "target"])
class TestUnresolvedColumn:
    @pytest.fixture
    def case(self, role):
        X, Y = normal(30, 2), normal(30, 3)
        (X if role == "input" else Y)[:, 1] += 1.7e9
        network = random_network([2, 4, 3], output="linear")
        return network.standardize(Frame(X, ["a", "time"]), Frame(Y, ["b", "time", "c"])), X

    @both_exporters
    def test_is_refused_with_advice(self, export, role, case):
        message = rf"{role} column 1 \('time'\) has mean 1.7e\+09.*dtype='float64'"
        with pytest.raises(ValueError, match=f"model's {message}"):
            export(case[0])
        with pytest.raises(ValueError, match=rf"model.networks\[1\]'s {message}"):
            export(bp.Ensemble([bp.Network([2, 3]), case[0]]))

    def test_matches_in_float64(self, run, case):
        network, X = case
        assert_allclose(run(network, X, dtype="float64"), network.predict(X), rtol=0, atol=1e-5)


def test_a_column_just_inside_the_limit_keeps_four_digits(run):
    X = np.linspace(-1, 1, 50)[:, None]
    X = X / X.std() + 1023.5
    network = bp.Network([1, 1], output="linear", init="zeros").standardize(X, X)
    network.weights[0, 1] = [[1]]
    assert_allclose(run(network, X.astype("float32")), X, rtol=0, atol=1e-4)


@both_exporters
class TestRefusals:
    @pytest.mark.parametrize("value", [np.nan, np.inf])
    def test_parameters_that_are_not_finite(self, export, value):
        network = bp.Network([2, 2])
        network.parameters[3] = value
        with pytest.raises(ValueError, match=rf"parameters\[3\] is {value}, but must be finite"):
            export(network)

    def test_parameters_beyond_float32(self, export):
        network = bp.Network([2, 2], dtype="float64")
        network.parameters[0] = 1e100
        with pytest.raises(ValueError, match="must fit in float32: export with dtype='float64'"):
            export(network, dtype="float32")

    def test_other_models_and_dtypes(self, export):
        with pytest.raises(TypeError, match="model must be a Network or an Ensemble, got list"):
            export([bp.Network([2, 2])])
        with pytest.raises(ValueError, match="dtype must be 'float32' or 'float64'"):
            export(bp.Network([2, 2]), dtype="float16")


@pytest.mark.parametrize(
    "name", ["", "2x", "a-b", "a b", "a\n", "größe", "x;y", "int", "_Bool", "_", "__builtin"]
)
def test_name_must_be_a_c_identifier(name):
    with pytest.raises(ValueError, match="name must be a C identifier"):
        bp.to_c(bp.Network([2, 2]), name)


def test_name_must_be_a_string():
    with pytest.raises(TypeError, match="name must be a string"):
        bp.to_c(bp.Network([2, 2]), b"model")


@needs_compiler
def test_files_share_a_translation_unit_whatever_their_names(tmp_path):
    ensemble = bp.Ensemble([bp.Network([2, 3, 1], hidden="tanh")] * 2)
    names = ["x", "net", "tanh", "layer", "_9", "Interval"]
    source = "".join(bp.to_c(ensemble, name) for name in names)
    (tmp_path / "all.c").write_text(source)
    compile_c(tmp_path, "-c", "all.c")
    assert set(re.findall("#include.*", source)) == {"#include <math.h>"}


@pytest.fixture
def hostile():
    X = normal(10, len(HOSTILE_NAMES), "float32")
    network = random_network([X.shape[1]] * 2, output="linear")
    return network.standardize(Frame(X, HOSTILE_NAMES), Frame(X, HOSTILE_NAMES[::-1])), X


def test_column_names_are_inert(run, hostile):
    network, X = hostile
    assert_close(run(network, X), network.predict(X), "float32")


def test_column_names_can_be_read_back(hostile):
    model = bp.Ensemble([bp.Network(hostile[0].layers), hostile[0]])
    source = bp.to_c(model, "model")
    properties = {entry.key: entry.value for entry in bp.to_onnx(model).metadata_props}
    for array, key, names in (
        ("x", "input_names", HOSTILE_NAMES),
        ("y", "target_names", HOSTILE_NAMES[::-1]),
    ):
        assert list(map(json.loads, re.findall(rf" \* {array}\[\d+\]  (.*)", source))) == names
        assert json.loads(properties[key]) == names


@pytest.mark.parametrize("target_shape", [(5,), (5, 1)])
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_onnx_output_is_shaped_like_predict(target_shape, rows):
    X, network = normal(5, 2, "float32"), random_network([2, 3, 1])
    bp.Rprop(network, X, np.full(target_shape, 0.5))
    for model in network, bp.Ensemble([network, random_network([2, 1])]):
        found, expected = run_onnx(model, X[:rows]), model.predict(X)[:rows]
        assert found.shape == expected.shape == (rows, *target_shape[1:])
        assert_close(found, expected, "float32")


def test_onnx_is_imported_on_use():
    code = "import sys, bpcore; sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_missing_onnx_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        bp.to_onnx(bp.Network([2, 2]))
