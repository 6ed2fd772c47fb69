import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from scipy import sparse

from dualfit.least_squares import problem

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("DUALFIT_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    if "DUALFIT_DATA" not in os.environ:
        pytest.skip("DUALFIT_DATA does not name the folder of public data")
    return Path(os.environ["DUALFIT_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["dense", "sparse"])
def stored(request, monkeypatch):
    """Turns X into each layout, and keeps a small sparse X on the sparse code."""
    if request.param == "dense":
        return np.asarray
    monkeypatch.setattr(problem, "SMALL_VALUES", 0)
    monkeypatch.setattr(problem, "DENSE_ENOUGH", 2)
    return sparse.csr_array
