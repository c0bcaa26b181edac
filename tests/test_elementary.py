"""The error bounds that docs/reference.md states."""

import decimal

import numpy as np
import pytest

from bpcore._kernels import kernels

pytestmark = pytest.mark.usefixtures("instruction_set")

EXACT = {
    "exp": lambda x: x.exp(),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "tanh": lambda x: 1 - 2 / ((2 * x).exp() + 1),
    "log1p": lambda x: (1 + x).ln(),
}
BOUNDS = {"exp": 2, "sigmoid": 3, "tanh": 5, "log1p": 4}
LIMITS = {"float32": 86, "float64": 694}


def apply(name, values, dtype):
    return kernels(dtype).apply_elementary(name, np.array(values, dtype))


@pytest.mark.parametrize("name", EXACT)
def test_error_in_units_of_the_last_place(name, dtype):
    random = np.random.default_rng(0)
    sizes = np.exp(random.uniform(np.log(1e-12), np.log(LIMITS[dtype]), 500))
    points = np.concatenate([sizes, -sizes, random.uniform(-3, 3, 1000)]).astype(dtype)
    points = abs(points) if name == "log1p" else points
    found = apply(name, points, dtype)
    with decimal.localcontext(prec=45):
        errors = [
            abs(decimal.Decimal(value) - EXACT[name](decimal.Decimal(point)))
            for point, value in zip(points.tolist(), found.tolist(), strict=True)
        ]
    assert (np.array(errors, float) / np.spacing(abs(found))).max() <= BOUNDS[name]


def test_huge_inputs_saturate(dtype):
    sizes = np.array([800, 1e10, np.finfo(dtype).max, np.inf])
    for name, low, high in [("exp", 0, np.inf), ("sigmoid", 0, 1), ("tanh", -1, 1)]:
        assert (apply(name, -sizes, dtype) == low).all()
        assert (apply(name, sizes, dtype) == high).all()
    assert apply("softsign", [-np.inf, np.inf], dtype).tolist() == [-1, 1]


def test_no_input_gives_nan_or_leaves_the_range(dtype):
    points = np.linspace(-720, 720, 200_001)
    for name, low in [("sigmoid", 0), ("tanh", -1)]:
        values = apply(name, points, dtype)
        assert ((low <= values) & (values <= 1)).all()


@pytest.mark.parametrize("name", [*EXACT, "relu", "leaky_relu", "softsign"])
def test_nan_is_passed_on(name, dtype):
    assert np.isnan(apply(name, [np.nan], dtype)).all()
