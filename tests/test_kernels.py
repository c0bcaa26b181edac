"""Every loop against the NumPy reference, on both sides of each vector and tile edge."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bpcore as bp
from bpcore._kernels import kernels
from tests import reference
from tests.reference import Reference, central_differences

pytestmark = pytest.mark.usefixtures("instruction_set")

WIDTHS = [*range(1, 11), 12, 13, 15, 16, 17, 23, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 129]
COUNTS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 49, 63, 64, 65, 129]
SMOOTH = ["sigmoid", "tanh", "softsign", "linear"]
HIDDEN = [*SMOOTH, "relu", "leaky_relu"]
TOLERANCES = {"float32": 2e-4, "float64": 1e-10}


class Case:
    """A network with data, and its twin."""

    def __init__(self, sizes, hidden, output, shortcuts, entropy, count, weighted, dtype):
        random = np.random.default_rng(count)
        self.network = bp.Network(
            sizes, hidden=hidden, output=output, shortcuts=shortcuts, dtype=dtype, seed=count,
            auto_scale=False,
        )  # fmt: skip
        for biases in self.network.biases.values():
            biases[:] = random.uniform(-0.3, 0.3, len(biases))
        self.X = random.uniform(-1, 1, (count, sizes[0])).astype(random.choice(["f4", "f8"]))
        self.Y = random.uniform(0, 1, (count, sizes[-1]))
        if output == "softmax":
            self.Y /= self.Y.sum(axis=1, keepdims=True)
        self.loss = "cross_entropy" if entropy and output in ("sigmoid", "softmax") else "squared"
        self.weights = random.uniform(0.2, 2, count) if weighted else np.ones(count)
        self.keywords = {"loss": self.loss, "sample_weight": self.weights if weighted else None}
        self.twin = Reference(self.network, self.loss)
        self.start = self.twin.parameters.copy()
        self.tolerance = TOLERANCES[dtype]

    def check(self, found, expected):
        atol = self.tolerance * max(abs(np.asarray(expected)).max(), 0.01)
        np.testing.assert_allclose(found, expected, rtol=0, atol=atol)

    def check_parameters(self):
        self.check(self.network.parameters - self.start, self.twin.parameters - self.start)

    def groups(self, iterations, size, shuffle):
        count = len(self.X)
        for iteration in range(iterations):
            order = np.arange(count)
            if shuffle:
                order = kernels("float64").shuffled_order(count, iteration, count)
            yield from np.split(order, range(size, count, size))

    def __repr__(self):
        return f"{self.network}, {len(self.X)} patterns, {self.loss}"


@st.composite
def cases(draw, widths=WIDTHS, hidden=HIDDEN, dtypes=("float32", "float64")):
    sizes = draw(st.lists(st.sampled_from(widths), min_size=2, max_size=5))
    activations = [draw(st.sampled_from(hidden)) for _ in sizes[2:]]
    output = draw(st.sampled_from(hidden + ["softmax"] * (sizes[-1] > 1)))
    shortcuts = draw(st.sampled_from([None, "input-output", "all"]))
    entropy, weighted = draw(st.booleans()), draw(st.booleans())
    count, dtype = draw(st.sampled_from(COUNTS)), draw(st.sampled_from(dtypes))
    return Case(sizes, activations, output, shortcuts, entropy, count, weighted, dtype)


def check_passes(case):
    network, outputs = case.network, case.twin.predict(case.X)
    case.check(network.predict(case.X), outputs)
    case.check(network.predict(case.X[-1]), outputs[-1])
    report = network.evaluate(case.X, case.Y, **case.keywords)
    squares = ((case.Y - outputs) ** 2).mean(axis=1)
    case.check(report.rms, np.sqrt(np.average(squares, weights=case.weights)))
    case.check(report.max_error, abs(case.Y - outputs).max())
    loss, gradient = network.gradient(case.X, case.Y, **case.keywords)
    case.check([loss, report.loss], case.twin.loss(case.X, case.Y, case.weights))
    case.check(gradient, -case.twin.downhill(case.X, case.Y, case.weights))


@given(cases())
def test_predictions_errors_and_gradients(case):
    check_passes(case)


@pytest.mark.parametrize("width", WIDTHS)
def test_every_edge_of_a_layer(width, dtype):
    for count in COUNTS:
        check_passes(Case([width, 34, width, width], "tanh", "linear", None, 0, count, 0, dtype))
    case = Case([width, 34, width, width], "tanh", "linear", None, 0, 5, 0, dtype)
    check_backpropagation(case, "online")


@pytest.mark.parametrize("sizes", [[4090, 3, 2], [3, 4200, 2], [2100, 2100]])
def test_one_row_through_a_network_too_large_for_the_stack(sizes, dtype):
    case = Case(sizes, "tanh", "linear", None, 0, 1, 0, dtype)
    case.check(case.network.predict(case.X[0]), case.twin.predict(case.X)[0])
    with pytest.raises(ValueError, match="NaN"):
        case.network.predict(case.X[0] * np.nan)


def test_a_pass_long_enough_for_shards(dtype):
    check_passes(Case([20, 40, 3], "tanh", "softmax", "all", True, 9001, True, dtype))


@given(cases(widths=[1, 2, 3, 5], hidden=SMOOTH, dtypes=["float64"]))
def test_gradient_agrees_with_central_differences(case):
    network = case.network
    expected = central_differences(
        lambda: network.evaluate(case.X, case.Y, **case.keywords).loss, network.parameters
    )
    gradient = network.gradient(case.X, case.Y, **case.keywords)[1]
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6)


@given(cases(widths=[1, 2, 3, 9, 17], hidden=SMOOTH))
def test_input_jacobian_agrees_with_central_differences(case):
    X = case.X.astype(np.float64)
    expected = central_differences(lambda: case.twin.predict(X), X.T).transpose(1, 2, 0)
    np.testing.assert_allclose(case.network.input_jacobian(case.X), expected, atol=1e-5)
    np.testing.assert_allclose(case.network.input_jacobian(case.X[0]), expected[0], atol=1e-5)


def run(trainer, iterations, on_lanes, others=()):
    if on_lanes:
        assert trainer._run.lane_key is not None
        return bp.train_many([*others, trainer], iterations, threads=1)[-1]
    return trainer.train(iterations)


def check_backpropagation(
    case, update, size=32, momentum=0, nesterov=False, l2=0, average=False, shuffle=False,
    on_lanes=False, company=0,
):  # fmt: skip
    online = update.startswith("online")
    summed = 1 if online else size if update == "minibatch" else len(case.X)
    average = average and not online
    rate = 0.1 / max(case.network.layers) / (1 if average else min(summed, len(case.X)))
    *others, trainer = (
        bp.Backpropagation(
            network, case.X, case.Y, learning_rate=rate / (1 + place), momentum=momentum,
            nesterov=nesterov, update=update, batch_size=size if update == "minibatch" else None,
            average=average, shuffle=shuffle, l2=l2, **case.keywords,
        )
        for place in range(company, -1, -1)
        for network in [case.network.copy() if place else case.network]
    )  # fmt: skip
    run(trainer, 2, on_lanes, others)
    reference.backpropagate(
        case.twin, case.groups(2, summed, shuffle), case.X, case.Y, case.weights, rate, momentum,
        nesterov, l2, average, update == "online-immediate",
    )  # fmt: skip
    case.check_parameters()


OPTIONS = st.fixed_dictionaries(
    {
        "size": st.sampled_from(COUNTS),
        "momentum": st.sampled_from([0, 0.6]),
        "nesterov": st.booleans(),
        "l2": st.sampled_from([0, 0.05]),
        "average": st.booleans(),
        "shuffle": st.booleans(),
    }
)
SMALL = [1, 2, 3, 4, 5]
every_update = pytest.mark.parametrize(
    "update", ["online", "online-immediate", "minibatch", "batch"]
)


@every_update
@given(case=cases(), options=OPTIONS)
def test_backpropagation(update, case, options):
    check_backpropagation(case, update, **options)


@every_update
@given(case=cases(widths=SMALL).filter(lambda case: len(case.X) <= 32), options=OPTIONS)
def test_backpropagation_on_lanes(update, case, options):
    check_backpropagation(case, update, **options, on_lanes=True)


@pytest.mark.parametrize("width", WIDTHS)
def test_every_edge_of_a_bundle(width, dtype):
    """Very short batches go in bundles, and so do longer ones through a single wide layer."""
    for size, hidden, shortcuts in zip((1, 2, 3, 5, 7, 9), HIDDEN, [None, "all"] * 3, strict=True):
        case = Case([width, 34, width, width], hidden, "tanh", shortcuts, 0, 17, size > 3, dtype)
        check_backpropagation(case, "minibatch", size, momentum=0.5, l2=0.01, shuffle=size == 2)
    case = Case([width, 200, 1], "tanh", "linear", None, 0, 150, 0, dtype)
    check_backpropagation(case, "minibatch", 65 + width // 2)


@pytest.mark.parametrize("inputs", [128, 129, 143, 305])
@pytest.mark.parametrize("units", range(1, 13))
def test_every_edge_of_wide_inputs(inputs, units, dtype):
    """Many inputs and few units are multiplied in rows, with the weights turned."""
    shapes = [
        ([inputs, units], None),
        ([inputs, units, 20, 3], None),
        ([inputs, max(units - 3, 1), 2, 1], "all"),
    ]
    for place, count in enumerate((2, 5, 17, 64, 67, 1100)):
        (sizes, shortcuts), hidden = shapes[(place + units) % 3], HIDDEN[place]
        case = Case(sizes, hidden, "sigmoid", shortcuts, place % 2, count, place > 2, dtype)
        check_passes(case)
    check_backpropagation(case, "minibatch", 540, momentum=0.5, l2=0.01, shuffle=units > 6)
    check_backpropagation(case, "batch", l2=0.01)


@pytest.mark.parametrize("width", WIDTHS)
def test_every_edge_of_an_online_row(width, dtype):
    """A wide layer is finished in groups of vectors, and few outputs split their sums."""
    for outputs, hidden in zip((1, 2, 1, 2, 3, 70), HIDDEN, strict=True):
        output = "softmax" if outputs > 2 else "sigmoid"
        case = Case([width, width, outputs], hidden, output, "all", 1, 5, 0, dtype)
        update = "online-immediate" if hidden == "tanh" else "online"
        check_backpropagation(case, update, momentum=0.5 * (outputs == 2))


@every_update
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"momentum": 0.6}, {"momentum": 0.6, "nesterov": True, "l2": 0.05}], ids=str
)
def test_a_full_load_of_tiny_networks(update, shuffle, options, dtype):
    """The last of them rides on the second deck, where there is one."""
    case = Case([2, 2, 2], "tanh", "softmax" if shuffle else "sigmoid", None, 1, 7, True, dtype)
    check_backpropagation(case, update, 3, shuffle=shuffle, on_lanes=True, company=127, **options)


@pytest.mark.parametrize("update", ["online", "online-immediate"])
@pytest.mark.parametrize(
    ("sizes", "shortcuts"),
    [([300, 70, 3], None), ([190, 129, 9, 4], "all"), ([500, 33], None), ([40, 130, 2], None)],
)
@pytest.mark.parametrize("momentum", [0, 0.8])
def test_a_deferred_first_layer_is_still_online(update, sizes, shortcuts, momentum, dtype):
    case = Case(sizes, "sigmoid", "softmax", shortcuts, True, 71, True, dtype)
    check_backpropagation(case, update, momentum=momentum, shuffle=True)


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("sizes", [[4, 8, 1], [300, 40, 1]])
def test_inputs_whose_products_overflow(sizes, momentum):
    case = Case(sizes, "sigmoid", "sigmoid", None, False, 64, False, "float32")
    case.X[:, 0] = 1e20
    with np.errstate(over="ignore"):
        check_backpropagation(case, "online", momentum=momentum)


def test_an_overflow_in_a_spare_lane_does_no_harm():
    case = Case([4, 5, 1], "relu", "linear", None, False, 16, False, "float32")
    case.X[5, 0] = np.finfo("float32").min
    case.network.weights[0, 1][:2] = [[0.5], [-2]]
    case.start[:] = case.twin.parameters[:] = case.network.parameters
    check_backpropagation(case, "minibatch", 4)


RULES = {
    # A large epsilon, since rounding decides the direction where a gradient is nearly zero.
    "adam": (bp.Adam, reference.AdamRule, {"learning_rate": 0.01, "beta1": 0.8, "epsilon": 1e-3}),
    "rprop": (bp.Rprop, reference.RpropRule, {"initial_step": 0.01, "max_step": 0.015}),
    "quickprop": (bp.Quickprop, reference.QuickpropRule, {"learning_rate": 0.01}),
}


def check_rule(name, case, l2, size, on_lanes=False):
    kind, rule, constants = RULES[name]
    size = size if name == "adam" else len(case.X)
    batching = {"batch_size": size} if name == "adam" else {}
    trainer = kind(case.network, case.X, case.Y, l2=l2, **constants, **batching, **case.keywords)
    rule, groups = rule(**constants), case.groups(5, size, shuffle=True)
    case.tolerance = max(case.tolerance, 1e-7)
    for _ in range(5):
        run(trainer, 1, on_lanes)
        for _ in range(0, len(case.X), size):
            rows = next(groups)
            slopes = case.twin.downhill(case.X[rows], case.Y[rows], case.weights[rows], l2)
            case.twin.parameters += rule.step(-slopes / case.weights[rows].sum())
        case.check_parameters()


@given(cases(hidden=SMOOTH), st.sampled_from([0, 0.05]), st.sampled_from(COUNTS[4:]))
def test_adam(case, l2, size):
    check_rule("adam", case, l2, size)


# Rprop and Quickprop branch on signs, which float32's rounding can flip.
@pytest.mark.parametrize("name", ["rprop", "quickprop"])
@given(case=cases(widths=WIDTHS[:15], dtypes=["float64"]), l2=st.sampled_from([0, 0.05]))
def test_sign_rules_step_by_step(name, case, l2):
    check_rule(name, case, l2, None)


@pytest.mark.parametrize("on_lanes", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_rules_on_a_small_network(name, on_lanes, dtype):
    case = Case([3, 4, 2], "tanh", "sigmoid", "all", False, 19, True, dtype)
    case.tolerance *= 10
    check_rule(name, case, 0.01, 6, on_lanes)
