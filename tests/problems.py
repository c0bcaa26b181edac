"""Data and trainers that several test modules use."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import bpcore as bp

ROOT = Path(__file__).parent.parent

# In Tveter's order.
XOR_X = np.array([[1.0, 0], [0, 0], [0, 1], [1, 1]])
XOR_Y = np.array([[1.0], [0], [1], [0]])

TRAINERS = {
    "online": (bp.Backpropagation, {"momentum": 0.5}),
    "online-plain": (bp.Backpropagation, {}),
    "online-immediate": (
        bp.Backpropagation,
        {"update": "online-immediate", "momentum": 0.5, "nesterov": True},
    ),
    "minibatch": (bp.Backpropagation, {"update": "minibatch", "batch_size": 7, "momentum": 0.5}),
    "batch": (bp.Backpropagation, {"update": "batch", "momentum": 0.5}),
    "adam": (bp.Adam, {"learning_rate": 0.01, "batch_size": 8}),
    "adam-full": (bp.Adam, {"learning_rate": 0.01, "batch_size": None}),
    "rprop": (bp.Rprop, {}),
    "quickprop": (bp.Quickprop, {}),
    "lbfgs": (bp.LBFGS, {}),
    "levenberg-marquardt": (bp.LevenbergMarquardt, {}),
    "bayesian": (bp.LevenbergMarquardt, {"bayesian": True}),
    "genetic": (bp.GeneticAlgorithm, {"population": 90}),
    "greedy": (bp.SimulatedAnnealing, {"cycles": 20}),
    "metropolis": (bp.SimulatedAnnealing, {"cycles": 20, "acceptance": "metropolis"}),
}
every_trainer = pytest.mark.parametrize("method", TRAINERS)


def smooth_data(patterns=30, inputs=3, outputs=2, seed=0):
    """Targets within (0, 1) that a small network can learn."""
    X = np.random.default_rng(seed).uniform(-1, 1, (patterns, inputs))
    mixing = np.random.default_rng(99).normal(size=(inputs, outputs))
    return X, 0.5 + 0.4 * np.sin(2 * X @ mixing / np.sqrt(inputs))


def make_trainer(method, data=None, *, layers=None, dtype="float32", seed=0, **keywords):
    X, Y = data or smooth_data()
    layers = layers or [X.shape[1], 5, 4, Y.shape[1]]
    network = bp.Network(layers, hidden="tanh", shortcuts="input-output", dtype=dtype, seed=seed)
    kind, settings = TRAINERS[method]
    return kind(network, X, Y, **(settings | keywords))


def assert_same_bits(first, second):
    """For two trainers."""
    assert first.iterations == second.iterations
    np.testing.assert_array_equal(first.network.parameters, second.network.parameters)


def xor_trainer(seed=0, **keywords):
    network = bp.Network("2-3-1", init=1, seed=seed)
    return bp.Backpropagation(network, XOR_X, XOR_Y, **({"learning_rate": 1.0} | keywords))


def overfitting_data():
    """Noisy training patterns and a clean validation set, whose loss soon turns upward."""
    X, Y = smooth_data(12)
    noise = np.random.default_rng(1).normal(0, 0.25, Y.shape)
    return (X, (Y + noise).clip(0, 1)), smooth_data(20, seed=2)


def assert_same_results(first, second):
    for name in ("iterations", "error", "stop_reason", "best_iteration"):
        assert getattr(first, name) == getattr(second, name), name
    np.testing.assert_equal(dict(first.history), dict(second.history))


def python_command(script, *arguments):
    """A new interpreter that can import this module, wherever it starts."""
    preamble = f"import sys; sys.path.append({str(ROOT)!r})\n"
    return [sys.executable, "-c", preamble + script, *map(str, arguments)]


def run_python(script, *arguments, **options):
    command = python_command(script, *arguments)
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert process.returncode == 0, process.stderr
    return process


@contextlib.contextmanager
def ctrl_c(after=0.02, when=lambda: True):
    """Expect a block that would run for ever to end with this process's own SIGINT."""
    over = threading.Event()

    def send():
        while not over.wait(after):
            if when():
                return signal.raise_signal(signal.SIGINT)

    sender = threading.Thread(target=send)
    # A shell starts background jobs with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            sender.start()
            yield
    finally:
        over.set()
        sender.join()
        signal.signal(signal.SIGINT, handler)


needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, ptys or resource limits")
