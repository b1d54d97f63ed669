"""A Jupyter workbench for cluster traces and scheduling."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, which keeps `import trace_lib` free of pandas, DuckDB and matplotlib.
_SUBPACKAGES = ("borg", "moldable", "plots", "sim")
_HOMES = {
    "Engine": "parallel",
    "map_reduce": "parallel",
    "InputError": "errors",
    "MissingDataError": "errors",
    "TraceLibError": "errors",
    "TraceWarning": "errors",
    "Store": "traces.store",
    "open_store": "traces.opening",
    "ingest": "traces.ingestion",
    "fetch": "traces.download",
    "write_sample": "traces.sample",
    "read_json": "traces.gzip_json",
    "read_json_lines": "traces.gzip_json",
    "save_figure": "plots.saving",
    "save_table": "plots.saving",
    "skip_if_missing": "plots.saving",
    "figures": "workbench",
    "sweep": "workbench",
    "read_sweep": "workbench",
    "init_notebooks": "workbench",
}
__all__ = [*_SUBPACKAGES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
