"""The stop rules, callbacks, schedules and history of `train`."""

import math
import pickle
import tracemalloc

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
    xor_trainer,
)

X, Y = smooth_data()


@every_trainer
@pytest.mark.parametrize(("rule", "figure"), [("tolerance", "max_error"), ("target_error", "rms")])
def test_goals(method, rule, figure):
    scout, figures = make_trainer(method), []
    scout.train(25, callback=lambda t: figures.append(getattr(t.network.evaluate(X, Y), figure)))
    goal = 1.0001 * min(figures)
    trainer = make_trainer(method)
    result = trainer.train(500, **{rule: goal})
    assert (result.stop_reason, result.converged) == (rule, True)
    assert getattr(trainer.network.evaluate(X, Y), figure) <= goal
    first = 1 + np.argmax(np.less(figures, goal))
    if method.startswith("online") or method in ("minibatch", "adam"):
        assert result.iterations >= first  # what its passes saw has to meet the goal too
    else:
        assert result.iterations == first


def test_the_first_goal_met_ends_the_run():
    assert xor_trainer().train(10**5, tolerance=0.3, target_error=0.01).stop_reason == "tolerance"
    assert (
        xor_trainer().train(10**5, tolerance=0.01, target_error=0.3).stop_reason == "target_error"
    )


def test_a_goal_met_in_the_last_iteration_counts():
    needed = xor_trainer().train(10**5, tolerance=0.1).iterations
    assert xor_trainer().train(needed, tolerance=0.1).converged
    assert not xor_trainer().train(needed - 1, tolerance=0.1).converged


@every_trainer
def test_max_iterations_counts_this_call(method):
    trainer = make_trainer(method)
    for count, total in [(0, 0), (3, 3), (2, 5)]:
        result = trainer.train(count, max_seconds=math.inf)
        assert (result.iterations, trainer.iterations) == (count, total)
        assert (result.stop_reason, result.converged) == ("max_iterations", False)
        assert result.history.iteration.tolist() == (
            list(range(total - count + 1, total + 1)) or [0]
        )
        assert result.best_network is result.history.validation_loss is None


@every_trainer
def test_max_seconds(method):
    trainer, twin = (make_trainer(method, smooth_data(300)) for _ in range(2))
    result = trainer.train(2**63 - 1, max_seconds=0.002)
    assert result.stop_reason == "max_seconds"
    assert result.seconds >= 0.002
    twin.train(result.iterations)
    assert_same_bits(trainer, twin)


def test_a_plateau_ends_no_run():
    trainer = bp.Rprop(bp.Network("2-1-1-x", init="zeros"), XOR_X, XOR_Y)
    assert trainer.train(5000).iterations == 5000


@pytest.mark.parametrize("kind", [bp.LBFGS, bp.LevenbergMarquardt])
def test_a_method_that_can_make_no_step_stalls(kind):
    trainer = kind(bp.Network([3, 2], output="linear", seed=0), X, Y)
    result = trainer.train(10**6)
    assert (result.stop_reason, result.converged) == ("stalled", False)
    assert result.history.iteration[-1] == result.iterations == trainer.iterations


@every_trainer
def test_a_callback_sees_each_iteration_and_can_stop_the_run(method):
    trainer, seen = make_trainer(method), []

    def callback(given):
        seen.append((given, given.iterations, given.error == given.network.evaluate(X, Y).rms))
        return np.bool_(given.iterations == 4)

    result = trainer.train(10, callback=callback)
    assert (result.stop_reason, result.iterations) == ("callback", 4)
    assert seen == [(trainer, number, True) for number in (1, 2, 3, 4)]


def test_a_callback_that_counts_as_false_is_still_called():
    class Log(list):
        def __call__(self, trainer):
            self.append(trainer.iterations)

    log = Log()
    xor_trainer().train(3, callback=log)
    assert log == [1, 2, 3]


def test_a_callbacks_error_gets_through_and_the_run_can_go_on():
    trainer, twin = xor_trainer(momentum=0.5), xor_trainer(momentum=0.5)
    with pytest.raises(ZeroDivisionError):
        trainer.train(10, callback=lambda t: not 1 / (t.iterations - 3))
    trainer.train(7)
    twin.train(10)
    assert_same_bits(trainer, twin)


@pytest.mark.parametrize("method", ["online", "minibatch", "batch", "adam", "quickprop"])
def test_a_schedule_from_a_callback_equals_one_from_a_loop(method):
    def halve(trainer):
        trainer.learning_rate /= 2

    called, looped, steady = (make_trainer(method, learning_rate=0.02) for _ in range(3))
    called.train(4, callback=halve)
    for _ in range(4):
        looped.iteration()
        halve(looped)
    assert_same_bits(called, looped)
    assert called.error != steady.train(4).error
    assert pickle.loads(pickle.dumps(called)).learning_rate == 0.02 / 16
    with pytest.raises(ValueError, match="learning_rate must be positive"):
        called.learning_rate = 0


