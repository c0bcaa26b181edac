"""bpcore itself, through its public calls."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import bpcore as bp
from bench.entry import Entry, Predict, Run, prediction, row_or_table
from bench.workload import Problem, make_problem
from bpcore import Network, Trainer

VERSION = getattr(bp, "__version__", "")
SCALING_PATTERNS = 100


def entries(problem: Problem) -> Iterator[Entry]:
    yield entry(problem)


def entry(problem: Problem, *, scaled: bool = False, **options: Any) -> Entry:
    """`options` are passed on to the trainers."""
    if problem.workload.method == "predict":
        return prediction("", make_network(problem, scaled=scaled).predict, row_or_table(problem))

    def start() -> Run:
        indices = range(problem.workload.networks)
        networks = [make_network(problem, index, scaled=scaled) for index in indices]
        trainers = [make_trainer(problem, network, **options) for network in networks]
        return Run(
            lambda iterations: train(trainers, iterations),
            lambda: [network.predict(problem.inputs) for network in networks],
        )

    return Entry("", start)


def make_network(problem: Problem, index: int = 0, *, scaled: bool = False) -> Network:
    workload = problem.workload
    network = Network(
        list(workload.layers),
        hidden=workload.hidden,
        output=workload.output,
        shortcuts=workload.shortcuts,
        auto_scale=False,
        dtype=workload.dtype,
        seed=index,
    )
    weights, biases = workload.split(problem.parameters[index])
    for link, values in weights.items():
        network.weights[link][...] = values
    for layer, values in biases.items():
        network.biases[layer][...] = values
    if scaled:
        # Other patterns, since a problem with a single one has no spread to measure.
        sample = make_problem(replace(workload, patterns=SCALING_PATTERNS))
        network.standardize(sample.inputs, sample.targets if workload.output == "linear" else None)
    return network


def make_trainer(problem: Problem, network: Network, **options: Any) -> Trainer:
    workload = problem.workload
    arguments = (network, problem.inputs, problem.targets)
    if workload.method == "rprop":
        return bp.Rprop(*arguments, **options)
    options = {"learning_rate": workload.learning_rate, "shuffle": False, **options}
    if workload.method == "adam":
        return bp.Adam(*arguments, batch_size=workload.batch_size, **options)
    if workload.method == "minibatch":
        options["batch_size"] = workload.batch_size
    if workload.patterns_per_update > 1:
        options["average"] = True
    options["update"] = workload.method
    return bp.Backpropagation(*arguments, **options)


def train(trainers: Sequence[Trainer], iterations: int) -> None:
    if len(trainers) == 1:
        results = [trainers[0].train(iterations, progress=False)]
    else:
        results = bp.train_many(trainers, iterations, progress=False)
    # A run that ends early would look fast.
    for result in results:
        if result.iterations != iterations:
            raise RuntimeError(
                f"{result.stop_reason} after {result.iterations} of {iterations} iterations"
            )


def fit(problem: Problem, iterations: int) -> Predict:
    """Train with Levenberg-Marquardt, the quickest way to a small error."""
    network = make_network(problem)
    # The gentle damping that docs/choosing-a-trainer.md advises for smooth functions.
    trainer = bp.LevenbergMarquardt(
        network, problem.inputs, problem.targets, damping=10, decrease=1 / 3, increase=2
    )
    trainer.train(iterations, progress=False)
    predict: Predict = network.predict
    return predict
