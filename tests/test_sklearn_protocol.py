"""The estimators inside scikit-learn's checks and tools."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("sklearn")

from sklearn import datasets
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from bpcore.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, y = datasets.load_wine(return_X_y=True)


@estimator_checks.parametrize_with_checks(
    [MLPClassifier(), MLPRegressor(), MLPClassifier(solver="adam"), MLPRegressor(solver="lbfgs")]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_column_names(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind(max_iter=2))


def test_column_names_reach_the_model():
    frame, labels = datasets.load_wine(return_X_y=True, as_frame=True)
    assert MLPClassifier(max_iter=2).fit(frame, labels).model_.input_names == tuple(frame.columns)


def test_cross_validation_on_raw_data():
    assert cross_val_score(MLPClassifier(random_state=0), X, y, cv=3).mean() > 0.93


def test_a_grid_search_in_two_processes_equals_one_in_this_process():
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(random_state=0))
    grid = {"mlpclassifier__alpha": [None, 0.01, 1000]}
    here, there = (
        GridSearchCV(pipeline, grid, cv=3, n_jobs=jobs).fit(X, y).cv_results_["mean_test_score"]
        for jobs in (1, 2)
    )
    assert_allclose(there, here)
    assert np.argmin(there) == 2


def test_the_package_root_does_not_import_scikit_learn():
    program = "import sys, bpcore; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
