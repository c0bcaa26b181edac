"""scikit-learn estimators that stand in for those of `sklearn.neural_network`."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "bpcore.sklearn needs scikit-learn: pip install 'bpcore[sklearn]'", name=error.name
    ) from error

from bpcore.sklearn._classifier import MLPClassifier
from bpcore.sklearn._regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
