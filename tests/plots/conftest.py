import matplotlib.pyplot as plt
import pytest

from trace_lib import plots


@pytest.fixture(autouse=True)
def in_the_default_style():
    plots.use_style()
    yield
    plt.close("all")
    plots.use_style()
