"""The genetic algorithm and simulated annealing do what their docstrings say."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bpcore as bp
from tests.problems import XOR_X, XOR_Y, make_trainer, smooth_data
from tests.reference import Reference

DATA = smooth_data()
WEIGHTS = np.random.default_rng(0).uniform(0.2, 4, len(DATA[0]))
L2 = 0.002


def search(method, dtype="float64", **settings):
    return make_trainer(method, DATA, dtype=dtype, sample_weight=WEIGHTS, l2=L2, **settings)


def cost(trainer, parameters):
    twin = Reference(trainer.network)
    twin.parameters[:] = parameters
    return twin.objective(*DATA, WEIGHTS, L2)


def population(trainer):
    """The members, best first."""
    return np.array(sorted(trainer._run.state, key=lambda member: cost(trainer, member)))


def walker(trainer):
    """Where the annealing walk stands, which need not be the best state seen."""
    return trainer._run.state[0].copy()


@pytest.mark.parametrize("method", [bp.GeneticAlgorithm, bp.SimulatedAnnealing])
@pytest.mark.parametrize("init", ["auto", 1])
def test_defaults_solve_xor(method, init):
    networks = [bp.Network("2-3-1", init=init, seed=seed) for seed in range(100)]
    results = [method(net, XOR_X, XOR_Y).train(1000, target_error=0.001) for net in networks]
    assert sum(result.converged for result in results) >= 90


@pytest.mark.parametrize("method", ["genetic", "greedy", "metropolis"])
def test_the_best_is_never_lost(method, dtype):
    trainer = search(method, dtype)
    costs = [cost(trainer, trainer.network.parameters)]
    trainer.train(60, callback=lambda _: costs.append(cost(trainer, trainer.network.parameters)))
    assert np.diff(costs).max() <= 1e-7
    assert costs[-1] < 0.9 * costs[0]


def test_founders_lie_around_the_given_network():
    trainer = search("genetic", mutation_scale=0.5)
    offsets = trainer._run.state - trainer.network.parameters
    assert not offsets[0].any()
    assert 0.49 < abs(offsets).max() <= 0.5


def test_children_replace_the_worst_and_the_network_is_the_best():
    trainer = search("genetic", population=20, mating_fraction=0.2, mutation_rate=1)
    for _ in range(5):
        before = population(trainer)
        trainer.iteration()
        after = population(trainer)
        survived = [(member == after).all(axis=1).any() for member in before]
        assert survived == [True] * 12 + [False] * 8
        assert_array_equal(trainer.network.parameters, after[0])


def test_a_mating_exchanges_one_run_of_genes():
    trainer = search("genetic", population=50, mating_fraction=0.2, mutation_rate=0)
    founders = population(trainer)
    trainer.iteration()
    # Founders share no gene, so each gene names the rank of the founder that it came from.
    matches = trainer._run.state[:, None] == founders
    assert (matches.sum(axis=1) == 1).all()
    origins = matches.argmax(axis=1)
    children = [genes for genes in origins if len(set(genes)) > 1]
    assert 16 <= len(children) <= 20  # a mother may draw herself
    for genes in children:
        parents, shares = np.unique(genes, return_counts=True)
        assert len(parents) == 2
        assert parents[0] < 10
        assert parents[1] < 20
        run = np.flatnonzero(genes == parents[shares.argmin()])
        assert len(run) == run[-1] - run[0] + 1 == np.ceil(len(genes) / 3)
        sibling = parents.sum() - genes
        assert (sibling == origins).all(axis=1).any()


def test_mutation_rate_is_the_share_of_children_that_mutate():
    trainer = search("genetic", population=2000, mutation_rate=0.3)
    founders = trainer._run.state.copy()
    trainer.iteration()
    new_genes = ~np.isin(trainer._run.state, founders)
    assert_array_equal(new_genes.any(axis=1), new_genes.all(axis=1))
    assert new_genes.all(axis=1).sum() == pytest.approx(300, abs=45)


def test_greedy_walk_stands_on_the_best_state():
    trainer = search("greedy")
    for _ in range(30):
        trainer.iteration()
        assert_array_equal(walker(trainer), trainer.network.parameters)


def test_metropolis_keeps_worse_states_as_often_as_its_rule_says():
    # One proposal an iteration, at heat 1, on a single bias: the cost is (1 + (5 - bias)^2) / 2.
    network = bp.Network([1, 1], output="linear", init="zeros", dtype="float64", seed=0)
    trainer = bp.SimulatedAnnealing(network, [0, 0], [4, 6], cycles=1, acceptance="metropolis")
    biases = []
    trainer.train(20_000, callback=lambda _: biases.append(walker(trainer)[1]))
    biases = np.array(biases[1000:])

    def objective(bias):
        return 0.5 * (1 + (5 - bias) ** 2)

    now = objective(biases[:-1, None])
    rises = objective(biases[:-1, None] + np.linspace(-0.5, 0.5, 201)) - now
    expected = np.where(rises > 0, np.exp(-abs(rises) / (0.02 * now)), 0).mean()
    assert (np.diff(objective(biases)) > 0).mean() == pytest.approx(expected, rel=0.08)
    assert objective(network.biases[1][0]) <= objective(biases).min()


def test_proposals_shrink_with_the_temperature():
    # Zero inputs leave the weights without effect, so each records the proposals that were kept.
    # The target is so far off that Metropolis keeps them all.
    network = bp.Network([5000, 1], output="linear", init="zeros", auto_scale=False, seed=0)
    settings = {"start_temperature": 8, "stop_temperature": 2, "acceptance": "metropolis"}
    trainer = bp.SimulatedAnnealing(network, np.zeros((1, 5000)), [1e5], cycles=3, **settings)
    trainer.iteration()
    heats = np.array([1, 0.5, 0.25])
    assert_allclose(walker(trainer).var(), heats @ heats / 12, rtol=0.05)
    assert abs(walker(trainer)).max() <= heats.sum() / 2


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        (bp.GeneticAlgorithm, {"population": 10, "mating_fraction": 0.05}, "leaves no parents"),
        (bp.GeneticAlgorithm, {"mating_fraction": 0.5}, "mating_fraction must be below 0.5"),
        (bp.GeneticAlgorithm, {"population": 2}, "population must be at least 3"),
        (bp.GeneticAlgorithm, {"population": 10**6}, "limit of 100,000,000 genes"),
        (bp.GeneticAlgorithm, {"mutation_rate": 1.5}, "mutation_rate must be at most 1"),
        (bp.GeneticAlgorithm, {"mutation_scale": 0}, "mutation_scale must be positive"),
        (bp.SimulatedAnnealing, {"stop_temperature": 11}, "at most start_temperature"),
        (bp.SimulatedAnnealing, {"stop_temperature": 0}, "stop_temperature must be positive"),
        (bp.SimulatedAnnealing, {"cycles": 0}, "cycles must be at least 1"),
        (bp.SimulatedAnnealing, {"acceptance": "warm"}, "'greedy', 'metropolis'"),
    ],
)
def test_senseless_settings_are_refused(method, settings, message):
    with pytest.raises(ValueError, match=message):
        method(bp.Network("2-30-1"), XOR_X, XOR_Y, **settings)
