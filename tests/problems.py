"""Data and trainers that several test modules use."""

import numpy as np
import pytest

import bpcore as bp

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
