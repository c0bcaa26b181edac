"""`train_many` in this process."""

import importlib.util
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bpcore as bp
from bpcore import _local
from tests.problems import (
    ROOT,
    TRAINERS,
    XOR_X,
    XOR_Y,
    assert_same_bits,
    assert_same_results,
    every_trainer,
    make_trainer,
    overfitting_data,
    smooth_data,
    xor_trainer,
)

X, Y = smooth_data()
ON_LANES = ["online", "online-plain", "online-immediate", "minibatch", "batch", "adam", "adam-full"]
ON_LANES += ["rprop", "quickprop"]
on_lanes = pytest.mark.parametrize("method", ON_LANES)


def sweep(method, count, data=(X, Y), **keywords):
    """Trainers that differ in their seeds, rates and momenta."""
    trainers = []
    for seed in range(count):
        if "momentum" in TRAINERS[method][1]:
            keywords["momentum"] = 0.1 + seed % 5 / 10
        trainers.append(make_trainer(method, data, seed=seed, **keywords))
        if hasattr(trainers[-1], "learning_rate"):
            trainers[-1].learning_rate *= 0.5 + seed % 7 / 10
    return trainers


def assert_as_if_alone(build, places, *arguments, **rules):
    """Train a list, and some of its members by themselves. Return the list's results."""
    trainers, twins = build(), build()
    results = bp.train_many(trainers, *arguments, **rules)
    for place in places:
        (alone,) = bp.train_many([twins[place]], *arguments, **rules | {"threads": 1})
        assert_same_results(results[place], alone)
        np.testing.assert_equal(trainers[place]._state(), twins[place]._state())
        assert_same_bits(trainers[place], twins[place])
    return results


@on_lanes
@pytest.mark.parametrize("weighted", [False, True])
def test_lanes_agree_with_train(method, weighted, instruction_set):
    keywords = {"l2": 0.01, "sample_weight": np.arange(30) % 4} if weighted else {}
    trainers, twins = (sweep(method, 5, dtype="float64", **keywords) for _ in range(2))
    assert all(trainer._run.lane_key for trainer in trainers)
    for trainer, result, twin in zip(trainers, bp.train_many(trainers, 8), twins, strict=True):
        assert_allclose(result.history.error, twin.train(8).history.error, rtol=1e-8)
        assert (
            result.error
            == trainer.error
            == trainer.network.evaluate(X, Y, sample_weight=keywords.get("sample_weight")).rms
        )
        # The momentum and the like have come back from the lane too.
        assert_allclose(trainer.train(2).error, twin.train(2).error, rtol=1e-8)


@on_lanes
@pytest.mark.parametrize("rule", [{"tolerance": 0.25}, {"target_error": 0.1}])
def test_lanes_stop_where_train_does(method, rule):
    trainers, twins = (sweep(method, 6, dtype="float64") for _ in range(2))
    found = [(each.iterations, each.stop_reason) for each in bp.train_many(trainers, 40, **rule)]
    expected = [twin.train(40, **rule) for twin in twins]
    assert found == [(each.iterations, each.stop_reason) for each in expected]


@on_lanes
@pytest.mark.parametrize("threads", [1, 3])
def test_refilled_lanes_do_not_feel_their_neighbours(method, threads, dtype):
    results = assert_as_if_alone(
        lambda: sweep(method, 150, dtype=dtype), range(0, 150, 13), 150,
        target_error=0.1, threads=threads,
    )  # fmt: skip
    assert len({result.iterations for result in results}) > 3


@on_lanes
def test_where_the_slices_fall_changes_nothing(method, monkeypatch):
    data = smooth_data(900 if method in ("online", "minibatch", "adam") else 30)
    expected = bp.train_many(sweep(method, 3, data), 70)
    monkeypatch.setattr(_local, "SLICE_SECONDS", 0)
    for result, other in zip(bp.train_many(sweep(method, 3, data), 70), expected, strict=True):
        assert_same_results(result, other)


@on_lanes
def test_validation_and_patience_on_lanes(method):
    training, validation = overfitting_data()
    rules = {"validation": validation, "patience": 3}

    def build():
        return sweep(method, 70, training, dtype="float64")

    results = assert_as_if_alone(build, [0, 33, 69], 100, **rules)
    for result, twin in list(zip(results, build(), strict=True))[::9]:
        expected = twin.train(100, **rules)
        assert result.best_iteration == expected.best_iteration
        assert_allclose(list(result.history.values()), list(expected.history.values()), rtol=1e-6)
        assert_allclose(result.best_network.parameters, twin.network.parameters, atol=1e-6)


@pytest.mark.parametrize("update", ["online", "batch"])
@pytest.mark.parametrize("count", [10_000, 10_001, 41_234])
def test_history_thins_on_lanes_as_in_train(update, count):
    def build():
        networks = [bp.Network("2-3-1", init=1, seed=seed, dtype="float64") for seed in range(3)]
        trainers = [bp.Backpropagation(each, XOR_X, XOR_Y, update=update) for each in networks]
        trainers[1].train(7)
        return trainers

    for result, twin in zip(bp.train_many(build(), count), build(), strict=True):
        expected = twin.train(count).history
        assert_array_equal(result.history.iteration, expected.iteration)
        assert_allclose(result.history.error, expected.error, rtol=1e-6)


@pytest.mark.parametrize(("method", "count"), [("online", 140), ("rprop", 140), ("greedy", 3)])
def test_each_network_gets_its_own_max_seconds(method, count):
    trainers, twins = sweep(method, count), sweep(method, count)
    results = bp.train_many(trainers, 10**15, max_seconds=0.003, threads=2)
    assert {result.stop_reason for result in results} == {"max_seconds"}
    assert all(result.seconds >= 0.003 and result.iterations for result in results)
    for place in (0, -1):
        bp.train_many([twins[place]], results[place].iterations)
        assert_same_bits(trainers[place], twins[place])


