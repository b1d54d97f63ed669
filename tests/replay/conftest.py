import warnings

import pytest


@pytest.fixture(autouse=True)
def allow_overload():
    """Most workloads here are crowded on purpose."""
    warnings.filterwarnings("ignore", "The offered load")
