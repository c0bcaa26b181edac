"""Repeat the Rprop runs of Prechelt's Proben1 report (21/94), beside his published test errors.

An error is 100 x the mean squared error on the test set. A row is met if the mean over the runs is
at most two of his standard deviations above his mean. The exit status is 1 if any row is not.
"""

import argparse
import csv
import math
import statistics
from pathlib import Path

import numpy as np

import bpcore as bp
from bench import datasets, report

NETWORKS = ("linear", "no_shortcut", "pivot_shortcut")
OUTPUTS = {"l": "linear", "s": "softsign"}
INITIAL_WEIGHTS = 0.01
FIRST_STEPS = (0.005, 0.02)
ITERATIONS_BETWEEN_CHECKS = 5
MOST_ITERATIONS = 3000
LARGEST_RISE = 1.05  # of the validation error over its best

Published = dict[str, str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds proben1/")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--sets", nargs="+", help="names such as cancer1 (default: all)")


def run(arguments: argparse.Namespace) -> int:
    sets = datasets.load(arguments.data)
    with (arguments.data / "proben1" / "published.csv").open(newline="") as file:
        published = list(csv.DictReader(file))
    if unknown := set(arguments.sets or ()) - {row["problem"] for row in published}:
        raise SystemExit(f"--sets: published.csv has no figures for {', '.join(sorted(unknown))}")

    rows, misses = [], []
    for row in published:
        name, kind = row["problem"], row["network"]
        if kind not in arguments.networks or name not in (arguments.sets or [name]):
            continue
        report.progress(f"{name}, {kind}")
        errors = [_test_error(sets[name], row, seed) for seed in range(int(row["runs"]))]
        mean = round(statistics.mean(errors), 2)  # as his figures are
        met = mean <= float(row["test_sep"]) + 2 * float(row["test_sd"])
        ours = f"{mean:.2f} ± {statistics.stdev(errors):.2f}"
        his = f"{row['test_sep']} ± {row['test_sd']}"
        hidden = "-".join(map(str, _hidden_layers(row))) or report.ABSENT
        rows.append((name, kind, hidden, len(errors), ours, his, report.verdict(met)))
        if not met:
            misses.append(f"{name} ({kind})")
    report.print_table(("Set", "Network", "Hidden", "Runs", "bpcore", "Prechelt", "Met"), rows)
    print(f"Met: {len(rows) - len(misses)} of {len(rows)}. Missed: {', '.join(misses) or 'none'}.")
    return 1 if misses else 0


def _hidden_layers(row: Published) -> list[int]:
    return [int(size) for size in row["hidden"].split("+") if size != "0"]


def _test_error(dataset: datasets.Dataset, row: Published, seed: int) -> float:
    assert dataset.splits is not None
    X, Y = dataset.X, dataset.targets
    training, validation, test = ((X[part], Y[part]) for part in dataset.splits)
    network = bp.Network(
        [X.shape[1], *_hidden_layers(row), Y.shape[1]],
        hidden="softsign",
        output=OUTPUTS[row["output_units"]],
        shortcuts="all" if row["network"] == "pivot_shortcut" else None,
        init=INITIAL_WEIGHTS,
        auto_scale=False,
        seed=seed,
    )
    # bpcore's Rprop has one first step for all the weights, so it is drawn once for each run.
    first_step = np.random.default_rng(seed).uniform(*FIRST_STEPS)
    trainer = bp.Rprop(network, *training, initial_step=first_step)
    best, best_loss = network, math.inf
    while trainer.iterations < MOST_ITERATIONS:
        trainer.train(ITERATIONS_BETWEEN_CHECKS, progress=False)
        loss = network.evaluate(*validation).loss
        if loss < best_loss:
            best, best_loss = network.copy(), loss
        elif loss > LARGEST_RISE * best_loss:
            break
    return 100 * best.evaluate(*test).rms ** 2
