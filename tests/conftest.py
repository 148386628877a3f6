import os

# Each test process has a core, so more threads of BLAS or OpenMP would only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import matplotlib
import pytest
from hypothesis import HealthCheck, Phase, settings

from skctr.datasets import make_click_log

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking a frame takes minutes
    max_examples=int(os.environ.get("SKCTR_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def log():
    """A small raw log with every kind of column. Tests must not change it."""
    return make_click_log(1500, random_state=0)


@pytest.fixture(scope="session")
def split_log():
    """Training and test rows, with enough of both to compare losses."""
    X, y = make_click_log(30_000, random_state=0)
    test = X.index % 3 == 0
    return X[~test], y[~test], X[test], y[test]
