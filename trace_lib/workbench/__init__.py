"""Running notebooks: a paper's figures, parameter sweeps, and a user's own copy to edit."""

from trace_lib.workbench.finding import init_notebooks
from trace_lib.workbench.rebuild import figures
from trace_lib.workbench.results import read_sweep
from trace_lib.workbench.sweeps import sweep

__all__ = ["figures", "init_notebooks", "read_sweep", "sweep"]
