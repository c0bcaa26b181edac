"""The calls that `python -m bench calls` times, in groups."""

import importlib
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import bpcore as bp
from bench.contenders import library
from bench.timing import Advance, Start, looped
from bench.workload import Problem

# A name and bpcore's call, then scikit-learn's if it has one.
Call = tuple[str, Start] | tuple[str, Start, Start]

FIT_ITERATIONS = 10
EXAMPLE = Path(__file__).parents[1] / "examples" / "cython_package"


def core(problem: Problem) -> Iterator[Call]:
    workload, inputs, targets = problem.workload, problem.inputs, problem.targets
    network = library.make_network(problem)
    build = partial(
        bp.Network, list(workload.layers), hidden=workload.hidden, output=workload.output
    )
    yield "`Network(...)`", looped(build)
    yield "`Network(...).standardize`", looped(lambda: build().standardize(inputs, targets))
    yield "`copy`", looped(network.copy)
    # Only a network's first trainer looks at the range of the data.
    yield "`Adam(Network(...), ...)`", looped(lambda: bp.Adam(build(), inputs, targets))
    for method in (bp.Backpropagation, bp.Adam, bp.Rprop):
        yield f"`{method.__name__}(...)`", looped(partial(method, network.copy(), inputs, targets))
    trainer = library.make_trainer(problem, network.copy())
    yield "`set_data`, with its input checks", looped(partial(trainer.set_data, inputs, targets))
    yield "`predict`", looped(partial(network.predict, inputs))
    yield "`evaluate`", looped(partial(network.evaluate, inputs, targets))
    yield "`gradient`", looped(partial(network.gradient, inputs, targets))
    yield "`input_jacobian`", looped(partial(network.input_jacobian, inputs))

    def start_training(**rules: Any) -> Advance:
        trainer = library.make_trainer(problem, network.copy())
        return partial(trainer.train, progress=False, **rules)

    quarter = slice(len(inputs) // 4)
    validated = partial(start_training, validation=(inputs[quarter], targets[quarter]))
    yield "`train(1)`", lambda: looped(partial(start_training(), 1))()
    yield "an iteration inside `train`", start_training
    yield "the same, validating on a quarter as many", validated
    yield "the same, with a callback", partial(start_training, callback=lambda trainer: False)


def files(problem: Problem) -> Iterator[Call]:
    network = library.make_network(problem)
    trainer = library.make_trainer(problem, network.copy())
    yield "pickling a network, there and back", looped(lambda: pickle.loads(pickle.dumps(network)))
    with tempfile.TemporaryDirectory() as folder:
        network_path, trainer_path = Path(folder, "network.npz"), Path(folder, "trainer.npz")
        network.save(network_path)
        trainer.save(trainer_path)
        yield "`Network.save`", looped(partial(network.save, network_path))
        yield "`load`", looped(partial(bp.load, network_path))
        yield "`Trainer.save`", looped(partial(trainer.save, trainer_path))
        resume = partial(bp.load_trainer, trainer_path, problem.inputs, problem.targets)
        yield "`load_trainer`", looped(resume)


def capi(problem: Problem) -> Iterator[Call]:
    """Through the example package, so each figure includes one call from Python."""
    surrogate = _example_package()
    network = library.make_network(problem)
    model = surrogate.Model(network)
    doubles = (problem.inputs.astype(np.float64), problem.targets.astype(np.float64))
    yield "`capi.predict_float`", looped(partial(model.predict, problem.inputs))
    yield "`capi.gradient_double`", looped(partial(model.gradient, *doubles))
    yield (
        "an iteration inside `capi.train`",
        lambda: partial(surrogate.fit, library.make_trainer(problem, network.copy())),
    )


@cache
def _example_package() -> Any:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
        command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        sys.path.append(folder)
        return importlib.import_module("surrogate")


def estimators(problem: Problem) -> Iterator[Call]:
    # scikit-learn is optional, and the other groups do without it.
    from sklearn import neural_network

    from bpcore import sklearn as bpcore_estimators

    workload, inputs = problem.workload, problem.inputs
    # With everything named, both libraries do the same work.
    settings = {
        "hidden_layer_sizes": workload.layers[1:-1],
        "activation": workload.hidden,
        "solver": "adam",
        "alpha": 1e-4,
        "batch_size": workload.batch_size,
        "max_iter": FIT_ITERATIONS,
        "n_iter_no_change": FIT_ITERATIONS,
        "random_state": 0,
    }
    values = problem.targets.squeeze()
    labels = values.argmax(axis=1) if values.ndim == 2 else values > np.median(values)
    for name, targets in (("MLPRegressor", values), ("MLPClassifier", labels)):
        ours, theirs = (
            getattr(module, name)(**settings).fit(inputs, targets)
            for module in (bpcore_estimators, neural_network)
        )
        yield (
            f"`{name}.fit`, {FIT_ITERATIONS} iterations",
            looped(partial(ours.fit, inputs, targets)),
            looped(partial(theirs.fit, inputs, targets)),
        )
        yield (
            f"`{name}.predict`",
            looped(partial(ours.predict, inputs)),
            looped(partial(theirs.predict, inputs)),
        )
