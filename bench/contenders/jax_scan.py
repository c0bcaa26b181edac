"""JAX, with a whole run inside one jitted loop."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bench import workload as constants
from bench.entry import Entry, Run, prediction
from bench.workload import Parameters, Problem, Workload

VERSION = jax.__version__
ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": partial(jax.nn.leaky_relu, negative_slope=constants.LEAKY_SLOPE),
    "softsign": jax.nn.soft_sign,
    "linear": lambda net: net,
}

# This only permits float64: float32 arrays still give float32 arithmetic.
jax.config.update("jax_enable_x64", True)


class Layout(NamedTuple):
    """An order of axes in memory. XLA vectorises along the last, so it decides the speed.

    Axes are named n (networks), p (patterns), s (source units) and t (target units).
    """

    name: str
    weights: str
    values: str
    product: Callable[[Any, Any], Any]  # of a link's weights and its source's values


ONE_NETWORK = (
    Layout("patterns first", "st", "pt", lambda weights, values: values @ weights),
    Layout("patterns last", "ts", "tp", lambda weights, values: weights @ values),
)
MANY_NETWORKS = (
    Layout("networks first", "nts", "ntp", lambda weights, values: weights @ values),
    Layout("networks last", "stn", "ptn", partial(jnp.einsum, "stn,psn->ptn")),
)


def entries(problem: Problem) -> Iterator[Entry]:
    workload = problem.workload
    if workload.method == "online-immediate":  # differentiation sees only unmoved weights
        return
    jax.clear_caches()  # a sweep would otherwise keep every shape's machine code
    for layout in ONE_NETWORK if workload.networks == 1 else MANY_NETWORKS:
        yield _entry(problem, layout)


def _entry(problem: Problem, layout: Layout) -> Entry:
    workload = problem.workload
    weights, biases = workload.split(problem.parameters)
    initial = jax.device_put(
        Parameters(
            {link: _arrange(array, "nst", layout.weights) for link, array in weights.items()},
            {layer: _arrange(array, "nt", layout.values) for layer, array in biases.items()},
        )
    )
    forward = jax.jit(partial(_forward, workload, layout))
    inputs = jax.device_put(_arrange(problem.inputs, "pt", layout.values))

    def outputs(parameters: Parameters) -> Any:
        return _arrange(forward(parameters, inputs), layout.values, "npt")

    if workload.method == "predict":
        # The caller's table has its patterns first, so here turning it is part of the work.
        turn = partial(jnp.einsum, f"pt->{layout.values}")
        predict = jax.jit(lambda parameters, table: turn(forward(parameters, turn(table))))
        table = jax.device_put(problem.inputs)
        return prediction(layout.name, lambda table: np.asarray(predict(initial, table)), table)

    train = jax.jit(partial(_train, workload, layout))
    groups = jax.device_put(_group_batches(problem, layout))

    def start() -> Run:
        parameters = initial

        def advance(iterations: int) -> None:
            nonlocal parameters
            parameters = jax.block_until_ready(train(parameters, groups, iterations))

        return Run(advance, lambda: outputs(parameters))

    return Entry(layout.name, start)


def _arrange(array: Any, axes: str, order: str) -> Any:
    """Put `axes` in `order`. An axis that only one of the two names has length one."""
    added = "".join(axis for axis in order if axis not in axes)
    widened = np.reshape(array, np.shape(array) + (1,) * len(added))
    return np.ascontiguousarray(np.einsum(f"{axes}{added}->{order}", widened))


def _group_batches(problem: Problem, layout: Layout) -> list[tuple[Any, ...]]:
    """Stacks of equal batches, as a scan needs: the full ones, then any short last one."""
    size, patterns = problem.workload.patterns_per_update, problem.workload.patterns
    edge = patterns - patterns % size
    return [
        tuple(
            _arrange(
                table[first:end].reshape(-1, length, table.shape[1]), "bpt", "b" + layout.values
            )
            for table in (problem.inputs, problem.targets)
        )
        for first, end, length in ((0, edge, size), (edge, patterns, patterns - edge))
        if length
    ]


def _forward(workload: Workload, layout: Layout, parameters: Parameters, inputs: Any) -> Any:
    values = [inputs]
    for layer, sources in workload.sources.items():
        net = parameters.biases[layer]
        for source in sources:
            net = net + layout.product(parameters.weights[source, layer], values[source])
        values.append(ACTIVATIONS[workload.activation(layer)](net))
    return values[-1]


def _train(
    workload: Workload, layout: Layout, parameters: Parameters, groups: Any, iterations: Any
) -> Any:
    rule = RULES.get(workload.method, DESCENT)
    leaves, structure = jax.tree.flatten(parameters)

    def loss(leaves: Any, inputs: Any, targets: Any) -> Any:
        outputs = _forward(workload, layout, jax.tree.unflatten(structure, leaves), inputs)
        return 0.5 * jnp.sum((outputs - targets) ** 2) / inputs.shape[layout.values.index("p")]

    def update(carry: Any, batch: Any) -> Any:
        states, count = carry
        slopes = jax.grad(loss)([state[0] for state in states], *batch)
        move = partial(rule.move, workload.learning_rate, count)
        return (
            [move(slope, *state) for slope, state in zip(slopes, states, strict=True)],
            count + 1,
        ), None

    def iteration(_: Any, carry: Any) -> Any:
        for group in groups:
            carry, _ = jax.lax.scan(update, carry, group)
        return carry

    states = [(leaf, *(jnp.full_like(leaf, value) for value in rule.state)) for leaf in leaves]
    # The number of iterations is an argument, so that a longer run needs no new compilation.
    states, _ = jax.lax.fori_loop(0, iterations, iteration, (states, jnp.ones((), workload.dtype)))
    return jax.tree.unflatten(structure, [state[0] for state in states])


class Rule(NamedTuple):
    state: tuple[float, ...]  # the first value of each array that it keeps beside a parameter
    move: Callable[..., tuple[Any, ...]]  # (rate, count, slope, parameter, *state) -> the last two


def _adam(rate: float, count: Any, slope: Any, value: Any, mean: Any, square: Any) -> Any:
    mean += (1 - constants.ADAM_MEAN_DECAY) * (slope - mean)
    square += (1 - constants.ADAM_SQUARE_DECAY) * (slope**2 - square)
    correction = jnp.sqrt(1 - constants.ADAM_SQUARE_DECAY**count)
    scale = rate * correction / (1 - constants.ADAM_MEAN_DECAY**count)
    return (
        value - scale * mean / (jnp.sqrt(square) + constants.ADAM_EPSILON * correction),
        mean,
        square,
    )


def _rprop(rate: float, count: Any, slope: Any, value: Any, previous: Any, step: Any) -> Any:
    agreement = slope * previous
    step = jnp.where(agreement > 0, step * constants.RPROP_GROWTH, step)
    step = jnp.where(agreement < 0, step * constants.RPROP_SHRINKAGE, step)
    step = jnp.clip(step, constants.RPROP_SMALLEST_STEP, constants.RPROP_LARGEST_STEP)
    slope = jnp.where(agreement < 0, 0, slope)
    return value - jnp.sign(slope) * step, slope, step


DESCENT = Rule((), lambda rate, count, slope, value: (value - rate * slope,))
RULES = {"adam": Rule((0, 0), _adam), "rprop": Rule((0, constants.RPROP_FIRST_STEP), _rprop)}
