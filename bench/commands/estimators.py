"""Compare bpcore.sklearn with scikit-learn's MLP: with the same settings, and with defaults."""

import argparse
import statistics
import time
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bench import contenders, datasets, report
from bench.datasets import Array, Dataset, Splits

SAME_SETTINGS = (  # solver, patterns, inputs, classes (0 for regression)
    ("adam", 200, 10, 0),
    ("adam", 2000, 10, 0),
    ("adam", 2000, 20, 2),
    ("adam", 2000, 64, 10),
    ("adam", 10_000, 20, 3),
    ("adam", 2000, 784, 10),
    ("sgd", 2000, 10, 0),
    ("sgd", 2000, 64, 10),
    ("lbfgs", 200, 10, 0),
    ("lbfgs", 2000, 10, 0),
    ("lbfgs", 2000, 64, 10),
)
ITERATIONS = 200
REPEATS = 3
TEST_PATTERNS = 10_000  # of a generated set
PARTS = ("speed", "folder", "general", "large")


class Fit(NamedTuple):
    error: float
    seconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", help="a folder of real data sets, as bench.datasets describes")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="what to compare")
    parser.add_argument("--seeds", type=int, default=5, help="fits of each set but the large ones")
    parser.add_argument(
        "--resplit", action="store_true", help="ignore the splits that come with the folder's sets"
    )


def run(arguments: argparse.Namespace) -> int:
    found, missing = contenders.load(["sklearn"])
    report.print_setting(found, missing)
    if missing:
        return 1
    warnings.filterwarnings("ignore", message=".*(converge|ITERATIONS REACHED)")
    if "speed" in arguments.only:
        header = ("Solver", "Network", "Patterns", "bpcore", "scikit-learn", "Ratio", "In float64")
        report.print_table(header, [_same_settings(*case) for case in SAME_SETTINGS])
    if "folder" in arguments.only and arguments.data:
        _compare_defaults(
            datasets.load(arguments.data).values(), arguments.seeds, arguments.resplit
        )
    elif "folder" in arguments.only:
        print("The folder's sets are left out: pass --data.\n")
    if "general" in arguments.only:
        _compare_defaults(_general_sets(), arguments.seeds)
    if "large" in arguments.only:
        _compare_defaults(_large_sets(), seeds=1)
    return 0


def _estimators(classification: bool) -> tuple[Any, Any]:
    """bpcore's class and scikit-learn's. Either package may be missing until `run` has checked."""
    from sklearn import neural_network

    import bpcore.sklearn

    name = "MLPClassifier" if classification else "MLPRegressor"
    return getattr(bpcore.sklearn, name), getattr(neural_network, name)


def _seconds_to_fit(estimator: Any, X: Array, y: Array) -> float:
    began = time.process_time()
    estimator.fit(X, y)
    return time.process_time() - began


def _same_settings(solver: str, patterns: int, inputs: int, classes: int) -> list[str]:
    report.progress(f"{solver}: {patterns:,} x {inputs}")
    random = np.random.default_rng(0)
    X = random.normal(size=(patterns, inputs))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + random.normal(0, 0.3, patterns)
    if classes:
        y = y.argsort().argsort() * classes // patterns
    settings = {
        "solver": solver,
        "max_iter": ITERATIONS,
        "n_iter_no_change": ITERATIONS,
        "tol": 0,
        "random_state": 0,
    }
    ours, theirs = _estimators(classes > 0)
    models = ours(**settings), ours(**settings, dtype="float64"), theirs(**settings)
    rounds = [[_seconds_to_fit(model, X, y) for model in models] for _ in range(REPEATS)]
    # L-BFGS may stop early, so each time is brought to the same number of iterations.
    single, double, peer = np.min(rounds, axis=0) * [ITERATIONS / m.n_iter_ for m in models]
    return [
        solver,
        f"{inputs}-100-{models[0].n_outputs_}",
        f"{patterns:,}",
        report.duration(single),
        report.duration(peer),
        f"{peer / single:.1f}x",
        f"{peer / double:.1f}x",
    ]


