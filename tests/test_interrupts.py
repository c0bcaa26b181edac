"""Ctrl-C, divergence and misuse from other threads leave a whole iteration behind."""

import contextlib
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bpcore as bp
from tests.problems import (
    TRAINERS,
    assert_same_bits,
    ctrl_c,
    every_trainer,
    make_trainer,
    run_python,
    smooth_data,
    xor_trainer,
)

X, Y = smooth_data()
FOREVER = 10**15


def subnormals_work():
    return sys.float_info.min / 4 * 4 == sys.float_info.min and np.float32(1e-38) / 100 > 0


@every_trainer
def test_ctrl_c_in_short_iterations(method):
    data = smooth_data(3000 if method in ("lbfgs", "levenberg-marquardt", "bayesian") else 30)
    trainer, twin = make_trainer(method, data), make_trainer(method, data)
    with ctrl_c(0.003, lambda: trainer.iterations > 0):
        trainer.train(FOREVER, validation=(X, Y))
        while True:  # for a method that stalls first
            time.sleep(0.001)
    assert subnormals_work()
    twin.train(trainer.iterations)
    assert_same_bits(trainer, twin)
    assert trainer.train(3).error == twin.train(3).error


def endless_trainer(method, **keywords):
    """One iteration takes many seconds: the rows all lie in the same few bytes."""
    kind, settings = TRAINERS[method]
    network = bp.Network(
        [1, 60, 60, 1] if kind is bp.LevenbergMarquardt else [1, 700, 700, 1], seed=0
    )
    trainer = kind(network, X[:, :1], Y[:, :1], **settings, **keywords)
    trainer.train(0 if kind is bp.LevenbergMarquardt else 1)
    trainer.set_data(*[np.broadcast_to(0.5, (1_000_000, 1))] * 2)
    return trainer


LONG_METHODS = ["online", "minibatch", "adam", "rprop", "lbfgs", "levenberg-marquardt", "greedy"]


@pytest.mark.parametrize("method", LONG_METHODS)
def test_ctrl_c_inside_one_long_iteration_undoes_it(method):
    trainer = endless_trainer(method)
    before = trainer.network.parameters.copy(), trainer._state()
    with ctrl_c():
        trainer.iteration() if method == "adam" else trainer.train(5)
    assert subnormals_work()
    np.testing.assert_equal((trainer.network.parameters, trainer._state()), before)
    trainer.set_data(X[:, :1], Y[:, :1])
    assert trainer.train(0).error == trainer.network.evaluate(X[:, :1], Y[:, :1]).rms


def test_ctrl_c_inside_one_long_generation_undoes_it():
    data = smooth_data(60_000)
    trainer = make_trainer("genetic", data, population=20_000)
    before = trainer._state()
    with ctrl_c():
        trainer.train(5)
    np.testing.assert_equal(trainer._state(), before)


def test_ctrl_c_inside_a_long_validation_undoes_its_iteration():
    trainer, twin = (bp.Adam(bp.Network([3, 700, 700, 2], seed=0), X, Y) for _ in range(2))
    with ctrl_c(0.1):
        trainer.train(5, validation=[np.broadcast_to(0.5, (10**6, width)) for width in (3, 2)])
    assert trainer.train(1).error == twin.train(1).error


def test_ctrl_c_inside_a_long_prediction():
    with ctrl_c():
        bp.Network([1, 700, 700, 1]).predict(np.broadcast_to(0.5, (10**7, 1)))
    assert subnormals_work()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("method", ["online", "adam-full", "greedy"])
def test_ctrl_c_in_train_many(method, threads):
    trainers = [make_trainer(method, seed=seed) for seed in range(70)]
    with ctrl_c(0.005, lambda: trainers[0].iterations > 0):
        bp.train_many(trainers, FOREVER, threads=threads)
    for seed in (0, 1, 69):
        twin = make_trainer(method, seed=seed)
        bp.train_many([twin], trainers[seed].iterations)
        assert_same_bits(trainers[seed], twin)
        assert trainers[seed].train(2).error == twin.train(2).error


@pytest.mark.parametrize("method", ["online", "rprop", "lbfgs", "levenberg-marquardt"])
def test_ctrl_c_reaches_long_iterations_on_other_threads(method):
    trainers = [endless_trainer(method) for _ in range(3)]
    before, count = trainers[0].network.parameters.copy(), trainers[0].iterations
    with ctrl_c():
        bp.train_many(trainers, 5, threads=2)
    for trainer in trainers:
        assert trainer.iterations == count
        assert_array_equal(trainer.network.parameters, before)


def unstable(update, dtype="float32", rate=3.0):
    network = bp.Network([3, 2], output="linear", dtype=dtype, seed=0)
    return bp.Backpropagation(network, X, Y, update=update, learning_rate=rate, momentum=0.3)


