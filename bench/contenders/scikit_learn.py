"""scikit-learn's MLPRegressor."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

from bench.entry import Entry, Predict, Run, prediction
from bench.workload import Problem

VERSION = sklearn.__version__
ACTIVATIONS = {"sigmoid": "logistic", "tanh": "tanh", "relu": "relu", "linear": "identity"}
SOLVERS = {"online": "sgd", "minibatch": "sgd", "batch": "sgd", "adam": "adam"}
NEVER = 10**9
NOTE = (
    "scikit-learn has squared error for linear outputs only, so it is timed and checked with"
    " those where the others train sigmoid ones."
)

# Running out of iterations is how every timed run is meant to end.
warnings.filterwarnings("ignore", category=ConvergenceWarning)


def entries(problem: Problem) -> Iterator[Entry]:
    workload = problem.workload
    if workload.shortcuts or workload.networks > 1 or workload.hidden not in ACTIVATIONS:
        return
    if workload.method == "predict":
        model = _make_model(problem)
        model.out_activation_ = ACTIVATIONS[workload.output]
        yield prediction("", model.predict, problem.inputs)
    elif workload.method in SOLVERS and workload.output == "linear":
        yield Entry("", partial(_start, problem))
    elif workload.method in SOLVERS:
        linear = replace(problem, workload=replace(workload, output="linear"))
        yield Entry("linear outputs", partial(_start, linear), substitute=linear)


def fit(problem: Problem, iterations: int) -> Predict:
    """Train with L-BFGS, its quickest way to a small error."""
    model = _make_model(problem, solver="lbfgs", max_iter=iterations, max_fun=NEVER)
    predict: Predict = model.fit(problem.inputs, _targets(problem)).predict
    return predict


def _start(problem: Problem) -> Run:
    workload = problem.workload
    model = _make_model(
        problem,
        solver=SOLVERS[workload.method],
        batch_size=workload.patterns_per_update,
        learning_rate_init=workload.learning_rate,
        momentum=0,
        nesterovs_momentum=False,
        shuffle=False,
        n_iter_no_change=NEVER,
    )

    def advance(iterations: int) -> None:
        model.max_iter = iterations
        model.fit(problem.inputs, _targets(problem))

    return Run(advance, lambda: model.predict(problem.inputs))


def _make_model(problem: Problem, **settings: Any) -> MLPRegressor:
    """A model that will start from the problem's weights."""
    workload = problem.workload
    model = MLPRegressor(
        hidden_layer_sizes=workload.layers[1:-1],
        activation=ACTIVATIONS[workload.hidden],
        alpha=0,
        tol=0,
        warm_start=True,
    )
    # A model has no weights to overwrite until it has seen a pattern.
    model.partial_fit(problem.inputs[:1], _targets(problem)[:1])
    weights, biases = workload.split(problem.parameters[0])
    model.coefs_ = [np.array(values) for values in weights.values()]
    model.intercepts_ = [np.array(values) for values in biases.values()]
    return model.set_params(**settings)


def _targets(problem: Problem) -> Any:
    """It warns about a single column."""
    return problem.targets[:, 0] if problem.targets.shape[1] == 1 else problem.targets
