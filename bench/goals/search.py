"""The genetic algorithm and simulated annealing, beside vectorised NumPy versions."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import bpcore as bp
from bench import reference, timing
from bench.contenders import library
from bench.goals import Finding
from bench.report import figure
from bench.workload import Array, Problem, Workload, make_problem

GOAL = 5
WORKLOADS = (Workload("batch", (2, 3, 1), 4), Workload("batch", (8, 8, 1), 256))

POPULATION, MATING_FRACTION, MUTATION_RATE = 500, 0.25, 0.1
MOTHERS = int(POPULATION * MATING_FRACTION)
EXCHANGED_GENES = 4
CYCLES, START_TEMPERATURE, STOP_TEMPERATURE = 100, 10.0, 2.0


def evaluation_rates(rows: Sequence[int]) -> Iterator[Finding]:
    for workload in WORKLOADS:
        problem = make_problem(workload)
        yield _compare(
            problem,
            bp.GeneticAlgorithm,
            _start_evolution,
            evaluations=2 * MOTHERS,
            population=POPULATION,
            mating_fraction=MATING_FRACTION,
            mutation_rate=MUTATION_RATE,
        )
        yield _compare(
            problem,
            bp.SimulatedAnnealing,
            _start_annealing,
            evaluations=CYCLES,
            cycles=CYCLES,
            start_temperature=START_TEMPERATURE,
            stop_temperature=STOP_TEMPERATURE,
        )


def _compare(
    problem: Problem,
    method: Callable[..., bp.Trainer],
    start_numpy: Callable[[Problem], timing.Advance],
    evaluations: int,
    **settings: Any,
) -> Finding:
    def start_library() -> timing.Advance:
        trainer = method(library.make_network(problem), problem.inputs, problem.targets, **settings)
        return partial(library.train, [trainer])

    with np.errstate(over="ignore"):  # a saturated sigmoid rightly gives 1 / infinity
        seconds = timing.alternate([start_library, partial(start_numpy, problem)])
    native, vectorised = (evaluations / each for each in seconds)
    workload = problem.workload
    return Finding(
        f"{method.__name__} over NumPy: {workload.network_label}, {workload.patterns} patterns",
        f"{native / vectorised:.2f}x",
        f"at least {GOAL}x",
        native >= GOAL * vectorised,
        f"{figure(native)} evaluations a second, against {figure(vectorised)}",
    )


def _costs(problem: Problem, members: Array) -> Array:
    """The summed squared error of one parameter vector, or of each in a stack."""
    workload = problem.workload
    misses = reference.forward(workload, workload.split(members), problem.inputs)[-1]
    misses -= problem.targets
    return np.asarray(np.einsum("...pk,...pk->...", misses, misses))


def _start_evolution(problem: Problem) -> timing.Advance:
    """A whole generation is bred, and then scored, at once."""
    generator = np.random.default_rng(0)
    genes = np.arange(problem.workload.parameter_count)
    members = generator.uniform(-1, 1, (POPULATION, len(genes))).astype(np.float32)
    costs = _costs(problem, members)

    def generation() -> None:
        ranking = costs.argsort()
        mothers = members[ranking[:MOTHERS]]
        fathers = members[ranking[generator.integers(2 * MOTHERS, size=MOTHERS)]]
        cuts = generator.integers(len(genes) - EXCHANGED_GENES + 1, size=(MOTHERS, 1))
        exchanged = (cuts <= genes) & (genes < cuts + EXCHANGED_GENES)
        children = np.where(exchanged, [fathers, mothers], [mothers, fathers]).reshape(
            -1, len(genes)
        )
        mutants = np.flatnonzero(generator.random(len(children)) < MUTATION_RATE)
        children[mutants] += generator.standard_normal((len(mutants), len(genes)), np.float32)
        worst = ranking[-len(children) :]
        members[worst], costs[worst] = children, _costs(problem, children)

    return timing.looped(generation)()


def _start_annealing(problem: Problem) -> timing.Advance:
    """Each proposal starts from the last one kept, so only patterns and noise are vectorised."""
    generator = np.random.default_rng(0)
    state = problem.parameters[0]
    cost = _costs(problem, state)
    sizes = np.geomspace(1, STOP_TEMPERATURE / START_TEMPERATURE, CYCLES, dtype=np.float32)

    def iteration() -> None:
        nonlocal state, cost
        for step in (generator.random((CYCLES, len(state)), np.float32) - 0.5) * sizes[:, None]:
            proposal = state + step
            if (proposed_cost := _costs(problem, proposal)) < cost:
                state, cost = proposal, proposed_cost

    return timing.looped(iteration)()
