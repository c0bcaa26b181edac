"""What every trainer promises."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bpcore as bp
from bpcore._trainers import call
from tests.problems import (
    TRAINERS,
    assert_same_bits,
    assert_same_results,
    every_trainer,
    make_trainer,
    smooth_data,
)

pytestmark = every_trainer

X, Y = smooth_data()
SEARCHES = ("genetic", "greedy", "metropolis")


def test_it_learns_and_its_error_is_a_fresh_evaluation(method, dtype):
    trainer = make_trainer(method, dtype=dtype)
    start = trainer.error
    assert isinstance(trainer, bp.Trainer)
    for step in (lambda: None, trainer.iteration, lambda: trainer.train(40)):
        step()
        assert trainer.error == trainer.network.evaluate(X, Y).rms
    result = trainer.train(5)
    assert result.error == result.history.error[-1] == trainer.error < 0.8 * start


def test_calls_of_iteration_equal_train(method, dtype, instruction_set):
    looped, whole = make_trainer(method, dtype=dtype), make_trainer(method, dtype=dtype)
    for _ in range(7):
        looped.iteration()
        assert looped.error > 0  # looking changes nothing
    assert whole.train(7).iterations == 7
    assert_same_bits(looped, whole)


def test_where_the_slices_fall_changes_nothing(method, monkeypatch):
    whole = make_trainer(method).train(12, validation=(X, Y))
    watched = make_trainer(method).train(12, validation=(X, Y), callback=lambda _: None)
    monkeypatch.setattr(call, "SLICE_SECONDS", 0)
    assert_same_results(make_trainer(method).train(12, validation=(X, Y)), whole)
    assert_same_results(watched, whole)


def test_one_seed_repeats_a_run(method):
    errors = [make_trainer(method, seed=seed).train(5).error for seed in (3, 3, 4)]
    assert errors[0] == errors[1] != errors[2]


def test_the_trainers_own_seed_drives_only_what_is_random(method):
    kind, settings = TRAINERS[method]
    errors = {
        kind(bp.Network([3, 4, 2], seed=0), X, Y, seed=seed, **settings).train(5).error
        for seed in (1, 1, 2)
    }
    is_random = method.startswith("online") or method in ("minibatch", "adam", *SEARCHES)
    assert len(errors) == 1 + is_random


def test_a_zero_weight_removes_a_pattern(method):
    kept = np.arange(30) % 4 > 0
    spoiled = np.where(kept[:, None], X, np.nan), np.where(kept[:, None], Y, 99)
    weighted = make_trainer(method, spoiled, sample_weight=kept, dtype="float64")
    shorter = make_trainer(method, (X[kept], Y[kept]), dtype="float64")
    results = [trainer.train(6, tolerance=1e-3) for trainer in (weighted, shorter)]
    assert_allclose(weighted.network.parameters, shorter.network.parameters, rtol=1e-9)
    assert_allclose(results[0].history.error, results[1].history.error, rtol=1e-9)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda trainer: pickle.loads(pickle.dumps(trainer))]
)
def test_a_duplicate_goes_on_alike(method, duplicate):
    trainer = make_trainer(method, sample_weight=np.arange(30) % 3)
    trainer.train(4)
    twin = duplicate(trainer)
    assert_same_results(trainer.train(4), twin.train(4))
    assert_same_bits(trainer, twin)


def test_an_edit_counts_from_the_next_call(method):
    trainer, better = make_trainer(method), make_trainer("levenberg-marquardt")
    trainer.train(2)
    before = trainer.error
    better.train(30)
    trainer.network.parameters = better.network.parameters
    assert trainer.error == better.error < before / 10
    trainer.iteration()
    moved = trainer.network.parameters - better.network.parameters
    assert np.linalg.norm(moved) < np.linalg.norm(better.network.parameters) / 2
    assert trainer.error == trainer.network.evaluate(X, Y).rms


def test_new_data(method):
    trainer, (inputs, targets) = make_trainer(method), smooth_data(45, seed=1)
    trainer.train(5)
    trainer.set_data(inputs, 1 - targets, np.arange(45) % 3)
    start = trainer.error
    assert (
        start == trainer.network.evaluate(inputs, 1 - targets, sample_weight=np.arange(45) % 3).rms
    )
    assert trainer.train(40).error < 0.8 * start


def test_arrays_that_changed_in_place_count_after_set_data(method):
    targets = Y.copy()
    changed, given = make_trainer(method, (X, targets)), make_trainer(method)
    for trainer in (changed, given):
        trainer.train(3)
    targets[:] = 1 - Y
    changed.set_data(X, targets)
    given.set_data(X, 1 - Y)
    assert_same_results(changed.train(3), given.train(3))


def test_its_settings_rebuild_it_and_show_in_its_repr(method):
    trainer = make_trainer(method)
    twin = type(trainer)(trainer.network.copy(), X, Y, **trainer.settings)
    assert_same_results(trainer.train(3), twin.train(3))
    text = repr(trainer)
    assert text.startswith(f"{type(trainer).__name__}(3-5-4-2-x, 30 patterns, 3 iterations done, ")
    assert all(f"{name}={value!r}" in text for name, value in TRAINERS[method][1].items())
