"""Fixed costs: a call of `iteration`, the import, and building trainers."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

import bpcore as bp
from bench import timing
from bench.contenders import library
from bench.goals import Finding
from bench.report import duration
from bench.workload import Workload, make_problem

# Few patterns, so that the overhead is not lost in the noise of the iteration itself.
ITERATION_WORKLOADS = (
    Workload("online", (2, 4, 1), 4),
    Workload("online", (64, 32, 10), 4),
    Workload("adam", (64, 32, 10), 4),
    Workload("rprop", (64, 32, 10), 4),
    Workload("online", (784, 128, 10), 4),
)
CALL_SECONDS = 2e-6
PARAMETER_PASSES = 5

IMPORT_SECONDS = 0.03
TIME_THE_IMPORT = """
import time, numpy
began = time.perf_counter()
import bpcore
print(time.perf_counter() - began)
"""

TRAINER_COUNT = 10_000
TRAINER_SECONDS = 1.0


def iteration_call(rows: Sequence[int]) -> Iterator[Finding]:
    return map(_iteration_overhead, ITERATION_WORKLOADS)


def _iteration_overhead(workload: Workload) -> Finding:
    problem = make_problem(workload)

    def start_loop() -> timing.Advance:
        trainer = library.make_trainer(problem, library.make_network(problem))
        return timing.looped(trainer.iteration)()

    # A pass is a copy, less the cost of the call that makes it.
    parameters, nothing = problem.parameters[0], problem.parameters[0, :0]
    copies = [partial(np.copyto, array.copy(), array) for array in (parameters, nothing)]
    looped, inside, copy, empty_copy = timing.alternate(
        [start_loop, library.entry(problem).start, *map(timing.looped, copies)]
    )
    limit = CALL_SECONDS + PARAMETER_PASSES * max(copy - empty_copy, 0)
    return Finding(
        f"Extra time of `iteration()`: {workload.method}, {workload.network_label}",
        duration(looped - inside),
        f"at most {duration(limit)}",
        looped - inside <= limit,
        f"{duration(CALL_SECONDS)} and {PARAMETER_PASSES} copies of the parameters are allowed",
    )


def import_time(rows: Sequence[int]) -> Iterator[Finding]:
    command = [sys.executable, "-c", TIME_THE_IMPORT]
    # An installed package has its bytecode, so the first run must be free to write it.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    seconds = min(
        float(subprocess.check_output(command, env=environment)) for _ in range(timing.REPEATS)
    )
    yield _within("`import bpcore`, after NumPy", seconds, IMPORT_SECONDS)


def many_trainers(rows: Sequence[int]) -> Iterator[Finding]:
    problem = make_problem(Workload("online", (2, 4, 1), 4))

    def build() -> list[bp.Trainer]:
        networks = (bp.Network("2-4-1", seed=seed) for seed in range(TRAINER_COUNT))
        return [
            bp.Backpropagation(network, problem.inputs, problem.targets) for network in networks
        ]

    (seconds,) = timing.alternate([timing.looped(build)], repeats=3)
    yield _within(
        f"Building {TRAINER_COUNT:,} networks and their trainers", seconds, TRAINER_SECONDS
    )


def _within(subject: str, seconds: float, limit: float) -> Finding:
    return Finding(subject, duration(seconds), f"at most {duration(limit)}", seconds <= limit)
