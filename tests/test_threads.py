"""Threads for one network never change a result."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bpcore as bp
from bpcore import _threads
from tests.problems import (
    assert_same_bits,
    assert_same_results,
    make_trainer,
    needs_posix,
    run_python,
    smooth_data,
)

SHAPES = {
    "shards": ([8, 33, 31, 3], 9001),
    "wide layers": ([300, 517, 260, 3], 75),
    "wide inputs": ([147, 6, 3], 9001),
    "wide inputs and layers": ([147, 6, 517, 260, 3], 75),
}


@pytest.fixture
def recruited(monkeypatch):
    """The sizes of the teams that native calls ask for."""
    sizes, recruit = [], _threads.recruit
    monkeypatch.setattr(
        _threads, "recruit", lambda serve, count: (sizes.append(count), recruit(serve, count))
    )
    return sizes


def check_training(method, layers, patterns, recruited, iterations=3, **keywords):
    data = smooth_data(patterns, layers[0], layers[-1])
    alone, *others = (
        make_trainer(method, data, layers=layers, threads=threads, **keywords)
        for threads in (1, 2, 3)
    )
    expected = alone.train(iterations, validation=data)
    assert not recruited
    for trainer in others:
        assert_same_results(trainer.train(iterations, validation=data), expected)
        assert_same_bits(trainer, alone)
    assert max(recruited) > 1


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("method", ["batch", "adam-full", "rprop", "quickprop", "lbfgs", "greedy"])
def test_full_batches(method, shape, recruited):
    keywords = {"cycles": 2} if method == "greedy" else {"l2": 0.01}
    check_training(method, *SHAPES[shape], recruited, **keywords)


@pytest.mark.parametrize(("shape", "batch_size"), [("shards", 4000), ("wide layers", 32)])
@pytest.mark.parametrize("method", ["minibatch", "adam"])
def test_minibatches(method, shape, batch_size, recruited, dtype):
    layers, patterns = SHAPES[shape]
    keywords = {"batch_size": batch_size, "sample_weight": np.arange(patterns) % 7, "dtype": dtype}
    check_training(method, layers, patterns, recruited, **keywords)


@pytest.mark.parametrize(("layers", "patterns"), [([8, 12, 2], 30_000), ([8, 40, 22, 2], 300)])
def test_levenberg_marquardt(layers, patterns, recruited):
    check_training("levenberg-marquardt", layers, patterns, recruited, iterations=2)


def test_short_updates_with_and_without_helpers(recruited):
    """There are enough of them to try both ways, and then to follow the quicker."""
    check_training("adam", [300, 260, 3], 75, recruited, batch_size=4)


@pytest.mark.parametrize("shape", SHAPES)
def test_predictions_and_gradients(shape, recruited, monkeypatch, dtype):
    layers, patterns = SHAPES[shape]
    X, Y = smooth_data(patterns, layers[0], layers[-1])
    network, figures = bp.Network(layers, shortcuts="all", dtype=dtype, seed=0), []
    for threads in (1, 2, 3):
        monkeypatch.setattr(_threads, "default_threads", lambda threads=threads: threads)
        calls = network.predict(X), network.input_jacobian(X)
        figures.append([*calls, network.evaluate(X, Y), network.gradient(X, Y)])
        np.testing.assert_equal(figures[-1], figures[0])
    assert max(recruited) == 3


def test_small_work_stays_on_one_thread(recruited):
    trainer = make_trainer("rprop", threads=4)
    trainer.train(1000)
    trainer.network.predict(smooth_data()[0])
    assert not recruited


def test_predict_is_safe_from_many_threads():
    network, X = bp.Network([8, 40, 3], seed=0), smooth_data(4000, 8)[0]
    pieces = [X[start::7] for start in range(50)] + list(X[:200])
    with ThreadPoolExecutor(4) as pool:
        for found, piece in zip(pool.map(network.predict, pieces), pieces, strict=True):
            assert_array_equal(found, network.predict(piece))


@pytest.mark.parametrize(
    ("variable", "expected"), [("", 6), ("2", 2), ("4,1", 4), ("99", 6), ("0", 6), ("all", 6)]
)
def test_the_default_respects_affinity_and_omp_num_threads(monkeypatch, capsys, variable, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    bp.show_config()
    assert f"threads: {expected}\n" in capsys.readouterr().out


FORK = """
import multiprocessing, threading
import bpcore as bp
from tests.problems import make_trainer, smooth_data

def work(_=None):
    wide = make_trainer("rprop", smooth_data(9000), layers=[3, 33, 31, 2], threads=2)
    many = [make_trainer(kind, seed=seed) for kind in ("online", "greedy") for seed in range(40)]
    errors = [result.error for result in [wide.train(3), *bp.train_many(many, 20, threads=2)]]
    return errors, any(thread.name.startswith("bpcore") for thread in threading.enumerate())

expected = work()
assert expected[1]
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work).get(100) == expected
"""


@needs_posix
def test_a_forked_child_gets_threads_of_its_own():
    run_python(FORK)