@pytest.mark.parametrize("update", ["online", "online-immediate", "minibatch", "batch"])
@pytest.mark.parametrize("hidden", [2, 200])  # on lanes, and on threads
def test_one_that_diverges_harms_no_other(update, hidden):
    rates = np.tile([0.001, 3, 0.002, 1e30], 20 if hidden == 2 else 1)

    def build():
        network = bp.Network([3, hidden, 2], hidden="linear", output="linear", seed=0)
        return [
            bp.Backpropagation(network.copy(), X, Y, update=update, learning_rate=rate)
            for rate in rates
        ]

    results = assert_as_if_alone(build, [0, 1, -2, -1], 100, threads=2)
    assert [result.stop_reason == "diverged" for result in results] == list(rates > 1)
    assert all(np.isfinite(result.history.error).all() for result in results)
    for result, twin in zip(results[1:4:2], build()[1:4:2], strict=True):
        with pytest.raises(bp.DivergenceError):
            twin.train(100)
        assert result.iterations == twin.iterations


def mixture():
    """Trainers that are alike in all but one thing, and so must not share lanes."""
    trainers = [make_trainer(method, dtype=dtype) for method in TRAINERS for dtype in "fd"]
    for keywords in (
        {"data": smooth_data(seed=1)},
        {"data": (X, 1 - Y)},
        {"data": (X.copy(), Y.copy())},
        {"layers": [3, 4, 5, 2]},
        {"sample_weight": np.arange(30) % 2},
        {"sample_weight": np.arange(30) % 3},
        {"loss": "cross_entropy"},
        {"shuffle": False},
        {"nesterov": True},
        {"l2": 0.1},
    ):
        trainers += [make_trainer(method, **keywords) for method in ("online", "minibatch")]
    for hidden, scale in [("tanh", 1), ("tanh", 2), ("relu", 2)]:
        network = bp.Network([3, 4, 2], hidden=hidden, seed=0).standardize(scale * X)
        trainers.append(bp.Backpropagation(network, X, Y))
    return trainers


@pytest.mark.parametrize("threads", [1, 3])
def test_a_mixed_list(threads):
    assert_as_if_alone(mixture, range(len(mixture())), 6, threads=threads)


@every_trainer
def test_off_the_lanes_it_equals_train_exactly(method):
    def build():
        return [make_trainer(method, layers=[3, 90, 2], seed=seed) for seed in range(2)]

    for result, twin in zip(bp.train_many(build(), 2, threads=2), build(), strict=True):
        assert_same_results(result, twin.train(2))


def test_labels_and_scaled_targets_on_lanes():
    def build():
        classifier = bp.Network([3, 4, 3], output="softmax", dtype="float64", seed=0)
        regressor = bp.Network([3, 4, 2], output="linear", dtype="float64", seed=0)
        return [
            bp.Adam(classifier, 100 * X, np.arange(30) % 3, batch_size=4),
            bp.Backpropagation(regressor, X, Y * [1000, 3]),
        ]

    for result, twin in zip(bp.train_many(build(), 20, target_error=0.1), build(), strict=True):
        assert_allclose(result.history.error, twin.train(20).history.error, rtol=1e-8)


def test_a_callback_sees_each_trainer_in_turn():
    trainers, seen = [xor_trainer(), xor_trainer()], []
    results = bp.train_many(trainers, 9, callback=lambda t: seen.append(t) or t.iterations == 2)
    assert seen == [trainers[0]] * 2 + [trainers[1]] * 2
    assert [result.stop_reason for result in results] == ["callback"] * 2


def test_nothing_to_do():
    assert bp.train_many([], 5) == []
    results = bp.train_many((make_trainer(method) for method in ("online", "lbfgs")), 0)
    assert [(each.iterations, each.stop_reason) for each in results] == [(0, "max_iterations")] * 2


def test_bad_lists():
    trainer = xor_trainer()
    for trainers, error, message in [
        ([trainer, xor_trainer(), trainer], ValueError, r"\[0\] and trainers\[2\] are the same"),
        ([trainer, bp.Adam(trainer.network, XOR_X, XOR_Y)], ValueError, "the same network"),
        ([trainer, trainer.network], TypeError, r"trainers\[1\] must be a Trainer, got Network"),
        (trainer, TypeError, "trainers must be a list of Trainer"),
    ]:
        with pytest.raises(error, match=message):
            bp.train_many(trainers, 5)
    assert trainer.iterations == 0


@pytest.mark.parametrize("form", [np.asarray, lambda table: table.astype(np.float16)])
def test_trainers_share_one_copy_of_their_data(form):
    inputs, targets = map(form, smooth_data(5000))
    tracemalloc.start()
    try:
        trainers = [bp.Adam(bp.Network([3, 4, 2]), inputs, targets) for _ in range(100)]
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held / len(trainers) < 5000 * 3


def test_the_heat_map_example(tmp_path):
    spec = importlib.util.spec_from_file_location("example", ROOT / "examples" / "xor_heat_map.py")
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    rates, momenta = [0.5, 2.0, 4.0], [0.0, 0.5]
    counts = example.iteration_counts(rates, momenta)
    assert_allclose(counts[0], [3172, 617, np.nan], rtol=0.005)  # Tveter's table
    example.draw(rates, momenta, counts).savefig(tmp_path / "map.png", dpi=30)
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
