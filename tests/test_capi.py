"""Builds examples/cython_package against the installed bpcore, and uses it."""

import importlib.util
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bpcore as bp
from tests.problems import (
    XOR_X,
    XOR_Y,
    assert_same_bits,
    every_trainer,
    make_trainer,
    smooth_data,
)

EXAMPLE = Path(__file__).parents[1] / "examples" / "cython_package"


@pytest.fixture(scope="module")
def surrogate(tmp_path_factory):
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("capi") / "package")
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--build-lib", "built"]
    subprocess.run(command, cwd=folder, check=True, env=os.environ | {"CFLAGS": "-O0"})
    (library,) = (folder / "built").iterdir()
    specification = importlib.util.spec_from_file_location("surrogate", library)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def test_signatures_stay_as_released():
    """Cython compares these strings when a package imports, so a change breaks built packages."""
    from bpcore import capi

    found = {
        name: repr(capsule).split('"')[1].replace("__pyx_t_6bpcore_4capi_", "")
        for name, capsule in capi.__pyx_capi__.items()
    }
    network, status = "struct Network const *", "enum Status"
    assert found == {
        "open_network": "struct Network *(PyObject *)",
        "close_network": "void (struct Network *)",
        **{f"{part}_count": f"Py_ssize_t ({network})" for part in ("input", "output", "parameter")},
        **{
            f"predict_{real}": f"{status} ({network}, {real} const *, Py_ssize_t, {real} *)"
            for real in ("float", "double")
        },
        **{
            f"gradient_{real}": f"{status} ({network}, {real} const *, {real} const *, Py_ssize_t, "
            f"double *, {real} *)"
            for real in ("float", "double")
        },
        "open_trainer": "struct Trainer *(PyObject *)",
        "close_trainer": "void (struct Trainer *)",
        "train": f"{status} (struct Trainer *, int64_t, double, double, int64_t *)",
        "training_error": f"{status} (struct Trainer *, double *)",
    }


def test_predictions_and_gradients_match_python(surrogate, dtype):
    X, Y = smooth_data(100, 3, 3)
    X, Y = 50 * X, 30 * Y
    network = bp.Network([3, 7, 3], output="linear", shortcuts="all", dtype=dtype, seed=0)
    model = surrogate.Model(network)
    bp.Adam(network, X, Y).train(2)  # scales the network after the handle was opened
    assert network.target_scaling is not None
    inputs = X.astype(np.float32)
    assert_array_equal(model.predict(inputs), network.predict(inputs).astype(np.float32))
    states = model.simulate(X[0], 3)
    assert_allclose(states[1:], network.predict(states[:-1]), rtol=1e-5)
    loss, gradient = model.gradient(X, Y)
    assert loss == network.gradient(X, Y)[0]
    assert_array_equal(gradient, network.gradient(X, Y)[1])


def test_a_handle_outlives_its_network_and_serves_many_threads(surrogate):
    network = bp.Network([3, 20, 2], seed=0)
    X = smooth_data(5000)[0].astype(np.float32)
    expected, model = network.predict(X), surrogate.Model(network)
    del network
    with ThreadPoolExecutor(4) as pool:
        for outputs in pool.map(model.predict, [X] * 8):
            assert_array_equal(outputs, expected)


@every_trainer
def test_training_equals_train(surrogate, method):
    trainer, twin = make_trainer(method), make_trainer(method)
    if isinstance(trainer, bp.LBFGS | bp.LevenbergMarquardt):
        with pytest.raises(TypeError, match="steps in Python"):
            surrogate.fit(trainer, 5)
        return
    assert surrogate.fit(trainer, 5) == (5, False, twin.train(5).error)
    trainer.iteration()
    twin.iteration()
    assert_same_bits(trainer, twin)


def test_tveters_count(surrogate):
    network = bp.Network("2-1-1-x", init="zeros", dtype="float64")
    trainer = bp.Backpropagation(network, XOR_X, XOR_Y, learning_rate=2.0, shuffle=False)
    assert surrogate.fit(trainer, 10_000, 0.1)[:2] == (617, True)


def test_failures_come_back_as_statuses(surrogate):
    network = bp.Network([2, 4, 1], hidden="relu", output="linear", seed=0)
    model = surrogate.Model(network)
    for rows in (1, 40):
        with pytest.raises(RuntimeError, match="status -2"):
            model.predict(np.full((rows, 2), np.nan, np.float32))
    with pytest.raises(RuntimeError, match="status -2"):
        model.gradient(XOR_X, XOR_Y * np.nan)
    trainer = bp.Backpropagation(bp.Network([2, 1], output="linear"), XOR_X, XOR_Y, learning_rate=9)
    with pytest.raises(RuntimeError, match="status -3"):
        surrogate.fit(trainer, -1)
    with pytest.raises(RuntimeError, match="status -1"):
        surrogate.fit(trainer, 1000)
    assert np.isfinite(trainer.network.parameters).all()
    with pytest.raises(TypeError, match=r"must be a bpcore\.Network"):
        surrogate.Model(trainer)


def test_a_trainer_in_use_cannot_be_opened(surrogate):
    with pytest.raises(RuntimeError, match="in use"):
        make_trainer("adam").train(1, callback=lambda trainer: surrogate.fit(trainer, 1))
