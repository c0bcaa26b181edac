"""`Ensemble`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bpcore as bp
from tests.problems import smooth_data

X, Y = smooth_data()


def members():
    return [
        bp.Network([3, 4, 2], output="linear", seed=0),
        bp.Network([3, 2], output="linear", seed=1).standardize(X, 3 * Y),
        bp.Network("3-5-5-2-x", output="linear", dtype="float64", seed=2),
    ]


@pytest.mark.parametrize("inputs", [X, X[0], X.tolist()])
def test_mean_and_spread(inputs):
    each = [network.predict(inputs) for network in members()]
    ensemble = bp.Ensemble(iter(members()))
    mean, spread = ensemble.predict(inputs, return_std=True)
    assert_allclose(mean, np.mean(each, axis=0), rtol=1e-12, strict=True)
    assert_allclose(spread, np.std(each, axis=0), rtol=1e-9, strict=True)
    assert_allclose(ensemble.predict(inputs), mean, rtol=0, strict=True)


def test_the_spread_survives_a_large_offset():
    networks = [bp.Network([3, 1], output="linear", init="zeros", dtype="float64") for _ in "ab"]
    networks[0].biases[1], networks[1].biases[1] = 1e9, 1e9 + 0.5
    assert bp.Ensemble(networks).predict(X[0], return_std=True) == (1e9 + 0.25, 0.25)
    assert bp.Ensemble(networks[:1]).predict(X[0], return_std=True) == (1e9, 0)


def test_flat_and_column_predictions_do_not_broadcast():
    flat, column = (bp.Adam(bp.Network([3, 1]), X, y).network for y in (Y[:, 0], Y[:, :1]))
    assert bp.Ensemble([flat, column]).predict(X).shape == (30,)
    assert bp.Ensemble([column, flat]).predict(X).dtype == np.float32


def test_files_and_pickles(tmp_path):
    ensemble = bp.Ensemble(members())
    ensemble.save(tmp_path / "ensemble")
    for twin in (bp.load(tmp_path / "ensemble"), pickle.loads(pickle.dumps(ensemble))):
        np.testing.assert_equal(twin.predict(X, True), ensemble.predict(X, True))
        assert (len(twin), repr(twin)) == (3, "Ensemble(3 networks: 3-4-2, 3-2, 3-5-5-2-x)")


def named(columns):
    return bp.Network([3, 2]).standardize(pd.DataFrame(X, columns=list(columns)))


@pytest.mark.parametrize(
    ("networks", "error", "message"),
    [
        ([], ValueError, "networks is empty"),
        (bp.Network([3, 2]), TypeError, "networks must be a list of Network"),
        ([bp.Network([3, 2]), None], TypeError, r"networks\[1\] must be a Network"),
        ([bp.Network([3, 2]), bp.Network([4, 2])], ValueError, "different numbers of inputs"),
        ([bp.Network([3, 2]), bp.Network([3, 1])], ValueError, "different numbers of outputs"),
        ([named("abc"), named("cba")], ValueError, "different input columns"),
    ],
)
def test_bad_members(networks, error, message):
    with pytest.raises(error, match=message):
        bp.Ensemble(networks)