@pytest.mark.parametrize("update", ["online", "online-immediate", "minibatch", "batch"])
def test_divergence_stops_on_the_last_finite_iteration(update, dtype):
    trainer, looped, twin = (unstable(update, dtype) for _ in range(3))
    with pytest.raises(bp.DivergenceError, match="lower learning_rate") as caught:
        trainer.train(10_000)
    assert f"in iteration {trainer.iterations + 1}:" in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert subnormals_work()
    assert 1 < trainer.error <= 1e20
    twin.train(trainer.iterations)
    for _ in range(trainer.iterations):
        looped.iteration()
    with pytest.raises(bp.DivergenceError):
        looped.iteration()
    assert_same_bits(trainer, twin)
    assert_same_bits(looped, twin)


@every_trainer
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_no_run_goes_on_with_a_weight_that_is_not_finite(method, value):
    trainer = make_trainer(method)
    trainer.train(2)
    trainer.network.weights[0, 1][0, 0] = value
    try:
        trainer.train(5)
    except bp.DivergenceError:
        assert trainer.iterations == 2
    else:
        assert method == "genetic"  # its population still holds sound members
        assert np.isfinite(trainer.network.parameters).all()


@pytest.mark.parametrize("kind", [bp.Backpropagation, bp.Adam, bp.Quickprop])
def test_a_run_can_go_on_after_divergence_with_a_lower_rate(kind, tmp_path):
    trainer = kind(bp.Network([3, 4, 2], output="linear", seed=0), X, Y, learning_rate=0.01)
    error = trainer.train(3).error
    trainer.learning_rate = 1e30
    with pytest.raises(bp.DivergenceError, match="iteration 4"):
        trainer.train(5, checkpoint=tmp_path / "run")
    assert bp.load_trainer(tmp_path / "run", X, Y).error == trainer.error == error
    trainer.learning_rate = 0.01
    assert trainer.train(30).error < error


def test_subnormals_work_after_import_and_in_callbacks():
    script = "import bpcore; bpcore.Network([1, 1]); assert sys.float_info.min / 4 > 0"
    run_python(script)
    seen = []
    xor_trainer().train(2, callback=lambda _: seen.append(subnormals_work()))
    assert [*seen, subnormals_work()] == [True] * 3


def test_adams_moments_never_become_subnormal():
    """They decay once an input has gone quiet, and subnormals would slow every later update."""
    trainer = bp.Adam(bp.Network([3, 2], seed=0), X, Y, beta2=0.9)
    trainer.train(1)
    trainer.set_data(X * [0, 1, 1], Y)
    trainer.train(2000)
    moments = abs(trainer._state()["state"][:, :2])
    assert moments.max() < 1e-35
    assert (moments[moments > 0] >= np.finfo(np.float32).smallest_normal).all()


CHANGES = {
    "train": lambda trainer: trainer.train(1),
    "iteration": lambda trainer: trainer.iteration(),
    "set_data": lambda trainer: trainer.set_data(X, Y),
    "train_many": lambda trainer: bp.train_many([xor_trainer(), trainer], 1),
}
LOOKS = {
    "error": lambda trainer: trainer.error,
    "pickle": pickle.dumps,
    "learning_rate": lambda trainer: setattr(trainer, "learning_rate", trainer.learning_rate),
    "trace": lambda trainer: trainer.trace(X[0], Y[0]),
}


@pytest.mark.parametrize("action", CHANGES | LOOKS)
def test_use_from_a_callback_or_a_second_thread(action):
    trainer, twin, act = make_trainer("online"), make_trainer("online"), (CHANGES | LOOKS)[action]

    def callback(_):
        with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="in use"):
            pool.submit(act, trainer).result()
        if action in LOOKS:
            act(trainer)
        else:
            with pytest.raises(RuntimeError, match="in use"):
                act(trainer)

    assert trainer.train(3, callback=callback).error == twin.train(3).error


def test_threads_that_race_for_a_trainer_never_corrupt_it():
    trainer, twin = make_trainer("adam"), make_trainer("adam")

    def attempt(_):
        try:
            return trainer.train(300).iterations
        except RuntimeError:
            return 0

    with ThreadPoolExecutor(4) as pool:
        twin.train(sum(pool.map(attempt, range(40))))
    assert_same_bits(trainer, twin)


@pytest.mark.parametrize("update", ["online", "online-immediate"])
@pytest.mark.parametrize("layers", [[3, 8, 1], [3, 100, 1], [3, 8, 8, 1]])
def test_a_replay_finds_the_same_last_iteration_as_single_steps(update, layers, dtype):
    """The slice that diverged leaves NaN in the padding of the packed weights."""
    X = np.random.default_rng(0).normal(size=(100, 3))
    reached = []
    for rate in np.geomspace(0.001, 0.4, 50):
        counts = []
        for callback in (None, lambda trainer: False):
            network = bp.Network(layers, hidden="relu", output="linear", dtype=dtype, seed=0)
            trainer = bp.Backpropagation(
                network, X, np.sin(X[:, 0]) + X[:, 1], learning_rate=rate, update=update
            )
            with contextlib.suppress(bp.DivergenceError):
                trainer.train(50, callback=callback)
            counts.append(trainer.iterations)
        assert counts[0] == counts[1]
        reached.append(counts[0])
    assert min(reached) < max(reached)
