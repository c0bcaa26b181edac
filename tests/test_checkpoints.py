"""`train(checkpoint=...)`."""

import os
import pickle
import signal

import pytest

import bpcore as bp
from bpcore._trainers import checkpoint
from tests.problems import (
    XOR_X,
    XOR_Y,
    assert_same_bits,
    ctrl_c,
    every_trainer,
    make_trainer,
    needs_posix,
    overfitting_data,
    run_python,
    xor_trainer,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


def saved_iterations(path):
    return bp.load_trainer(path, XOR_X, XOR_Y).iterations


@pytest.mark.parametrize(("seconds", "expected"), [(60, [0, 0, 0]), (0, [0, 1, 2])])
def test_it_saves_at_the_start_when_due_and_at_the_end(path, monkeypatch, seconds, expected):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", seconds)
    seen = []
    xor_trainer().train(3, checkpoint=path, callback=lambda _: seen.append(saved_iterations(path)))
    assert (seen, saved_iterations(path)) == (expected, 3)


@every_trainer
def test_a_save_in_mid_run_holds_the_best_weights_and_the_patience(method, path):
    training, validation = overfitting_data()
    rules = {"validation": validation, "patience": 5}
    expected = make_trainer(method, training).train(500, **rules)
    whole, cut = make_trainer(method, training), expected.iterations - 2
    whole.train(500, **rules, callback=lambda t: t.iterations == cut and t.save(path))
    resumed = bp.load_trainer(path, *training)
    assert resumed.train(500 - cut, **rules).best_iteration == expected.best_iteration
    assert_same_bits(resumed, whole)


@pytest.mark.parametrize("seconds", [60, 0])
def test_ctrl_c_saves(path, monkeypatch, seconds):
    """With no pause between checkpoints, the signal nearly always lands inside one."""
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", seconds)
    trainer = xor_trainer(momentum=0.5)
    for _ in range(5):
        with ctrl_c(0.007, lambda start=trainer.iterations: trainer.iterations > start):
            trainer.train(10**15, checkpoint=path, callback=lambda _: False)
        assert_same_bits(bp.load_trainer(path, XOR_X, XOR_Y), trainer)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("notes"),
        lambda path: path.touch(),
        lambda path: xor_trainer().network.save(path),
        lambda path: xor_trainer().train(5, checkpoint=path),
    ],
)
def test_it_never_overwrites_another_file(path, write):
    write(path)
    before, trainer = path.read_bytes(), xor_trainer()
    with pytest.raises(FileExistsError, match="neither wrote nor was loaded from"):
        trainer.train(5, checkpoint=path)
    assert (path.read_bytes(), trainer.iterations) == (before, 0)


def test_only_one_heir_of_a_file_may_go_on_writing_it(path):
    original = xor_trainer()
    original.save(path)
    original.train(2, checkpoint=path)
    first, second = (bp.load_trainer(path, XOR_X, XOR_Y) for _ in range(2))
    first.train(2, checkpoint=path)
    for trainer in (second, original, pickle.loads(pickle.dumps(first))):
        with pytest.raises(FileExistsError):
            trainer.train(5, checkpoint=path)
    assert saved_iterations(path) == 4


def test_a_bad_path_fails_before_the_run(tmp_path):
    trainer = xor_trainer()
    with pytest.raises(FileNotFoundError):
        trainer.train(5, checkpoint=tmp_path / "missing" / "run.npz")
    assert trainer.iterations == 0


def test_the_path_stays_put_when_the_working_directory_moves(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    os.mkdir("elsewhere")
    xor_trainer().train(1, checkpoint=path.name, callback=lambda _: os.chdir("elsewhere"))
    assert saved_iterations(path) == 1


KILLS = """
import os, signal, time
import numpy as np
import bpcore as bp
from bpcore._trainers import checkpoint
from tests.problems import XOR_X, XOR_Y

checkpoint.CHECKPOINT_SECONDS = 0
path = sys.argv[1]
for pause in np.random.default_rng(0).uniform(0, 0.01, 20):
    trainer = bp.load_trainer(path, XOR_X, XOR_Y)
    ready, running = os.pipe()
    if (child := os.fork()) == 0:
        trainer.train(10**4, checkpoint=path, callback=lambda _: not os.write(running, b"."))
        os._exit(1)
    os.close(running)
    os.read(ready, 1), os.read(ready, 1)
    time.sleep(pause)
    os.kill(child, signal.SIGKILL)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@needs_posix
def test_a_killed_process_always_leaves_a_file_that_loads(path):
    def build():
        network = bp.Network([2, 100, 100, 1], seed=0)
        return bp.Backpropagation(network, XOR_X, XOR_Y, momentum=0.5)

    build().save(path)
    assert run_python(KILLS, path).stdout.split() == [str(-signal.SIGKILL)] * 20
    assert len(os.listdir(path.parent)) > 1, "no kill fell inside a write"
    resumed, unbroken = bp.load_trainer(path, XOR_X, XOR_Y), build()
    unbroken.train(resumed.iterations)
    assert resumed.iterations > 0
    assert_same_bits(resumed, unbroken)
