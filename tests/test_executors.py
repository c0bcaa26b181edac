"""`train_many(executor=...)`."""

import itertools
import multiprocessing
import os
import pickle
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bpcore as bp
from tests.problems import (
    TRAINERS,
    assert_same_bits,
    assert_same_results,
    ctrl_c,
    make_trainer,
    overfitting_data,
    smooth_data,
    xor_trainer,
)

TRAINING, VALIDATION = overfitting_data()


def process_pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def build():
    trainers = [make_trainer(method, TRAINING, seed=seed) for method in TRAINERS for seed in (0, 1)]
    trainers.append(
        make_trainer("adam", TRAINING, sample_weight=np.arange(12) % 3, dtype="float64")
    )
    runaway = bp.Network([3, 2], output="linear", seed=0)
    return [*trainers, bp.Backpropagation(runaway, *TRAINING, learning_rate=10.0)]


def check_equals_a_local_run(executor):
    remote, local = build(), build()
    views = [trainer.network.parameters for trainer in remote]
    for rules in ({"validation": VALIDATION, "patience": 4}, {"target_error": 0.1}):
        results = bp.train_many(remote, 12, executor=executor, **rules)
        for result, expected in zip(results, bp.train_many(local, 12, **rules), strict=True):
            assert_same_results(result, expected)
            if result.best_network:
                assert_array_equal(result.best_network.parameters, expected.best_network.parameters)
    assert results[-1].stop_reason == "diverged"
    for trainer, twin, view in zip(remote[:-1], local, views, strict=False):
        assert trainer.train(2).error == twin.train(2).error
        assert_array_equal(view, twin.network.parameters)


@pytest.mark.parametrize("pool", [process_pool, lambda: ThreadPoolExecutor(3)])
def test_standard_pools(pool):
    with pool() as executor:
        check_equals_a_local_run(executor)


def test_a_dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 2, "local_directory": str(tmp_path)}
    with (
        distributed.LocalCluster(
            host="127.0.0.1", scheduler_port=0, dashboard_address="127.0.0.1:0", **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        check_equals_a_local_run(client.get_executor())
        with pytest.raises(TypeError, match=r"client.get_executor\(\)"):
            bp.train_many([xor_trainer()], 1, executor=client)


class Intercepting(ThreadPoolExecutor):
    """Passes each task's number and arguments to a hook on the worker, and runs what it returns."""

    def __init__(self, hook):
        super().__init__(2)
        self.hook, self.numbers = hook, itertools.count()

    def submit(self, function, *arguments):
        number = next(self.numbers)
        return super().submit(lambda: function(*self.hook(number, arguments)))


def assert_untouched(trainers):
    for trainer, twin in zip(trainers[:-1], build(), strict=False):
        assert_same_bits(trainer, twin)
        assert trainer.train(2).error == twin.train(2).error


def test_a_failing_task_updates_no_trainer():
    def hook(number, arguments):
        if number == 2:
            raise MemoryError("the worker is full")
        return arguments

    trainers = build()
    with Intercepting(hook) as executor, pytest.raises(MemoryError, match="the worker is full"):
        bp.train_many(trainers, 5, executor=executor)
    assert_untouched(trainers)


def test_a_worker_that_dies_updates_no_trainer():
    trainers, context = build(), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, os._exit, (1,)) as executor, pytest.raises(BrokenExecutor):
        bp.train_many(trainers, 5, executor=executor)
    assert_untouched(trainers)


def test_ctrl_c_updates_no_trainer():
    trainers, started, released = build(), threading.Event(), threading.Event()

    def hook(_, arguments):
        started.set()
        released.wait(60)
        return arguments

    with Intercepting(hook) as executor:
        with ctrl_c(when=started.is_set):
            bp.train_many(trainers, 5, executor=executor)
        released.set()
    assert_untouched(trainers)


def test_the_data_goes_once_with_each_chunk(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    (X, Y), sizes = smooth_data(5000), []
    trainers = [make_trainer("online", (X.copy(), Y), seed=seed) for seed in range(40)]

    def hook(_, arguments):
        sizes.append(len(pickle.dumps(arguments)))
        return arguments

    with Intercepting(hook) as executor:
        bp.train_many(trainers, 1, executor=executor)
    assert len(sizes) == 4
    assert max(sizes) < 1.2 * (X.nbytes + Y.nbytes)


def test_one_column_as_targets_and_as_labels():
    X, y = smooth_data()[0], np.arange(30) % 2
    shapes = [([3, 1], "sigmoid"), ([3, 2], "softmax")]
    trainers = [bp.Adam(bp.Network(layers, output=output), X, y) for layers, output in shapes]
    with ThreadPoolExecutor(1) as executor:
        assert [each.iterations for each in bp.train_many(trainers, 2, executor=executor)] == [2, 2]


@pytest.mark.parametrize("method", ["online", "lbfgs"])
def test_arrays_that_arrive_unaligned_and_read_only(method):
    """Transports that use pickle's out-of-band buffers may deliver them so."""
    trainer, buffers = make_trainer(method, sample_weight=np.arange(30) % 3), []
    trainer.train(2)
    content = pickle.dumps(trainer, 5, buffer_callback=buffers.append)
    moved = [memoryview(b"." + bytes(buffer.raw()))[1:] for buffer in buffers]
    assert_same_results(pickle.loads(content, buffers=moved).train(2), trainer.train(2))


def test_what_cannot_be_sent_is_refused_first():
    with Intercepting(None) as executor:
        assert bp.train_many([], 1, executor=executor) == []
        with pytest.raises(ValueError, match="callback cannot be used with executor"):
            bp.train_many([xor_trainer()], 1, executor=executor, callback=print)
        with pytest.raises(ValueError, match="validation X has shape"):
            bp.train_many([xor_trainer()], 1, executor=executor, validation=VALIDATION)
