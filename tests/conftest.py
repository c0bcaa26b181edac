import hypothesis
import pytest

from bpcore import _kernels

hypothesis.settings.register_profile(
    "bpcore",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("bpcore")


@pytest.fixture(params=_kernels.available_instruction_sets())
def instruction_set(request, monkeypatch):
    """Networks built during the test use each build of the kernels that runs here."""
    monkeypatch.setattr(_kernels, "instruction_set", request.param)
    return request.param


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param
