"""Table in, Axes out. Every plot takes a table and an optional `ax`, and returns the `Axes`."""

from importlib import import_module
from typing import Any

# Names load on first use: the notebook runner reads `plots.journal` without importing matplotlib.
_NAMES_IN = {
    "distributions": ("job_usage", "scheduling_delay"),
    "gantt_chart": ("gantt",),
    "hourly": ("arrivals", "load"),
    "job_locality": ("locality", "machines_per_job"),
    "learning": ("learning_curve",),
    "machine_shapes": ("machines",),
    "marks": ("per_cell", "per_option"),
    "moldable_comparison": ("moldable_makespans", "moldable_solve_times"),
    "outcome_shares": ("outcomes",),
    "replays": ("replay_summary", "replay_timeline"),
    "scaling": ("parallel_efficiency", "speedup", "worker_timeline"),
    "schedules": ("policy_differences", "queue_length", "slowdown_distribution", "utilisation"),
    "style": ("OUTCOME_COLORS", "PALETTE", "TIER_COLORS", "subplots", "use_style"),
    "sweeps": ("sweep_panels", "sweep_response"),
    "task_slowdown": ("finished_share", "slowdown"),
    "terminations": ("job_sizes", "job_terminations", "success_probability", "task_terminations"),
    "waste": ("resource_waste", "time_waste"),
}
_HOMES = {name: module for module, names in _NAMES_IN.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