@pytest.mark.parametrize(("method", "name"), [("online", "momentum"), ("rprop", "learning_rate")])
def test_a_setting_that_cannot_change_says_so(method, name):
    with pytest.raises(AttributeError, match=f"{name} cannot be set"):
        setattr(make_trainer(method), name, 0.1)


def test_a_set_rate_equals_a_given_one():
    given, changed = xor_trainer(learning_rate=0.3), xor_trainer()
    changed.learning_rate = 0.3
    assert given.train(5).error == changed.train(5).error


@pytest.mark.parametrize("method", ["online", "minibatch", "batch", "adam"])
def test_momentum_stays_through_set_data(method):
    fed, whole = make_trainer(method), make_trainer(method)
    fed.train(3)
    fed.set_data(X.copy(), Y.copy())
    fed.train(3)
    whole.train(6)
    assert_same_bits(fed, whole)


def test_only_a_default_rate_follows_the_data():
    def trainer(count, **keywords):
        network = bp.Network([3, 2], output="linear", seed=0)
        return bp.Backpropagation(network, *smooth_data(count), update="batch", **keywords)

    chosen = pickle.loads(pickle.dumps(trainer(10)))
    given, later = trainer(10, learning_rate=0.01), trainer(10)
    later.learning_rate = 0.01
    for each in (chosen, given, later):
        each.set_data(*smooth_data(2000))
    assert given.learning_rate == later.learning_rate == 0.01
    assert chosen.learning_rate == trainer(2000).learning_rate
    assert chosen.train(50).error < 0.2


def test_history_holds_what_the_passes_saw():
    errors = []
    make_trainer("rprop").train(9, callback=lambda trainer: errors.append(trainer.error))
    history = make_trainer("rprop").train(9).history
    assert_allclose(history.error, errors, rtol=1e-6)
    assert list(history) == ["iteration", "error"]
    assert history["error"] is history.error


@pytest.mark.parametrize("count", [10_000, 10_001, 20_000, 20_001, 45_678])
def test_history_thins_itself_evenly(count):
    validation = (XOR_X, 1 - XOR_Y)
    result = xor_trainer().train(count, validation=validation)
    history = result.history
    assert 5000 < len(history.iteration) <= 10_001
    assert (history.iteration[0], history.iteration[-1]) == (1, count)
    assert len(set(np.diff(history.iteration[:-1]))) == 1
    assert history.error[-1] == result.error
    start = xor_trainer().train(9000, validation=validation).history
    shared = history.iteration[history.iteration < 9000]
    for name in history:
        assert_array_equal(history[name][: len(shared)], start[name][shared - 1])


def test_memory_does_not_grow_with_the_iterations():
    trainer = xor_trainer()
    tracemalloc.start()
    try:
        assert len(trainer.train(1_000_000).history.error) <= 10_001
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000


def test_results_print_and_pickle():
    result = xor_trainer().train(5, validation=(XOR_X, XOR_Y))
    assert repr(result).startswith(
        f"Result(iterations=5, error={result.error:.6g}, converged=False, stop_reason='max_it"
    )
    assert repr(result.history).startswith("History(5 points of iteration, error, validation_error")
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_a_trace_changes_nothing_and_prints():
    traced, plain = xor_trainer(momentum=0.5), xor_trainer(momentum=0.5)
    for trainer in (traced, plain):
        trainer.train(2)
    text = repr(traced.trace([1, 0], 1))
    assert all(word in text for word in ("layer 2", "net inputs", "deltas", "steps from 1"))
    assert traced.train(2).error == plain.train(2).error


@pytest.mark.parametrize("kind", [bp.LBFGS, bp.LevenbergMarquardt])
def test_a_method_with_no_step_left_still_reports_a_met_goal(kind):
    trainer = kind(bp.Network([2, 1], output="linear", init="zeros"), [[1, 2], [3, 4]], [0, 0])
    assert trainer.train(5, tolerance=0.1).stop_reason == "tolerance"
    assert trainer.train(5).stop_reason == "stalled"


def test_a_goal_that_the_callback_undoes_does_not_count():
    def wreck(trainer):
        trainer.network.biases[1][:] = 50

    network = bp.Network([1, 1], output="linear", init="zeros")
    result = bp.LevenbergMarquardt(network, [0, 1], [0, 1]).train(3, tolerance=0.5, callback=wreck)
    assert (result.stop_reason, result.iterations) == ("max_iterations", 3)


def test_the_default_rate_follows_new_sample_weights():
    X, Y = smooth_data()
    trainer = bp.Backpropagation(bp.Network([3, 8, 2], hidden="relu", output="linear"), X, Y)
    rate = trainer.learning_rate
    trainer.set_data(X, Y, np.full(len(X), 100))
    assert trainer.learning_rate == pytest.approx(rate / 100, rel=0.1)
