"""Levenberg-Marquardt and L-BFGS, step by step against plain statements of the published rules."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import bpcore as bp
from bpcore._kernels import kernels
from bpcore._trainers import levenberg_marquardt
from tests.problems import XOR_X, XOR_Y, smooth_data
from tests.reference import Reference

SHAPES = {
    "no hidden layer": ([3, 2], {}),
    "one output": ([3, 6, 1], {"hidden": "tanh", "output": "linear"}),
    "shortcut": ([3, 4, 2], {"shortcuts": "input-output"}),
    "deep": ([3, 4, 3, 3], {"hidden": ["softsign", "tanh"], "output": "tanh", "shortcuts": "all"}),
    "softmax": ([3, 4, 3], {"hidden": "tanh", "output": "softmax"}),
}
every_shape = pytest.mark.parametrize("shape", SHAPES)
# With less damping the biases, which l2 leaves free, jump far enough to magnify rounding.
PENALISED = {"l2": 0.003, "damping": 10}


def problem(shape, dtype="float64", patterns=53):
    """A network, and patterns with uneven weights of which some are zero."""
    layers, keywords = SHAPES[shape]
    network = bp.Network(layers, **keywords, init=0.7, dtype=dtype, seed=1)
    X, Y = smooth_data(patterns, outputs=layers[-1])
    if network.output == "softmax":
        Y /= Y.sum(axis=1, keepdims=True)
    weights = np.random.default_rng(2).uniform(0.5, 3, patterns)
    weights[::9] = 0
    return network, X, Y, weights


def marquardt_steps(
    twin, X, Y, weights, l2=0, damping=0.001, decrease=0.1, increase=10, bayesian=False
):
    """Move the twin by one accepted step for each `next`, with the whole Jacobian in hand."""
    parameters, identity = twin.parameters, np.eye(len(twin.parameters))
    roots = np.sqrt(weights).repeat(Y.shape[1])
    decays = np.full(len(parameters), 0.01) if bayesian else l2 * weights.sum() * twin.is_weight

    def errors():
        return roots * (Y - twin.predict(X)).ravel()

    def objective():
        return errors() @ errors() + decays @ parameters**2

    J = roots[:, None] * twin.jacobian(X)
    while True:
        start, before = parameters.copy(), objective()
        downhill = J.T @ errors() - decays * start
        while True:
            matrix = J.T @ J + np.diag(decays) + damping * identity
            parameters[:] = start + np.linalg.solve(matrix, downhill)
            if objective() < before:
                break
            damping *= increase
        damping *= decrease
        yield
        J = roots[:, None] * twin.jacobian(X)
        if bayesian:
            eigenvalues = np.linalg.eigvalsh(J.T @ J)
            gamma = (eigenvalues / (eigenvalues + decays)).sum()
            noise = errors() @ errors() / (roots @ roots - gamma)
            decays[:] = gamma * noise / (parameters @ parameters)


def check_marquardt(network, X, Y, weights, iterations=4, **settings):
    twin = Reference(network, "squared")
    trainer = bp.LevenbergMarquardt(
        network, X, Y, loss="squared", sample_weight=weights, **settings
    )
    steps = marquardt_steps(twin, X, Y, weights, **settings)
    for _ in range(iterations):
        trainer.iteration()
        next(steps)
        tolerance = 1e-6 if network.dtype == np.float64 else 1e-2
        assert_allclose(network.parameters, twin.parameters, rtol=0, atol=tolerance)


@every_shape
@pytest.mark.parametrize(
    "settings",
    [{}, PENALISED, {"bayesian": True}, {"damping": 2, "decrease": 0.4, "increase": 3}],
    ids=str,
)
def test_marquardt_follows_the_published_rule(shape, settings, instruction_set, dtype):
    # This one's damping is 1e-5 by the third step, which is lost in a float32 J'J's rounding.
    is_ill_conditioned = (shape, settings, dtype) == ("one output", {}, "float32")
    check_marquardt(*problem(shape, dtype), 2 if is_ill_conditioned else 4, **settings)


@pytest.mark.parametrize("strip", [7, 59, 60])
def test_bayesian_form_over_several_strips(monkeypatch, strip):
    monkeypatch.setattr(levenberg_marquardt, "_STRIP", strip)
    check_marquardt(*problem("deep"), bayesian=True)


@pytest.mark.parametrize(
    ("layers", "count"), [([1, 1], 1), ([5, 9, 1], 513), ([6, 8, 1], 70), ([9, 31, 3], 1400)]
)
def test_normal_equations_at_the_edges_of_panels(layers, count, instruction_set, dtype):
    generator = np.random.default_rng(count)
    X, Y = (generator.uniform(0, 1, (count, width)) for width in (layers[0], layers[-1]))
    weights = generator.uniform(0.5, 2, count)
    network = bp.Network(layers, dtype=dtype, seed=0, auto_scale=False)
    twin = Reference(network, "squared")
    columns = np.column_stack([twin.jacobian(X), (Y - twin.predict(X)).ravel()])
    expected = np.triu(columns.T * weights.repeat(layers[-1]) @ columns)
    found = bp.LevenbergMarquardt(network, X, Y, sample_weight=weights)._run.normal_equations()
    tolerance = 1e-5 if dtype == "float32" else 1e-8  # the reference takes differences
    assert_allclose(found, expected, rtol=0, atol=tolerance * expected.max())


@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 47, 48, 49, 97, 150, 530])
def test_the_solver_agrees_with_lapack(size, instruction_set):
    generator = np.random.default_rng(size)
    J = generator.normal(size=(size // 2, size))
    matrix, extra, right = J.T @ J, *generator.uniform(0.5, 1, (2, size))
    solve = kernels("float64").solve_normal_equations
    found = solve(np.triu(matrix), extra, right, 1)
    assert_allclose(found, np.linalg.solve(matrix + np.diag(extra), right), rtol=0, atol=1e-10)
    np.testing.assert_array_equal(solve(np.triu(matrix), extra, right, 3), found)
    indefinite = np.linalg.solve(matrix - np.diag(extra), right)
    found = solve(np.triu(matrix), -extra, right, 1)
    assert_allclose(found, indefinite, rtol=0, atol=1e-7 * abs(indefinite).max())
    assert solve(np.zeros((size, size)), 0 * extra, right, 1) is None


def test_marquardt_steps_on_although_rounding_leaves_the_matrix_indefinite():
    U = np.random.default_rng(0).random((1000, 3))

    def error(seed):
        network = bp.Network([3, 8, 1], hidden="relu", output="linear", auto_scale=False, seed=seed)
        return bp.LevenbergMarquardt(network, U * [1e4, 1e4, 1], U.sum(axis=1)).train(150).error

    assert np.mean([error(seed) < 0.01 for seed in range(30)]) > 0.4


def test_marquardt_in_float32_keeps_up_with_float64():
    X, Y = smooth_data(300, outputs=2)

    def error(dtype, seed):
        network = bp.Network([3, 8, 2], hidden="tanh", output="linear", dtype=dtype, seed=seed)
        return bp.LevenbergMarquardt(network, X, Y).train(40).error

    single, double = (np.median([error(d, seed) for seed in range(5)]) for d in ("f4", "f8"))
    assert single < 1.5 * double < 0.01


def test_bayesian_form_resists_noise():
    generator = np.random.default_rng(0)
    x, grid = np.linspace(-1, 1, 30), np.linspace(-1, 1, 500)
    y = np.sin(3 * x) + generator.normal(0, 0.2, len(x))

    def true_error(bayesian):
        network = bp.Network([1, 20, 1], hidden="tanh", output="linear", seed=0)
        bp.LevenbergMarquardt(network, x, y, bayesian=bayesian).train(200)
        return network.evaluate(grid, np.sin(3 * grid)).rms

    assert true_error(True) < 0.12 < true_error(False)


def test_marquardt_memory_does_not_grow_with_the_patterns():
    def peak(patterns):
        X, Y = smooth_data(patterns)
        trainer = bp.LevenbergMarquardt(bp.Network([3, 10, 2], seed=0), X, Y)
        tracemalloc.start()
        try:
            trainer.iteration()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(400_000) < 1.1 * peak(100_000) < 2e6  # both have the most shards


def test_marquardt_parameter_limit():
    bp.LevenbergMarquardt(bp.Network([3999, 1]), np.zeros((1, 3999)), [0])
    with pytest.raises(ValueError, match=r"4,001 parameters.*at most 4,000.*LBFGS"):
        bp.LevenbergMarquardt(bp.Network([4000, 1]), np.zeros((1, 4000)), [0])


def test_marquardt_solves_xor_in_a_dozen_iterations(dtype):
    networks = [bp.Network("2-1-1-x", init=1, dtype=dtype, seed=seed) for seed in range(100)]
    trainers = [bp.LevenbergMarquardt(network, XOR_X, XOR_Y) for network in networks]
    results = [trainer.train(200, tolerance=0.1) for trainer in trainers]
    assert sum(result.converged for result in results) >= 95
    assert np.median([result.iterations for result in results]) <= 12


@pytest.mark.parametrize("method", [bp.LevenbergMarquardt, bp.LBFGS])
def test_linear_network_stalls_at_the_ridge_solution(method, dtype):
    _, X, Y, weights = problem("no hidden layer")
    network, l2 = bp.Network([3, 2], output="linear", dtype=dtype, seed=0), 0.05
    result = method(network, X, Y, sample_weight=weights, l2=l2).train(500)
    design = np.column_stack([X, np.ones(len(X))])
    weighted = design.T * weights / weights.sum()
    ridge = np.linalg.solve(weighted @ design + np.diag([l2, l2, l2, 0]), weighted @ Y)
    assert result.stop_reason == "stalled"
    assert_allclose(network.parameters, ridge.ravel(), atol=1e-7 if dtype == "float64" else 1e-3)


@pytest.mark.parametrize("method", [bp.LevenbergMarquardt, bp.LBFGS])
def test_an_infinite_weight_behind_a_saturated_unit_is_reported(method):
    network, X, Y, _ = problem("one output")
    trainer = method(network, X, Y)
    network.weights[0, 1][0, 0] = np.inf
    with pytest.raises(bp.DivergenceError):
        trainer.iteration()


def inverse_hessian(pairs, size):
    """The BFGS update as a dense matrix, where the library uses the two-loop recursion."""
    matrix = identity = np.eye(size)
    for step, change in pairs[-1:]:
        matrix = identity * (step @ change) / (change @ change)
    for step, change in pairs:
        projection = identity - np.outer(step, change) / (step @ change)
        matrix = projection @ matrix @ projection.T + np.outer(step, step) / (step @ change)
    return matrix


def objective_function(network, X, Y, weights, l2):
    twin = Reference(network)

    def objective_and_gradient(point):
        twin.parameters[:] = point
        return twin.objective(X, Y, weights, l2), -twin.downhill(X, Y, weights, l2) / weights.sum()

    return objective_and_gradient


@every_shape
@pytest.mark.parametrize("l2", [0, 0.003])
@pytest.mark.parametrize("memory", [2, 10])
def test_lbfgs_takes_wolfe_steps_in_the_bfgs_direction(shape, l2, memory, dtype):
    network, X, Y, weights = problem(shape, dtype)
    measure = objective_function(network, X, Y, weights, l2)
    trainer = bp.LBFGS(network, X, Y, sample_weight=weights, l2=l2, memory=memory)
    pairs = []
    for _ in range(12 if dtype == "float64" else 5):
        start = network.parameters.astype(float)
        trainer.iteration()
        step = network.parameters - start
        (before, gradient), (after, new_gradient) = measure(start), measure(start + step)
        direction = -inverse_hessian(pairs[-memory:], len(start)) @ gradient
        assert_allclose(
            step / np.linalg.norm(step),
            direction / np.linalg.norm(direction),
            atol=1e-7 if dtype == "float64" else 1e-3,
        )
        assert after <= before + 1e-4 * gradient @ step
        assert abs(new_gradient @ step) <= 0.9 * abs(gradient @ step)
        pairs.append((step, new_gradient - gradient))


@every_shape
def test_lbfgs_gets_as_low_as_scipy(shape):
    network, X, Y, weights = problem(shape)
    measure = objective_function(network, X, Y, weights, l2=0.003)
    options = {"maxiter": 200, "ftol": 0, "gtol": 0}
    theirs = minimize(measure, network.parameters, jac=True, method="L-BFGS-B", options=options)
    bp.LBFGS(network, X, Y, sample_weight=weights, l2=0.003).train(200)
    assert measure(network.parameters)[0] <= 1.01 * theirs.fun


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        (bp.LevenbergMarquardt, {"loss": "cross_entropy"}, "needs loss='squared'.*LBFGS"),
        (bp.LevenbergMarquardt, {"bayesian": True, "l2": 0.1}, "l2 must be 0"),
        (bp.LevenbergMarquardt, {"damping": 0}, "damping must be positive"),
        (bp.LevenbergMarquardt, {"decrease": 1}, "decrease must be below 1"),
        (bp.LevenbergMarquardt, {"increase": 1}, "increase must be above 1"),
        (bp.LevenbergMarquardt, {"damping": 2, "max_damping": 1}, "max_damping must be at least 2"),
        (bp.LBFGS, {"memory": 0}, "memory must be at least 1"),
    ],
)
def test_senseless_settings_are_refused(method, settings, message):
    with pytest.raises(ValueError, match=message):
        method(bp.Network("2-3-1"), XOR_X, XOR_Y, **settings)