def _compare_defaults(sets: Iterable[Dataset], seeds: int, resplit: bool = False) -> None:
    rows, seconds = [], np.zeros(2)
    ratios: dict[str, list[float]] = {}
    for dataset in sorted(sets, key=lambda dataset: dataset.classification):
        report.progress(dataset.name)
        fits = [_fit_both(dataset, seed, resplit) for seed in range(seeds)]
        ours, theirs = (Fit(*means) for means in np.mean(fits, axis=0))
        # No mistakes at all would make a ratio of 0 or infinity, so they count as one in all seeds.
        floor = 1 / (seeds * len(_split(dataset, 0, resplit)[1])) if dataset.classification else 0
        ratio = max(ours.error, floor) / max(theirs.error, floor)
        kind = "classification" if dataset.classification else "regression"
        ratios.setdefault(kind, []).append(ratio)
        seconds += ours.seconds, theirs.seconds
        errors = [
            f"{fit.error:.2%}" if dataset.classification else report.figure(fit.error)
            for fit in (ours, theirs)
        ]
        shape = f"{len(_split(dataset, 0, resplit)[0]):,} x {dataset.X.shape[1]}"
        share = ours.seconds / theirs.seconds
        rows.append([dataset.name, shape, *errors, f"{ratio:.2f}", f"{share:.2f}"])
    header = ("Set", "Training", "bpcore", "scikit-learn", "Error ratio", "Time ratio")
    report.print_table(header, rows)
    for kind, values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"Error ratio for {kind}: geometric mean {mean:.3f}, worst {max(values):.2f}.")
    totals = " against ".join(map(report.duration, seconds))
    print(f"Time for one seed: {totals}, a ratio of {seconds[0] / seconds[1]:.2f}.\n")


def _split(dataset: Dataset, seed: int, resplit: bool) -> tuple[Array, Array]:
    """The rows to train on, and those to test on: the set's own, or else a random quarter."""
    rows = np.arange(len(dataset.y))
    if dataset.splits and not resplit:
        return np.delete(rows, dataset.splits.test), rows[dataset.splits.test]
    test, training = np.split(np.random.default_rng(seed).permutation(rows), [len(rows) // 4])
    return training, test


def _fit_both(dataset: Dataset, seed: int, resplit: bool) -> list[Fit]:
    """bpcore gets the raw data and scikit-learn gets it standardised, which is not timed."""
    from sklearn.preprocessing import StandardScaler

    training, test = _split(dataset, seed, resplit)
    X, y = dataset.X, dataset.y
    ours, theirs = (kind(random_state=seed) for kind in _estimators(dataset.classification))
    scaled_X = StandardScaler().fit(X[training]).transform(X)
    mean, scale = (0, 1) if dataset.classification else (y[training].mean(0), y[training].std(0))
    fits = []
    for model, inputs, shift, unit in ((ours, X, 0, 1), (theirs, scaled_X, mean, scale)):
        seconds = _seconds_to_fit(model, inputs[training], (y[training] - shift) / unit)
        misses = model.predict(inputs[test]) * unit + shift - y[test]
        error = np.mean(misses != 0) if dataset.classification else np.sqrt(np.mean(misses**2))
        fits.append(Fit(float(error), seconds))
    return fits


def _generated(name: str, maker: str, patterns: int, **options: Any) -> Dataset:
    import sklearn.datasets

    make = getattr(sklearn.datasets, f"make_{maker}")
    X, y = make(patterns + TEST_PATTERNS, random_state=0, **options)
    splits = Splits(slice(0, patterns), slice(0, 0), slice(patterns, None))
    return Dataset(name, "generated", X, y, len(np.unique(y)) <= 10, splits)


def _general_sets() -> list[Dataset]:
    import sklearn.datasets

    shipped = [
        Dataset(name, "shipped", data.data, data.target, name != "diabetes")
        for name in ("diabetes", "iris", "wine", "breast_cancer", "digits")
        for data in [getattr(sklearn.datasets, f"load_{name}")()]
    ]
    return [
        *shipped,
        _generated("friedman1", "friedman1", 500, noise=1),
        _generated("friedman1, tiny", "friedman1", 40, noise=1),
        _generated("friedman1, noisy", "friedman1", 1000, n_features=20, noise=8),
        _generated("friedman2", "friedman2", 300),
        _generated("friedman3", "friedman3", 300, noise=0.1),
        _generated("linear", "regression", 200, n_features=10, noise=1),
        _generated("linear, wide", "regression", 100, n_features=300, noise=20),
        _generated("moons, tiny", "moons", 30, noise=0.2),
        _generated("circles", "circles", 300, noise=0.1),
        _generated("hastie", "hastie_10_2", 2000),
        _generated("clusters, wide", "classification", 100, n_features=300, n_redundant=30),
        _generated("clusters, noisy", "classification", 1000, n_informative=6, flip_y=0.3),
        _generated("clusters, 4% rare", "classification", 2000, n_informative=8, weights=[0.96]),
        _generated("clusters, 8 classes", "classification", 1500, n_informative=12, n_classes=8),
    ]


def _large_sets() -> list[Dataset]:
    many_classes = {"n_features": 50, "n_informative": 20, "n_classes": 10}
    return [
        _generated("friedman1", "friedman1", 50_000, noise=1),
        _generated("friedman2", "friedman2", 20_000, noise=10),
        _generated("hastie", "hastie_10_2", 30_000),
        _generated("clusters, 10 classes", "classification", 30_000, **many_classes),
        _generated("clusters, wide", "classification", 5000, n_features=500, n_informative=30),
    ]
