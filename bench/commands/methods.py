"""Compare the training methods, each with its defaults, on XOR and on real data in its raw units.

On real data every method gets the same CPU time, and the weights that were best on a validation set
are tested. A cell has the test error (RMS, or the share of wrong classes) and the time at which
those weights were reached, as medians over the seeds.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits, make_friedman1

import bpcore as bp
from bench import datasets, machine, report
from bench.datasets import Dataset

Method = Callable[..., bp.Trainer]

METHODS: dict[str, Method] = {
    "Backpropagation, online": bp.Backpropagation,
    "Backpropagation, minibatch": partial(bp.Backpropagation, update="minibatch"),
    "Backpropagation, batch": partial(bp.Backpropagation, update="batch"),
    "Backpropagation, batch, momentum 0.9": partial(
        bp.Backpropagation, update="batch", momentum=0.9
    ),
    "Adam": bp.Adam,
    "Rprop": bp.Rprop,
    "Quickprop": bp.Quickprop,
    "LBFGS": bp.LBFGS,
    "LevenbergMarquardt": partial(bp.LevenbergMarquardt, loss="squared"),
    "LevenbergMarquardt, Bayesian": partial(bp.LevenbergMarquardt, loss="squared", bayesian=True),
    "GeneticAlgorithm": bp.GeneticAlgorithm,
    "SimulatedAnnealing": bp.SimulatedAnnealing,
}
XOR = ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
XOR_SEEDS = 100
XOR_ITERATIONS = 10_000
XOR_TOLERANCE = 0.1
HIDDEN_UNITS = 16
SPLIT_ENDS = (0.6, 0.8)  # of the training and the validation patterns
TURNS = 10  # how often a run looks at the CPU clock


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="a folder whose tables/ to add (bench.datasets)")
    parser.add_argument("--seeds", type=int, default=5, help="runs for each cell")
    parser.add_argument("--seconds", type=float, default=0.2, help="CPU time for each run")


def run(arguments: argparse.Namespace) -> int:
    sets = [
        Dataset("friedman1", "scikit-learn", *make_friedman1(2000, 5, random_state=0), False),
        Dataset("digits", "scikit-learn", *load_digits(return_X_y=True), True),
    ]
    if arguments.data:
        sets += [one for one in datasets.load(arguments.data).values() if one.source == "tables"]
    print(f"{machine.describe()}. bpcore {bp.__version__}.\n")

    rows = [(name, *_xor_cells(method)) for name, method in METHODS.items()]
    report.print_table(("Method", f"XOR solved, of {XOR_SEEDS}", "Iterations", "Time"), rows)

    rows = []
    for name, method in METHODS.items():
        report.progress(name)
        cells = (_cell(method, one, arguments.seeds, arguments.seconds) for one in sets)
        rows.append((name, *cells))
    report.print_table(("Method", *(one.name for one in sets)), rows)
    return 0


def _xor_cells(method: Method) -> tuple[str, ...]:
    results = [
        method(bp.Network("2-3-1", init=1, seed=seed), *XOR).train(
            XOR_ITERATIONS, tolerance=XOR_TOLERANCE, progress=False
        )
        for seed in range(XOR_SEEDS)
    ]
    solved = [result for result in results if result.converged]
    if not solved:
        return "0", report.ABSENT, report.ABSENT
    iterations = statistics.median_low(result.iterations for result in solved)
    seconds = statistics.median(result.seconds for result in solved)
    return str(len(solved)), f"{iterations:,}", report.duration(seconds)


def _cell(method: Method, dataset: Dataset, seeds: int, seconds: float) -> str:
    error, taken = np.median([_fit(method, dataset, seed, seconds) for seed in range(seeds)], 0)
    shown = f"{error:.1%}" if dataset.classification else report.figure(error)
    return f"{shown} ({1000 * taken:.0f} ms)"


def _fit(method: Method, dataset: Dataset, seed: int, seconds: float) -> tuple[float, float]:
    """The test error of the best weights, and the CPU time that it took to reach them."""
    X, Y = dataset.X, dataset.targets
    order = np.random.default_rng(seed).permutation(len(X))
    parts = np.split(order, [int(end * len(X)) for end in SPLIT_ENDS])
    training, validation, test = ((X[rows], Y[rows]) for rows in parts)
    output = "softmax" if dataset.classification else "linear"
    layers = [X.shape[1], HIDDEN_UNITS, Y.shape[1]]
    trainer = method(bp.Network(layers, hidden="tanh", output=output, seed=seed), *training)

    # CPU time, so that other work on the machine does not cut a run short. Each call takes up the
    # best weights of the one before.
    began = time.process_time()
    while True:
        result = trainer.train(
            10**9, max_seconds=seconds / TURNS, validation=validation, progress=False
        )
        spent = time.process_time() - began
        if spent >= seconds or result.stop_reason == "stalled":
            break
    assert result.best_network is not None
    assert result.best_iteration is not None
    scores = result.best_network.evaluate(*test)
    error = scores.rms if scores.accuracy is None else 1 - scores.accuracy
    return error, spent * result.best_iteration / trainer.iterations
